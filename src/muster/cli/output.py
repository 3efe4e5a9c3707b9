"""How commands print. Results go to standard output, and messages to standard error."""

from __future__ import annotations

import json
import os
import re
import shutil
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import UTC, datetime
from itertools import zip_longest
from typing import TYPE_CHECKING, Any, TextIO, TypeVar

import click

from muster.model.units import round_duration

if TYPE_CHECKING:
    from muster.model.views.jobs import JobSummary

T = TypeVar("T")

RESOURCE_LABELS = {"gpu": "GPUs", "cpu": "CPUs", "memory": "Memory"}
_MIN_FOLD_WIDTH = 12
_COLOURS = {
    **dict.fromkeys(("running", "starting", "ready", "open", "healthy"), "cyan"),
    **dict.fromkeys(("queued", "stopping", "preempted", "cordoned", "draining"), "yellow"),
    **dict.fromkeys(("failed", "out_of_memory", "cannot_start", "timed_out", "lost"), "red"),
    **dict.fromkeys(("suspended", "set_aside"), "yellow"),
    "down": "red",
    "unreachable": "red",
    "succeeded": "green",
}
_COLOUR_CODE = re.compile(r"\x1b\[[0-9;]*[mK]")
_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff\u202a-\u202e\u2066-\u2069]")


def plain(text: str) -> str:
    """Remove colours and escape control characters, so that text cannot drive the terminal."""
    return _CONTROL.sub(lambda found: ascii(found[0])[1:-1], _COLOUR_CODE.sub("", text))


def has_colour(stream: TextIO) -> bool:
    return stream.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"


def echo(text: str = "") -> None:
    print(plain(text))


def echo_err(text: str, colour: str | None = None) -> None:
    sys.stdout.flush()
    for line in plain(text).split("\n"):
        shown = f"muster: {line}"
        if has_colour(sys.stderr):
            shown = click.style(shown, fg=colour, dim=colour is None)
        print(shown, file=sys.stderr, flush=True)


def warn_of(warnings: Iterable[object]) -> None:
    for warning in warnings:
        echo_err(f"warning: {warning}", "yellow")


def print_json(value: object) -> None:
    import msgspec

    def from_pydantic(model: Any) -> object:
        return model.model_dump(mode="json")

    print(json.dumps(msgspec.to_builtins(value, enc_hook=from_pydantic), indent=2))


def print_yaml(value: object) -> None:
    import yaml

    print(yaml.safe_dump(value, sort_keys=False, default_flow_style=None, width=100), end="")


def print_list(
    items: Sequence[T],
    as_json: bool,
    headings: str,
    row: Callable[[T], Sequence[object]],
    empty: str,
) -> None:
    """Print JSON, or a table with these one-word `headings`, or else the message `empty`."""
    if as_json:
        print_json(items)
    elif items:
        print_table(headings.split(), map(row, items))
    else:
        echo_err(empty)


def print_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """On a narrow terminal only the last column wraps. In a pipe, none does."""
    cells = [[*headings], *([_text(value) for value in row] for row in rows)]
    widths = [max(map(_width, column)) for column in zip(*cells, strict=True)]
    indent = sum(widths[:-1]) + 2 * len(widths[:-1])
    space = shutil.get_terminal_size().columns - indent if sys.stdout.isatty() else 0
    is_coloured = has_colour(sys.stdout)
    for position, row in enumerate(cells):
        # Long lines are better than wrong numbers, so nothing is cut to fit.
        lines = [text.split("\n") for text in row]
        if widths[-1] > space >= _MIN_FOLD_WIDTH:
            from textwrap import wrap

            lines[-1] = [part for line in lines[-1] for part in wrap(line, space) or [""]]
        for texts in zip_longest(*lines, fillvalue=""):
            shown = []
            for heading, text, width in zip(headings, texts, widths, strict=True):
                colour = _COLOURS.get(text) if heading == "STATE" else None
                is_styled = is_coloured and (colour or not position)
                styled = click.style(text, colour, bold=not position) if is_styled else text
                shown.append(styled + " " * (width - _width(text)))
            print("  ".join(shown).rstrip())


def _text(value: object) -> str:
    return "-" if value is None else plain(str(value)).expandtabs()


def _width(text: str) -> int:
    """In a terminal's cells."""
    if text.isascii():
        return max(map(len, text.split("\n")))
    from rich.cells import cell_len

    return max(map(cell_len, text.split("\n")))


def amounts(resources: Mapping[str, object]) -> str | None:
    """Resources as a job file spells them, in short: `cpu=2 memory=8Gi`."""
    return " ".join(f"{name}={amount}" for name, amount in resources.items()) or None


def elapsed(start: datetime | None, end: datetime | None = None) -> str | None:
    if start is None:
        return None
    return round_duration(((end or datetime.now(UTC)) - start).total_seconds())


def ran_for(job: JobSummary) -> str | None:
    return None if (seconds := job.ran_for) is None else round_duration(seconds)


def clock(moment: datetime) -> str:
    """In local time, with the date unless it is today's."""
    local = moment.astimezone()
    today = local.date() == datetime.now().astimezone().date()
    return local.strftime("%H:%M:%S" if today else "%Y-%m-%d %H:%M:%S")


def format_amounts(resources: Mapping[str, int]) -> dict[str, str]:
    from muster.model.resources import show_amount

    return {name: show_amount(name, amount) for name, amount in resources.items()}
