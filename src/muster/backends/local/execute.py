"""Runs one more command beside a local task, in its directory and with its environment."""

from __future__ import annotations

import asyncio
import os
import signal
import sys
import termios
from collections.abc import AsyncIterable, Callable
from contextlib import ExitStack, suppress
from pathlib import Path

import psutil

from muster.backends.local import container, guests, processes
from muster.backends.local.accounts import UnixAccounts, chown_fd, popen_options
from muster.backends.local.record import Record, Slot
from muster.model.errors import Conflict
from muster.model.state.job import Attempt
from muster.model.views.exec import STDERR, STDOUT, Command, Input, Resize, Write

_READ_SIZE = 1 << 16
# The child makes the terminal its own, which a threaded server cannot safely do after a fork.
_LOG_IN = "import os, sys; os.login_tty(0); os.execv(sys.argv[1], sys.argv[1:])"
# On Linux it is enough to open it, and so another account need not be able to run our Python.
_OPEN_TERMINAL = 'exec <>"$0" && exec "$@"'
# A shell gives the usual messages and exit codes, and enters the directory with the task's rights.
_EXEC = ("/bin/sh", "-c", 'cd "$1" && shift && exec "$@"', "muster")


async def execute(
    attempt: Attempt,
    attempt_dir: Path,
    command: Command,
    write: Write,
    accounts: UnixAccounts | None,
) -> int:
    task, directory, env, user = _task_context(attempt, attempt_dir)
    account = await asyncio.to_thread(accounts.of, user) if accounts else None
    with ExitStack() as ours:
        with ExitStack() as theirs:
            if command.tty:
                terminal, far = os.openpty()
                feed, outputs, ends = os.dup(terminal), {STDOUT: terminal}, [far, far, far]
            else:
                (stdin, feed), (out, stdout), (err, stderr) = os.pipe(), os.pipe(), os.pipe()
                outputs, ends = {STDOUT: out, STDERR: err}, [stdin, stdout, stderr]
            for fd in set(ends):
                theirs.callback(os.close, fd)
            feeder = ours.enter_context(os.fdopen(feed, "wb", buffering=0))
            for fd in outputs.values():
                ours.callback(os.close, fd)
            for fd in set(ends):
                chown_fd(fd, account)
            argv = (
                *_EXEC,
                directory,
                *container.exec_command(attempt_dir, command.argv, command.tty),
            )
            if command.tty and account:
                argv = "/bin/sh", "-c", _OPEN_TERMINAL, os.ttyname(ends[0]), *argv
            elif command.tty:
                argv = sys.executable, "-I", "-c", _LOG_IN, *argv
            process = await asyncio.create_subprocess_exec(
                *argv,
                stdin=ends[0],
                stdout=ends[1],
                stderr=ends[2],
                cwd="/",
                env=env,
                start_new_session=bool(account) or not command.tty,
                **popen_options(account),
            )
        _join(process.pid, task, attempt_dir)
        feeding = asyncio.create_task(_feed(feed, command.stdin, feeder.close))
        try:
            await asyncio.gather(*(_copy(fd, stream, write) for stream, fd in outputs.items()))
            status = await process.wait()
        finally:
            feeding.cancel()
            await asyncio.wait([feeding])
            if process.returncode is None:  # the caller has left
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGHUP)
    return status if status >= 0 else 128 - status


def _join(pid: int, task: psutil.Process, attempt_dir: Path) -> None:
    """Hand the command over to the task's supervisor, or end it if it comes too late for that."""
    with suppress(OSError):
        guests.register(attempt_dir, pid)
        if processes.is_alive(task):
            return
    with suppress(psutil.Error):
        processes.send(processes.with_descendants([psutil.Process(pid)]), signal.SIGKILL)


def _task_context(
    attempt: Attempt, attempt_dir: Path
) -> tuple[psutil.Process, str, dict[str, str], str]:
    """The task's process, working directory and environment, and its account if it has one."""
    with suppress(OSError, psutil.Error), Record(attempt_dir) as record:
        if (start := record.read(Slot.START)) and not record.read(Slot.END):
            task = psutil.Process(start["pid"])
            if task.create_time() == start["created"]:
                user = (record.read(Slot.CLAIM) or {}).get("user") or ""
                return task, task.cwd(), task.environ() | {processes.MARKER: attempt.name}, user
    raise Conflict(f"{attempt.task} is not running")


async def _copy(fd: int, stream: int, write: Write) -> None:
    loop = asyncio.get_running_loop()
    os.set_blocking(fd, False)
    while True:
        await _until_ready(fd, loop.add_reader, loop.remove_reader)
        try:
            data = os.read(fd, _READ_SIZE)
        except BlockingIOError:
            continue
        except OSError:  # how a terminal says that its last user has gone
            return
        if not data:
            return
        await write(stream, data)


async def _feed(fd: int, stdin: AsyncIterable[Input] | None, close: Callable[[], None]) -> None:
    loop = asyncio.get_running_loop()
    os.set_blocking(fd, False)
    with suppress(OSError, termios.error):  # the command may end without reading it all
        if stdin is not None:
            async for piece in stdin:
                if isinstance(piece, Resize):
                    termios.tcsetwinsize(fd, (piece.rows, piece.columns))
                    continue
                while piece:
                    await _until_ready(fd, loop.add_writer, loop.remove_writer)
                    with suppress(BlockingIOError):
                        piece = piece[os.write(fd, piece) :]
    close()


async def _until_ready(
    fd: int, watch: Callable[[int, Callable[[], None]], None], unwatch: Callable[[int], bool]
) -> None:
    ready = asyncio.Event()
    watch(fd, ready.set)
    try:
        await ready.wait()
    finally:
        unwatch(fd)
