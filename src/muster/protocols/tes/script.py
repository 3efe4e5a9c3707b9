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
from muster.protocols.tes.task import TesTask, tidy
from muster.protocols.tes.task import Transfers

EARLIER = "TES_EARLIER"  # names the folder in which the stage before left its files

_BUSYBOX = f"{OWN_DIRECTORY}/busybox"
_JOIN_AND_RUN = 'IFS=; _script="$*"; unset IFS; eval "$_script"'
_PIECE = 30_000  # characters, so that it is within the 128Ki bytes of one argument
_MAX = 900 * 1024  # a pod's manifest and a process's arguments have limits


def for_pod(task: TesTask, transfers: Transfers, stage: Sequence[int]) -> list[str]:
    """`stage` has the numbers of executors that follow each other, and have one image."""
    lines = [f"_busybox={_BUSYBOX} _scratch={OWN_DIRECTORY}/data _root= _host=", _steps()]
    lines += _preparing(task, transfers, "mv") if stage[0] == 0 else ["take_over"]
    lines += _executing(task, stage)
    if stage[-1] == len(task.executors) - 1:
        lines += _delivering(task, transfers)
    else:
        lines.append(_line("hand_on", *_shared(task)))
    return [_BUSYBOX, "sh", *_in_pieces(lines)]


def for_this_machine(task: TesTask, transfers: Transfers) -> list[str]:
    """A task that names paths fills a root of its own, and then runs this again inside it."""
    lines = ["_busybox= _scratch=$MUSTER_CHECKPOINT_DIR _root= _host=", _steps()]
    if (own := task.own_paths()) or any(each.workdir for each in task.executors):
        entering = f'{_line(sys.executable, "-I", enclose.__file__)} "$_root" {_line(*own)} --'
        lines += [
            'if [ "$0" != enclosed ]; then',
            '_root=$(mktemp -d "$PWD/root.XXXXXX") || give_up "cannot make a directory in $PWD"',
            """trap 'chmod -R u+rwX "$_root"; rm -rf "$_root"' EXIT""",
            *(_line("folder", each.workdir) for each in task.executors if each.workdir),
            *_preparing(task, transfers, "cp"),
            f'{entering} {_line("/bin/sh", "-c", _JOIN_AND_RUN, "enclosed")} "$@"',
            "exit",
            "fi",
            f"_scratch={OWN_DIRECTORY} _host={enclose.HOST}",
        ]
    lines += [*_executing(task, range(len(task.executors))), *_delivering(task, transfers)]
    return ["/bin/sh", *_in_pieces(lines)]


def _preparing(task: TesTask, transfers: Transfers, take_fetched: str) -> Iterator[str]:
    folders = [*task.volumes, *(each.folder + "/" for each in task.outputs)]
    folders += [
        each.path for each in task.outputs if each.type == "DIRECTORY" and not each.is_pattern
    ]
    yield from (_line("folder", folder) for folder in dict.fromkeys(folders))
    for number, each in enumerate(task.inputs):
        if each.source is None:
            yield _line("write", tidy(each.path), each.content or "")
        elif name := transfers.fetched.get(number):
            only_use = [*transfers.fetched.values()].count(name) == 1
            source = f'"$MUSTER_INPUT_{name.upper()}"'
            yield f"{_line('bring', tidy(each.path))} {source} {take_fetched if only_use else 'cp'}"
        else:
            yield _line("bring", tidy(each.path), transfers.in_place[number], "cp")


def _executing(task: TesTask, numbers: Sequence[int]) -> Iterator[str]:
    for number in numbers:
        each = task.executors[number]
        exports = "\n".join(_line("export", f"{name}={text}") for name, text in each.env.items())
        streams = (path and tidy(path) for path in (each.stdin, each.stdout, each.stderr))
        settings = "1" if each.ignore_error else "", each.workdir, *streams, exports
        yield _line("execute", str(number), *settings, *each.command)


def _delivering(task: TesTask, transfers: Transfers) -> Iterator[str]:
    for number, (each, (name, below)) in enumerate(
        zip(task.outputs, transfers.stored, strict=True)
    ):
        target = f'"$MUSTER_OUTPUT_{name.upper()}"' + (shlex.quote(f"/{below}") if below else "")
        if each.is_pattern:
            yield f"{_line('deliver_matches', str(number), tidy(each.path), each.prefix)} {target}"
        else:
            yield f"{_line('deliver', str(number), tidy(each.path))} {target}"
    yield "exit 0"


def _shared(task: TesTask) -> list[str]:
    """What the next image is to find, less what is inside another of these."""
    paths = {*task.own_paths(), *filter(None, (each.folder for each in task.outputs))}
    return sorted(p for p in paths if paths.isdisjoint(map(str, PurePosixPath(p).parents)))


def _in_pieces(lines: Sequence[str]) -> list[str]:
    text = "\n".join(lines)
    if (size := len(text.encode())) > _MAX:
        sizes = f"{round_bytes(size)}, which is over the limit of {round_bytes(_MAX)}"
        problem = f"the task's contents, commands and paths take {sizes}; give large inputs a `url`"
        raise InvalidInput(Problem(problem))
    pieces = (text[start : start + _PIECE] for start in range(0, len(text), _PIECE))
    return ["-c", _JOIN_AND_RUN, "task", *pieces]


def _line(*words: str) -> str:
    return shlex.join(words)


@cache
def _steps() -> str:
    lines = (files(__package__) / "steps.sh").read_text().splitlines()
    return "\n".join(line for line in lines if line and not line.lstrip().startswith("#"))
