"""Lets the requests that need the store at about the same time share one query."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable, Mapping, Sequence
from itertools import islice
from typing import Generic, TypeVar

T = TypeVar("T")

_MAX_AT_ONCE = 500


class BatchLoader(Generic[T]):
    """One fetch runs at a time. Nobody is answered by one that began before they asked."""

    def __init__(self, fetch: Callable[[Sequence[str]], Awaitable[Mapping[str, T]]]) -> None:
        self._fetch = fetch
        self._waiting: dict[str, list[asyncio.Future[T | None]]] = {}
        self._fetching: asyncio.Task[None] | None = None

    async def get(self, key: str) -> T | None:
        """Raises what the fetch raises."""
        answer: asyncio.Future[T | None] = asyncio.get_running_loop().create_future()
        self._waiting.setdefault(key, []).append(answer)
        if self._fetching is None or self._fetching.done():
            self._fetching = asyncio.create_task(self._fetch_all())
        return await answer

    async def _fetch_all(self) -> None:
        while keys := [*islice(self._waiting, _MAX_AT_ONCE)]:
            asked = [(key, answer) for key in keys for answer in self._waiting.pop(key)]
            try:
                found = await self._fetch(keys)
            except Exception as error:
                for _, answer in asked:
                    if not answer.cancelled():
                        answer.set_exception(error)
            else:
                for key, answer in asked:
                    if not answer.cancelled():
                        answer.set_result(found.get(key))
