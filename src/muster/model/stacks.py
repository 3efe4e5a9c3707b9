"""The Python stacks of a job's ranks, and which of them differ from the rest."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass

# Runs beside a task. A rank's loaders and other children come after it, and have its RANK.
DUMP = (
    "sh",
    "-c",
    r"""
spy=$(command -v py-spy) || { echo 'py-spy is not on its PATH; install it there'; exit; }
seen=' '
for pid in $(cd /proc && printf '%s\n' [0-9]* | sort -n); do
  case $(readlink /proc/$pid/exe) in */python*) ;; *) continue ;; esac
  variables=$(tr '\0' '\n' </proc/$pid/environ)
  printf '%s\n' "$variables" | grep -qxF "MUSTER_ATTEMPT_ID=$MUSTER_ATTEMPT_ID" || continue
  tr '\0' ' ' </proc/$pid/cmdline |
    grep -qE 'torch\.distributed\.(run|launch)|/(torchrun|accelerate) ' && continue
  rank=$(printf '%s\n' "$variables" | sed -n -E 's/^(OMPI_COMM_WORLD_)?RANK=//p' | head -n 1)
  case $seen in *" ${rank:--} "*) continue ;; esac
  seen="$seen${rank:--} "
  echo "muster-rank ${rank:--}"
  "$spy" dump --pid $pid 2>&1 | head -n 400
done 2>/dev/null
[ "$seen" != ' ' ] || echo 'it runs no Python'
""",
)
_RANK = re.compile(r"^muster-rank (\S+)\n", re.MULTILINE)
_FIRST_THREAD = re.compile(r"^Thread .*\n((?:    .*\n)+)", re.MULTILINE)
_MAIN_THREAD = re.compile(r'^Thread .*"MainThread"\n((?:    .*\n)+)', re.MULTILINE)
_NAMED = 8


@dataclass(frozen=True, slots=True)
class Stack:
    task: str
    rank: str | None
    frames: tuple[str, ...]  # of the main thread, the innermost first; none if it cannot be read
    text: str

    @property
    def owner(self) -> str:
        return self.task if self.rank is None else f"rank {self.rank} ({self.task})"


def parse(outputs: Mapping[str, str]) -> list[Stack]:
    """`outputs` has what DUMP printed, by task."""
    stacks = []
    for task, output in outputs.items():
        problem, *parts = _RANK.split(output)
        stacks += [] if parts else [Stack(task, None, (), problem.strip())]
        for rank, text in zip(parts[::2], parts[1::2], strict=True):
            main = _MAIN_THREAD.search(text) or _FIRST_THREAD.search(text)
            frames = tuple(map(str.strip, main[1].splitlines())) if main else ()
            stacks.append(Stack(task, None if rank == "-" else rank, frames, text.strip()))
    return stacks


def compare(stacks: list[Stack]) -> str | None:
    """One line, or None if no stack could be read."""
    if not (read := [stack for stack in stacks if stack.frames]):
        return None
    (usual, count), *others = Counter(stack.frames for stack in read).most_common()
    if not others:
        return f"{read[0].owner if count == 1 else 'every rank'} is in {usual[0]}"
    has_majority = count > others[0][1]
    odd = [stack for stack in read if stack.frames != usual or not has_majority]
    places = [f"{stack.owner} is in {stack.frames[0]}" for stack in odd[:_NAMED]]
    places += [f"{len(odd) - _NAMED} more differ"] if odd[_NAMED:] else []
    return ", ".join(places) + (f", while the other {count} are in {usual[0]}" * has_majority)


def report(stacks: list[Stack]) -> str:
    """Each distinct stack once, the rarest first."""
    alike: dict[object, list[Stack]] = {}
    for stack in stacks:
        alike.setdefault(stack.frames or stack.text, []).append(stack)
    parts = []
    for same in sorted(alike.values(), key=len):
        owners = ", ".join(stack.owner for stack in same[:_NAMED])
        more = f" and {len(same) - _NAMED} more" if same[_NAMED:] else ""
        lines = same[0].frames or same[0].text.splitlines()
        parts.append("\n    ".join([f"{owners}{more}:", *lines]))
    return "\n".join(parts)
