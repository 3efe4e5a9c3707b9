"""Reads what `steps.sh` has printed to a task's log."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from itertools import pairwise

_MAX_STREAM = 65536
_SAID = re.compile(
    r"\nmuster: (?:executor (?P<number>\d{1,3}) (?P<stream>starts at \d+|wrote)"
    r"|(?P<ends>executor \d+ ran from .*)"
    r"|output (?P<output>\d{1,5}) has"
    r"|the task cannot go on: (?P<problem>.*))\n"
)
_END = re.compile(r"executor (\d{1,3}) ran from (\d{1,10}) to (\d{1,10}), exit code (\d{1,3})")
_SIZE = re.compile(r"^ *(\d{1,18}) (/.*)$", re.MULTILINE)


@dataclass(slots=True)
class Transcript:
    """All by the number of an executor, or of an output."""

    ends: dict[int, tuple[int, int, int]] = field(default_factory=dict)  # start, end, exit code
    stdout: dict[int, str] = field(default_factory=dict)
    stderr: dict[int, str] = field(default_factory=dict)
    files: dict[int, dict[str, int]] = field(default_factory=dict)  # sizes, by path
    problems: list[str] = field(default_factory=list)

    def read(self, log: str) -> None:
        """`log` may have lost its beginning."""
        marks = list(_SAID.finditer(log))
        starts, ends = [0, *(m.end() for m in marks)], [*(m.start() for m in marks), len(log)]
        between = [log[start:end] for start, end in zip(starts, ends, strict=True)]
        for said, (before, after) in zip(marks, pairwise(between), strict=True):
            if said["stream"] == "wrote":
                self.stderr[int(said["number"])] = before[-_MAX_STREAM:]
                self.stdout[int(said["number"])] = after[-_MAX_STREAM:]
            elif said["ends"]:
                for number, start, end, code in _END.findall(said["ends"]):
                    self.ends[int(number)] = int(start), int(end), int(code)
            elif said["output"]:
                sizes = {path: int(size) for size, path in _SIZE.findall(after)}
                self.files.setdefault(int(said["output"]), {}).update(sizes)
            elif said["problem"]:
                self.problems.append(said["problem"])
