"""Finds jobs by a part of their names.

No ordinary index can, and a trigram index costs each submission more than all the rest of its
storing. Names never change, so each server keeps them in memory, from its first search on.
"""

from __future__ import annotations

import threading
from array import array
from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import dataclass

from sqlalchemy import Connection, bindparam, select

from muster.store.tables import jobs

_PER_BLOCK = 128
_FEW = 1000  # blocks
_NEWER = select(jobs.c.seq, jobs.c.name).where(jobs.c.seq > bindparam("seq")).order_by(jobs.c.seq)


@dataclass(frozen=True, slots=True)
class _Block:
    serials: array[int]
    names: str  # in lower case, one on each line


class NameIndex:
    """It may still know jobs that have expired."""

    def __init__(self) -> None:
        self._blocks: list[_Block] = []  # replaced, never changed
        self._forget_at = 0  # at this many blocks it starts over, to drop the expired
        self._lock = threading.Lock()

    def catch_up(self, connection: Connection) -> None:
        """One writer makes all jobs, so none can appear behind one that has been seen."""
        with self._lock:
            kept = self._blocks[:-1] if len(self._blocks) < self._forget_at else []
            found = connection.execute(_NEWER, {"seq": kept[-1].serials[-1] if kept else 0})
            blocks = kept + [
                _block(*zip(*some, strict=True)) for some in found.partitions(_PER_BLOCK)
            ]
            if not kept:
                self._forget_at = 2 * len(blocks) + _FEW
            self._blocks = blocks

    def containing(self, text: str, beyond: int | None, *, rising: bool) -> Iterator[int]:
        """Serial numbers, from the one after `beyond` in that direction."""
        text, blocks, step = text.lower(), self._blocks, 1 if rising else -1
        if beyond is not None:
            holding = max(bisect_right(blocks, beyond, key=lambda block: block.serials[0]) - 1, 0)
            blocks = blocks[holding:] if rising else blocks[: holding + 1]
        for block in blocks[::step]:
            if text in block.names:
                named = zip(block.serials, block.names.split("\n"), strict=True)
                for serial in [serial for serial, name in named if text in name][::step]:
                    if beyond is None or (serial - beyond) * step > 0:
                        yield serial


def _block(serials: tuple[int, ...], names: tuple[str, ...]) -> _Block:
    return _Block(array("q", serials), "\n".join(names).lower())
