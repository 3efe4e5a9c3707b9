"""Reads the text and tables of traces, compressed or not."""

from __future__ import annotations

import bz2
import csv
import gzip
import io
import lzma
import math
import re
import zlib
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import IO, Any

from muster.formats.parsing.document import decode
from muster.model.errors import InvalidInput, Problem, quoted
from muster.model.units import MIB, counted, round_bytes

MAX_TRACE_SIZE = 1024 * MIB
_MAX_NUMBER = 1e12
_LINES_BEFORE_HEADER = 30
_DELIMITERS = ",;\t|"
_AMBIGUOUS = re.compile(r"[1-9]\d?\d?[.,]\d{3}")
_TOTAL = re.compile(r"(grand |sub)?totals?:?|sum:?", re.IGNORECASE)
_DECOMPRESSORS: dict[bytes, Callable[[IO[bytes]], Any]] = {
    b"\x1f\x8b": gzip.open,
    b"BZh": bz2.open,
    b"\xfd7zXZ": lzma.open,
}


def read_text(path: Path) -> str:
    """A file's text, decompressed if it is gzip, bzip2 or xz."""
    source, limit = str(path), round_bytes(MAX_TRACE_SIZE)
    raw = _read(path, MAX_TRACE_SIZE + 1)
    if len(raw) > MAX_TRACE_SIZE:
        raise InvalidInput(Problem(f"is larger than the limit of {limit}", (), source))
    return decode(raw, source)


def read_start(path: Path) -> str:
    """Enough of a file's text to tell what it is."""
    return _read(path, 64 * 1024).decode("utf-8-sig", errors="replace")


def _read(path: Path, size: int) -> bytes:
    try:
        with path.open("rb") as file:
            magic = file.peek(8)
            decompress = next(
                (u for mark, u in _DECOMPRESSORS.items() if magic.startswith(mark)), None
            )
            stream, chunks = decompress(file) if decompress else file, []
            while size > 0 and (chunk := stream.read(min(size, 4 * MIB))):
                chunks.append(chunk)
                size -= len(chunk)
            return b"".join(chunks)
    except (OSError, EOFError, zlib.error, lzma.LZMAError) as error:
        cause = getattr(error, "strerror", None) or "it is damaged or cut short"
        raise InvalidInput(Problem(f"cannot read it: {cause}", (), str(path))) from None


@dataclass(slots=True)
class Row:
    """One line of a trace. Its errors name the file, the line and the field."""

    source: str
    line: int
    columns: dict[str, int]
    cells: list[str]
    delimiter: str = " "

    def get(self, column: str) -> str:
        """The cell's text, which is empty if the table has no such column."""
        position = self.columns.get(column)
        return "" if position is None else self.cells[position].strip()

    def text(self, column: str) -> str:
        if text := self.get(column):
            return text
        raise self.error(column, "is empty; fill it in or remove the line")

    def number(self, column: str, minimum: float = 0) -> float:
        text = self.text(column)
        # Spreadsheets use semicolons where the comma is the decimal mark.
        if self.delimiter == ";" and _AMBIGUOUS.fullmatch(text):
            message = f"{quoted(text)} may or may not be thousands; write it without separators"
            raise self.error(column, message)
        try:
            number = float(text)
        except ValueError:
            number = self._localized_number(text)
        if math.isnan(number):
            message = f"expected a plain number such as 1500 or 2.5, not {quoted(text)}"
            raise self.error(column, message)
        if not minimum <= number <= _MAX_NUMBER:
            bound = f"at least {minimum:g}" if number < minimum else f"at most {_MAX_NUMBER:,.0f}"
            raise self.error(column, f"must be {bound}, not {quoted(text)}")
        return number

    def _localized_number(self, text: str) -> float:
        """A number with groups of thousands or a decimal comma, or else NaN."""
        group, decimal = {",": (",", "."), ";": (".", ",")}.get(self.delimiter, (" ", "."))
        if not re.fullmatch(rf"(\d+|[1-9]\d?\d?([\s{group}]\d{{3}})+)([{decimal}]\d+)?", text):
            return math.nan
        return float(re.sub(rf"[\s{group}]", "", text).replace(decimal, "."))

    def integer(self, column: str, minimum: int = 0, maximum: float = _MAX_NUMBER) -> int:
        number = self.number(column, minimum)
        if not number.is_integer() or number > maximum:
            expected = f"at most {maximum:,}" if number > maximum else "a whole number"
            raise self.error(column, f"must be {expected}, not {quoted(self.get(column))}")
        return int(number)

    def unique(self, column: str, seen: dict[str, int]) -> str:
        """The cell's text, which no earlier line may have. `seen` keeps those lines."""
        text = self.text(column)
        if _TOTAL.fullmatch(text):
            raise self.error(column, f"{quoted(text)} looks like a sum of other lines; remove it")
        if (first := seen.setdefault(text, self.line)) != self.line:
            raise self.error(column, f"{quoted(text)} is on line {first} too; keep one")
        return text

    def error(self, column: str, message: str) -> InvalidInput:
        return InvalidInput(Problem(message, (column,), self.source, self.line))


