import asyncio

import pytest

from muster.api.auth.batch_loader import BatchLoader


class Shelf:
    """Each fetch reads at once, and answers when it is let go."""

    def __init__(self, **values):
        self.values, self.fetches = values, []
        self.reading, self.let_go = asyncio.Event(), asyncio.Event()
        self.lookups = BatchLoader(self.fetch)

    async def fetch(self, keys):
        self.fetches.append([*keys])
        found = {key: self.values[key] for key in keys if key in self.values}
        self.reading.set()
        await self.let_go.wait()
        if "broken" in keys:
            raise OSError("the store is away")
        return found

    def ask(self, key):
        return asyncio.create_task(self.lookups.get(key))


def test_those_who_ask_during_a_fetch_share_the_next_and_see_what_changed():
    async def story():
        shelf = Shelf(a=1, b=2)
        first = shelf.ask("a")
        await shelf.reading.wait()
        del shelf.values["a"]
        later = [shelf.ask(key) for key in "aba"]
        shelf.let_go.set()
        assert await asyncio.gather(first, *later) == [1, None, 2, None]
        assert shelf.fetches == [["a"], ["a", "b"]]

    asyncio.run(story())


def test_neither_a_failure_nor_a_caller_who_leaves_harms_the_others():
    async def story():
        shelf = Shelf(a=1)
        failing, leaving = shelf.ask("broken"), shelf.ask("a")
        await shelf.reading.wait()
        leaving.cancel()
        later = shelf.ask("a")
        shelf.let_go.set()
        with pytest.raises(OSError, match="away"):
            await failing
        assert await later == 1

    asyncio.run(story())
