"""Ids for new jobs."""

from __future__ import annotations

import secrets

from muster.store.db import bulk
from muster.store.db.transactions import Transactions
from muster.store.tables import jobs

# With no vowels an id spells no word, and with a letter first it is never read as a number.
_LETTERS = b"bcdfghjkmnpqrstvwxz"
_CHARACTERS = _LETTERS + b"23456789"
_LENGTH = 8
_BATCH_SIZE = 1024
_MIN_FOR_PREFIX = 64
_PREFIX_LENGTH = 3  # characters


class IdAllocator:
    """For the one thread that makes jobs. It looks many ids up at once, and keeps them ready."""

    def __init__(self, transactions: Transactions) -> None:
        self._transactions = transactions
        self._unused: set[str] = set()

    def take(self) -> str:
        """An id that no stored job has."""
        while not self._unused:
            self._unused = self._free(_draw(_BATCH_SIZE))
        return self._unused.pop()

    def take_many(self, count: int) -> list[str]:
        """Many ids begin alike, so that storing them changes few pages of each index."""
        if count < _MIN_FOR_PREFIX:
            return [self.take() for _ in range(count)]
        found: set[str] = set()
        while len(found) < count:
            drawn = _draw(count - len(found))
            start = min(_draw(1))[:_PREFIX_LENGTH]
            found |= self._free({start + each[_PREFIX_LENGTH:] for each in drawn}) - self._unused
        return sorted(found)

    def _free(self, drawn: set[str]) -> set[str]:
        with self._transactions.reading() as connection:
            taken = bulk.matching(connection, jobs, {"id": [*drawn]}, ["id"])
        return drawn.difference(job for (job,) in taken)


def _draw(count: int) -> set[str]:
    text = bytearray(_random(_CHARACTERS, count * _LENGTH))
    text[::_LENGTH] = _random(_LETTERS, count)
    return {text[start : start + _LENGTH].decode() for start in range(0, len(text), _LENGTH)}


def _random(alphabet: bytes, length: int) -> bytes:
    return secrets.token_bytes(length).translate((alphabet * 256)[:256])
