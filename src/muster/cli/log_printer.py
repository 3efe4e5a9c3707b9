"""Prints a job's output byte for byte, with a prefix on each line if it has several tasks."""

from __future__ import annotations

import json
import re
import sys
from collections.abc import Iterable

import click

from muster.cli.output import echo_err, has_colour
from muster.model.units import MIB, round_bytes
from muster.model.views.stream import Closed, Happened, Output, Record, Waiting

_COLOURS = ("cyan", "green", "magenta", "yellow", "blue")
_MAX_LINE_LENGTH = 4 * MIB  # a longer one is broken, so that memory stays bounded
_SHOWN_EVENTS = (
    "stopping",
    "requeued",
    "grown",
    "shrunk",
    "delayed",
    "notice",
    "member",
    "missed",
    "overlapped",
    "restarting",
    "tolerated",
    "suspended",
    "resumed",
    "hung",
    "idle_gpu",
    "overdue",
)
_REDRAW = re.compile(rb"\r(?=[^\n])")


class Printer:
    def __init__(self, *, prefixed: bool, following: bool) -> None:
        self._prefixed = prefixed
        self._following = following
        self._prefixes: dict[str, bytes] = {}
        self._unfinished: dict[tuple[str, int], bytes] = {}  # each attempt's last, partial line
        self._attempt = 1

    def print(self, records: Iterable[Record]) -> None:
        try:
            for record in records:
                self._take(record)
                sys.stdout.buffer.flush()
        finally:
            for source in list(self._unfinished):
                self._finish_line(source)

    def _take(self, record: Record) -> None:
        match record:
            case Output():
                self._output(record)
            case Closed(task, attempt):
                self._finish_line((task, attempt))
            case Happened(_, kind, message) if self._following and kind in _SHOWN_EVENTS:
                echo_err(message)
            case Waiting(reason):
                echo_err(f"waiting: {reason}")

    def _output(self, output: Output) -> None:
        source = output.task, output.attempt
        if output.attempt > self._attempt:
            echo_err(f"attempt {output.attempt}")
            self._attempt = output.attempt
        if output.dropped:
            self._finish_line(source)
            echo_err(f"{round_bytes(output.dropped)} of the output of {output.task} was not kept")
        if not self._prefixed:
            sys.stdout.buffer.write(output.data)
            return
        text = self._unfinished.pop(source, b"") + output.data
        # A progress bar ends each of its states with a carriage return. One at the very end may
        # yet turn out to be half of a Windows line ending.
        end = max(text.rfind(b"\n"), text.rfind(b"\r", 0, -1)) + 1
        self._write(source, text[:end])
        self._unfinished[source] = text[end:]
        if len(text) - end > _MAX_LINE_LENGTH:
            self._finish_line(source)

    def _finish_line(self, source: tuple[str, int]) -> None:
        if rest := self._unfinished.pop(source, b""):
            self._write(source, rest + b"\n")

    def _write(self, source: tuple[str, int], lines: bytes) -> None:
        if lines:
            prefix = self._prefix(source[0])
            body = _REDRAW.sub(b"\r" + prefix, lines)
            sys.stdout.buffer.write(prefix + body[:-1].replace(b"\n", b"\n" + prefix) + body[-1:])

    def _prefix(self, task: str) -> bytes:
        if task not in self._prefixes:
            prefix = f"[{task}] "
            if has_colour(sys.stdout):  # and clear what a progress bar left on the line
                colour = _COLOURS[len(self._prefixes) % len(_COLOURS)]
                prefix = click.style(prefix, fg=colour) + "\x1b[K"
            self._prefixes[task] = prefix.encode()
        return self._prefixes[task]


class JsonPrinter(Printer):
    """One object for each line of output, with its task and attempt."""

    def __init__(self, *, following: bool) -> None:
        super().__init__(prefixed=True, following=following)

    def _write(self, source: tuple[str, int], lines: bytes) -> None:
        for line in lines.splitlines():
            entry = {"task": source[0], "attempt": source[1], "text": line.decode(errors="replace")}
            sys.stdout.buffer.write(f"{json.dumps(entry)}\n".encode())