def resembles(text: str, columns: Collection[str]) -> bool:
    """Whether the text has a header with most of these columns."""
    header = _find_header(text, columns)
    return len(set(columns) & set(header.names)) > max(len(columns) / 2, len(columns) - 2)


def read_rows(path: Path, required: Collection[str]) -> Iterator[Row]:
    """The rows below the header. There is at least one."""
    source, text = str(path), read_text(path)
    header = _find_header(text, required)
    for name in required:
        if (count := header.names.count(name)) != 1:
            problem = "appears twice; keep one" if count else "is missing"
            message = f"this column {problem}; the header needs {', '.join(required)}"
            raise InvalidInput(Problem(message, (name,), source, header.line))
    columns = {name: position for position, name in enumerate(header.names) if name}
    width, empty = max(columns.values()) + 1, True
    lines = islice(io.StringIO(text, newline=None), header.line, None)
    reader = csv.reader(lines, delimiter=header.delimiter, skipinitialspace=True, strict=True)
    try:
        for cells in reader:
            if not "".join(cells).strip() or cells[0].startswith("#") or cells == header.cells:
                continue
            row = Row(source, header.line + reader.line_num, columns, cells, header.delimiter)
            empty = False
            if len(cells) != width:
                _fit(row, header.names[:width], required)
            yield row
    except csv.Error as error:
        line = header.line + reader.line_num
        raise InvalidInput(Problem(f"is not valid CSV: {error}", (), source, line)) from None
    if empty:
        raise InvalidInput(Problem("has a header but no rows", (), source, header.line))


def _fit(row: Row, names: list[str], required: Collection[str]) -> None:
    """Spreadsheets drop and add empty cells at the end of a line. Nothing else may differ."""
    lacking = [name for name in names[len(row.cells) :] if name in required]
    if lacking or "".join(row.cells[len(names) :]).strip():
        message = f"the line has {counted(len(row.cells), 'field')} and the header {len(names)}"
        raise row.error(lacking[0] if lacking else names[-1], message)
    row.cells += [""] * (len(names) - len(row.cells))


@dataclass(frozen=True, slots=True)
class _Header:
    line: int
    delimiter: str
    cells: list[str]
    names: list[str]


def _find_header(text: str, wanted: Collection[str]) -> _Header:
    """The early line, and the delimiter, that give most of the wanted columns."""
    best, best_count = _Header(1, ",", [], []), 0
    lines = io.StringIO(text[: 64 * 1024], newline=None)
    for number, line in enumerate(islice(lines, _LINES_BEFORE_HEADER), 1):
        for delimiter in _DELIMITERS:
            cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
            names = [re.sub(r"[\s-]+", "_", cell.lstrip("#").strip().lower()) for cell in cells]
            if (found := len(set(wanted) & set(names))) > best_count:
                best, best_count = _Header(number, delimiter, cells, names), found
    return best
