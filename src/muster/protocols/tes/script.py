"""Writes the command that carries out a task, from the steps in `steps.sh`."""

from __future__ import annotations

import shlex
import sys
from collections.abc import Iterator, Sequence
from functools import cache
from importlib.resources import files
from pathlib import PurePosixPath

from muster.model.errors import InvalidInput, Problem
from muster.model.job.pod import OWN_DIRECTORY
from muster.model.units import round_bytes
from muster.protocols.tes import enclose
from muster.protocols.tes.task import TesTask, Transfers, normalize

PREVIOUS_STAGE = "TES_EARLIER"  # names the directory in which the previous stage left its files

_BUSYBOX = f"{OWN_DIRECTORY}/busybox"
_JOIN_AND_RUN = 'IFS=; _script="$*"; unset IFS; eval "$_script"'
_CHUNK_SIZE = 30_000  # characters, so that it is within the 128Ki bytes of one argument
_MAX_SCRIPT_SIZE = 900 * 1024  # a pod's manifest and a process's arguments have limits


def for_pod(task: TesTask, transfers: Transfers, stage: Sequence[int]) -> list[str]:
    """`stage` has the numbers of executors that follow each other, and have one image."""
    lines = [f"_busybox={_BUSYBOX} _scratch={OWN_DIRECTORY}/data _root= _host=", _steps()]
    lines += _stage_in(task, transfers, "mv") if stage[0] == 0 else ["restore_files"]
    lines += _execute(task, stage)
    if stage[-1] == len(task.executors) - 1:
        lines += _stage_out(task, transfers)
    else:
        lines.append(_line("save_files", *_shared(task)))
    return [_BUSYBOX, "sh", *_chunked(lines)]


def for_local(task: TesTask, transfers: Transfers) -> list[str]:
    """A task that names paths fills a root of its own, and then runs this again inside it."""
    lines = ["_busybox= _scratch=$MUSTER_CHECKPOINT_DIR _root= _host=", _steps()]
    if (own := task.own_paths()) or any(each.workdir for each in task.executors):
        entering = f'{_line(sys.executable, "-I", enclose.__file__)} "$_root" {_line(*own)} --'
        lines += [
            'if [ "$0" != enclosed ]; then',
            '_root=$(mktemp -d "$PWD/root.XXXXXX") || fail "cannot make a directory in $PWD"',
            """trap 'chmod -R u+rwX "$_root"; rm -rf "$_root"' EXIT""",
            *(_line("make_directory", each.workdir) for each in task.executors if each.workdir),
            *_stage_in(task, transfers, "cp"),
            f'{entering} {_line("/bin/sh", "-c", _JOIN_AND_RUN, "enclosed")} "$@"',
            "exit",
            "fi",
            f"_scratch={OWN_DIRECTORY} _host={enclose.HOST}",
        ]
    lines += [*_execute(task, range(len(task.executors))), *_stage_out(task, transfers)]
    return ["/bin/sh", *_chunked(lines)]


def _stage_in(task: TesTask, transfers: Transfers, take_fetched: str) -> Iterator[str]:
    directories = [*task.volumes, *(each.directory + "/" for each in task.outputs)]
    directories += [
        each.path for each in task.outputs if each.type == "DIRECTORY" and not each.is_pattern
    ]
    yield from (_line("make_directory", directory) for directory in dict.fromkeys(directories))
    for number, each in enumerate(task.inputs):
        path = normalize(each.path)
        if each.source is None:
            yield _line("write", path, each.content or "")
        elif name := transfers.fetched.get(number):
            only_use = [*transfers.fetched.values()].count(name) == 1
            source = f'"$MUSTER_INPUT_{name.upper()}"'
            yield f"{_line('copy_input', path)} {source} {take_fetched if only_use else 'cp'}"
        else:
            yield _line("copy_input", path, transfers.in_place[number], "cp")


def _execute(task: TesTask, numbers: Sequence[int]) -> Iterator[str]:
    for number in numbers:
        each = task.executors[number]
        exports = "\n".join(_line("export", f"{name}={text}") for name, text in each.env.items())
        streams = (path and normalize(path) for path in (each.stdin, each.stdout, each.stderr))
        settings = "1" if each.ignore_error else "", each.workdir, *streams, exports
        yield _line("execute", str(number), *settings, *each.command)


def _stage_out(task: TesTask, transfers: Transfers) -> Iterator[str]:
    for number, each in enumerate(task.outputs):
        (name, below), path = transfers.stored[number], normalize(each.path)
        target = f'"$MUSTER_OUTPUT_{name.upper()}"' + (shlex.quote(f"/{below}") if below else "")
        if each.is_pattern:
            yield f"{_line('copy_output_matches', str(number), path, each.prefix)} {target}"
        else:
            yield f"{_line('copy_output', str(number), path)} {target}"
    yield "exit 0"


def _shared(task: TesTask) -> list[str]:
    """The paths to pass to the next stage, without those inside another."""
    paths = {*task.own_paths(), *filter(None, (each.directory for each in task.outputs))}
    return sorted(p for p in paths if paths.isdisjoint(map(str, PurePosixPath(p).parents)))


def _chunked(lines: Sequence[str]) -> list[str]:
    text = "\n".join(lines)
    if (size := len(text.encode())) > _MAX_SCRIPT_SIZE:
        sizes = f"{round_bytes(size)}, which is over the limit of {round_bytes(_MAX_SCRIPT_SIZE)}"
        problem = f"the task's contents, commands and paths take {sizes}; give large inputs a `url`"
        raise InvalidInput(Problem(problem))
    chunks = (text[start : start + _CHUNK_SIZE] for start in range(0, len(text), _CHUNK_SIZE))
    return ["-c", _JOIN_AND_RUN, "task", *chunks]


def _line(*words: str) -> str:
    return shlex.join(words)


@cache
def _steps() -> str:
    lines = (files(__package__) / "steps.sh").read_text().splitlines()
    return "\n".join(line for line in lines if line and not line.lstrip().startswith("#"))
