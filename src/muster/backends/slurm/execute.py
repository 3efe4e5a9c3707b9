"""Runs a command beside a task, as one more step of its allocation."""

from __future__ import annotations

import asyncio
import base64
import shlex
from collections.abc import AsyncIterable
from contextlib import suppress
from subprocess import DEVNULL, PIPE

from muster.backends.placing.runs import Task
from muster.backends.slurm.remote import Remote
from muster.backends.slurm.runs import SlurmRun
from muster.model.errors import Conflict
from muster.model.views.exec import STDERR, STDOUT, Command, Input, Write

# It ends when either side closes. Slurm would otherwise hold output back until a line is whole.
_RELAY = (
    "exec 2>/dev/null 4<>/dev/tcp/127.0.0.1/$0 5<&0 || exit; "
    "cat <&4 & cat <&5 >&4 & wait -n; kill $(jobs -p)"
)
_TO_PORT = (
    'cd; read -r _ node job <"$0" && exec srun --jobid="$job" --nodelist="$node" --overlap '
    f'-N1 -n1 -Q --unbuffered --chdir=/ bash -c {shlex.quote(_RELAY)} "$1" >&3'
)


def to_port(start_file: str) -> list[str]:
    """Given a port too, it connects its input and output to that port on the task's own node."""
    return ["sh", "-c", 'exec bash -lc "$@" 3>&1 >/dev/null', "sh", _TO_PORT, start_file]


async def beside(remote: Remote, run: SlurmRun, task: Task, command: Command, write: Write) -> int:
    start = run.seen and run.seen.files.get(f"{task.position}.start")
    if not (start and run.seen and run.seen.batch) or task.end:
        raise Conflict(f"{task.attempt.task} is not running")
    step = [
        "srun",
        f"--jobid={start[2]}",
        f"--nodelist={start[1]}",
        "--overlap",
        "-N1",
        "-n1",
        "-Q",
    ]
    script, directory = f"{remote.root}/batches/{run.seen.batch[0]}/run.sh", f"{remote.root}/runs"
    quiet_login = "sh", "-c", 'exec bash -l "$@" 3>&1 >/dev/null', "sh"
    step += [*["--pty"] * command.tty, *quiet_login, script, "beside", f"{directory}/{run.name}"]
    line = shlex.join([*step, str(task.position), *command.argv])
    if command.tty:  # srun wants a terminal of its own
        line = f"env SHELL=/bin/sh script -qefc {shlex.quote(line)} /dev/null"
    encoded = base64.b64encode(f"{remote.site.exports}; cd /; exec {line}".encode()).decode()
    argv = "bash", "-c", f'eval "$(echo {encoded} | base64 -d)"'
    process = await remote.shell.start(argv, DEVNULL if command.stdin is None else PIPE)

    async def copy(stream: int, reader: asyncio.StreamReader | None) -> None:
        while reader and (data := await reader.read(1 << 16)):
            await write(stream, data)

    feeding = asyncio.create_task(_feed(process.stdin, command.stdin))
    try:
        await asyncio.gather(copy(STDOUT, process.stdout), copy(STDERR, process.stderr))
        return await process.wait()
    finally:
        feeding.cancel()
        with suppress(ProcessLookupError):
            process.terminate()


async def _feed(writer: asyncio.StreamWriter | None, pieces: AsyncIterable[Input] | None) -> None:
    if writer and pieces:
        with suppress(ConnectionError):  # the command may end without reading it all
            async for piece in pieces:
                if isinstance(piece, bytes):
                    writer.write(piece)
                    await writer.drain()
            writer.close()
