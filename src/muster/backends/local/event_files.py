"""Finds TensorBoard's event files, and reads their scalars."""

from __future__ import annotations

import heapq
import os
import re
import struct
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice
from typing import BinaryIO, NamedTuple

NAME = re.compile(r"events\.out\.tfevents\.([0-9]{1,12})\.(.*)")
_MAX_ENTRIES, _MAX_IN_DIRECTORY = 20_000, 2000
_MAX_EVENT = 1 << 16  # a larger one holds an image or a graph
_HEADER, _FOOTER = struct.Struct("<QI"), 4  # the length and two checksums
_NUMBERS = {5: "<f", 6: "<d"}  # by a tensor's field
_TYPES = {1: "<f", 2: "<d"}  # by its dtype


class Scalar(NamedTuple):
    step: int
    tag: str
    value: float


def find(roots: Iterable[str], since: float) -> Iterator[str]:
    """Those begun `since`. The search is bounded, and goes first where something has changed."""
    pending, budget = [(False, 0, root) for root in sorted(roots)], _MAX_ENTRIES
    while pending and budget > 0:
        _, depth, directory = heapq.heappop(pending)
        with suppress(OSError), os.scandir(directory) as listing:
            entries = [*islice(listing, _MAX_IN_DIRECTORY)]
            budget -= len(entries) + 10
            for entry in () if any(e.name == "pyvenv.cfg" for e in entries) else entries:
                if (named := NAME.fullmatch(entry.name)) and int(named[1]) >= int(since):
                    yield entry.path
                elif entry.is_dir(follow_symlinks=False) and not entry.name.startswith((".", "__")):
                    is_old = entry.stat().st_mtime < since - 1
                    heapq.heappush(pending, (is_old, depth + 1, entry.path))


def scalars(file: BinaryIO, until: int) -> Iterator[Scalar]:
    """Of the whole records that begin before `until`. It leaves the file after the last of them."""
    size = os.fstat(file.fileno()).st_size
    while (start := file.tell()) < until and len(header := file.read(_HEADER.size)) == _HEADER.size:
        length = _HEADER.unpack(header)[0]
        if (end := start + _HEADER.size + length + _FOOTER) > size:
            break
        with suppress(ValueError, IndexError, TypeError, AttributeError, struct.error):
            yield from _of_event(file.read(length)) if length <= _MAX_EVENT else ()
        file.seek(end)
    file.seek(start)


def _of_event(event: bytes) -> Iterator[Scalar]:
    fields = dict(_fields(event))
    step = int.from_bytes(fields.get(2, b""), "little")
    for _, written in _fields(fields.get(5, b"")):
        value = dict(_fields(written))
        tag, tensor = value.get(1, b"").decode(), dict(_fields(value.get(8, b"")))
        layouts = [("<f", value.get(2)), *((f, tensor.get(n)) for n, f in _NUMBERS.items())]
        if dtype := _TYPES.get(int.from_bytes(tensor.get(1, b""), "little")):
            layouts.append((dtype, tensor.get(4)))
        for layout, number in layouts:
            if number and len(number) == struct.calcsize(layout):
                yield Scalar(step, tag, struct.unpack(layout, number)[0])


def _fields(message: bytes) -> Iterator[tuple[int, bytes]]:
    """Of a protocol buffer, by number. An integer comes as its little-endian bytes."""
    at = 0
    while at < len(message):
        key, at = _varint(message, at)
        if (kind := key & 7) == 0:
            number, at = _varint(message, at)
            yield key >> 3, number.to_bytes(10, "little")
            continue
        length, at = _varint(message, at) if kind == 2 else (8 if kind == 1 else 4, at)
        yield key >> 3, message[at : at + length]
        at += length


def _varint(data: bytes, at: int) -> tuple[int, int]:
    number = 0
    for position in range(10):
        number |= (data[at + position] & 0x7F) << 7 * position
        if data[at + position] < 0x80:
            return number, at + position + 1
    raise ValueError("no integer is that long")
