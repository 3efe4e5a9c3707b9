"""Batches concurrent lookups into one query."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable, Mapping, Sequence
from itertools import islice
from typing import Generic, TypeVar

T = TypeVar("T")

_MAX_BATCH_SIZE = 500


class BatchLoader(Generic[T]):
    """One fetch runs at a time. No caller gets the result of one that began before its call."""

    def __init__(self, fetch: Callable[[Sequence[str]], Awaitable[Mapping[str, T]]]) -> None:
        self._fetch = fetch
        self._waiting: dict[str, list[asyncio.Future[T | None]]] = {}
        self._fetching: asyncio.Task[None] | None = None

    async def get(self, key: str) -> T | None:
        """Raises what the fetch raises."""
        future: asyncio.Future[T | None] = asyncio.get_running_loop().create_future()
        self._waiting.setdefault(key, []).append(future)
        if self._fetching is None or self._fetching.done():
            self._fetching = asyncio.create_task(self._fetch_all())
        return await future

    async def _fetch_all(self) -> None:
        while keys := [*islice(self._waiting, _MAX_BATCH_SIZE)]:
            batch = [(key, future) for key in keys for future in self._waiting.pop(key)]
            try:
                found = await self._fetch(keys)
            except Exception as error:
                for _, future in batch:
                    if not future.cancelled():
                        future.set_exception(error)
            else:
                for key, future in batch:
                    if not future.cancelled():
                        future.set_result(found.get(key))
