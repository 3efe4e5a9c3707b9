"""The whole of a job's logs as lines, to search them or to save them."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from muster.model.units import MIB, round_bytes
from muster.model.views.stream import Output, Record

_MAX_MATCHES, _MAX_SHOWN = 5000, 10_000  # lines, and characters of one
_ESCAPE = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*(?:\x07|\x1b\\))")


@dataclass(frozen=True, slots=True)
class Lines:
    task: str
    attempt: int
    data: bytes  # each ends with a newline


@dataclass(frozen=True, slots=True)
class Match:
    task: str
    attempt: int
    text: str


@dataclass(slots=True)
class LogSearch:
    matches: list[Match] = field(default_factory=list)  # the first 5,000
    count: int = 0  # of all the lines that match
    lines: int = 0  # that were searched
    is_partial: bool = False  # the time was up before the logs' end

    def add(self, lines: Lines, wanted: str) -> None:
        self.lines += lines.data.count(b"\n")
        text, wanted = _ESCAPE.sub("", lines.data.decode(errors="replace")), wanted.casefold()
        for line in text.split("\n") if wanted in text.casefold() else ():
            # A progress bar draws over its line, and may have covered what is looked for.
            drawn = (part for part in reversed(line.split("\r")) if wanted in part.casefold())
            if (shown := next(drawn, None)) is not None:
                self.count += 1
                if len(self.matches) < _MAX_MATCHES:
                    start = max(shown.casefold().index(wanted) - _MAX_SHOWN // 2, 0)
                    self.matches.append(
                        Match(lines.task, lines.attempt, shown[start:][:_MAX_SHOWN])
                    )


def whole_lines(records: Iterable[Record]) -> Iterator[Lines]:
    """The records must have one attempt after another."""
    source, rest = ("", 0), b""
    for record in records:
        if not isinstance(record, Output):
            continue
        if rest and ((record.task, record.attempt) != source or record.dropped or len(rest) > MIB):
            yield Lines(*source, rest + b"\n")
            rest = b""
        source = record.task, record.attempt
        if record.dropped:
            yield Lines(
                *source, f"[{round_bytes(record.dropped)} of output was not kept]\n".encode()
            )
        whole, newline, rest = (rest + record.data).rpartition(b"\n")
        yield Lines(*source, whole + newline)
    if rest:
        yield Lines(*source, rest + b"\n")


def labelled(lines: Lines) -> bytes:
    label = f"[{lines.task}{f' #{lines.attempt}' * (lines.attempt > 1)}] ".encode()
    return b"".join(label + line + b"\n" for line in lines.data.split(b"\n")[:-1])
