import asyncio

import pytest

from muster.api.auth.batch_loader import BatchLoader


class SlowStore:
    """Each fetch reads at once, and answers when it is let go."""

    def __init__(self, **values):
        self.values, self.fetches = values, []
        self.reading, self.let_go = asyncio.Event(), asyncio.Event()
        self.loader = BatchLoader(self.fetch)

    async def fetch(self, keys):
        self.fetches.append([*keys])
        found = {key: self.values[key] for key in keys if key in self.values}
        self.reading.set()
        await self.let_go.wait()
        if "broken" in keys:
            raise OSError("the store is down")
        return found

    def ask(self, key):
        return asyncio.create_task(self.loader.get(key))


def test_those_who_ask_during_a_fetch_share_the_next_and_see_what_changed():
    async def scenario():
        store = SlowStore(a=1, b=2)
        first = store.ask("a")
        await store.reading.wait()
        del store.values["a"]
        later = [store.ask(key) for key in "aba"]
        store.let_go.set()
        assert await asyncio.gather(first, *later) == [1, None, 2, None]
        assert store.fetches == [["a"], ["a", "b"]]

    asyncio.run(scenario())


def test_neither_a_failure_nor_a_caller_who_leaves_harms_the_others():
    async def scenario():
        store = SlowStore(a=1)
        failing, leaving = store.ask("broken"), store.ask("a")
        await store.reading.wait()
        leaving.cancel()
        later = store.ask("a")
        store.let_go.set()
        with pytest.raises(OSError, match="down"):
            await failing
        assert await later == 1

    asyncio.run(scenario())
