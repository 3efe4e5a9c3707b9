"""Applies the queue tree that a cluster's objects make up, whole or not at all."""

from __future__ import annotations

import asyncio
from asyncio import to_thread, wrap_future
from contextlib import suppress

from muster.api import LeaderServices
from muster.backends.kubernetes.api.client import MERGE, Client
from muster.backends.kubernetes.api.errors import ApiError
from muster.backends.kubernetes.api.events import post_event
from muster.backends.kubernetes.api.informer import Informer
from muster.backends.kubernetes.api.kinds import SERVED
from muster.backends.kubernetes.api.objects import Unstructured
from muster.model.errors import InvalidInput, MusterError
from muster.model.queue.spec import QueueConfig
from muster.server.objects import reading, status

_COUNT_EVERY = 5.0
_SETTLE = 0.2  # `kubectl apply` sends the objects of a file one by one


class QueueObjects:
    def __init__(self, leader: LeaderServices, client: Client, served: str) -> None:
        self._control = leader.control
        self._client = client
        self._served, self._kind = served, SERVED[served]
        self._changed = asyncio.Event()
        self._informer = Informer(
            client, self._kind.path(), Unstructured, lambda *_: self._changed.set(), optional=True
        )
        self._applied: QueueConfig | None = None
        self._problem: str | None = None

    async def run(self) -> None:
        async with asyncio.TaskGroup() as group:
            group.create_task(self._informer.run())
            while True:
                with suppress(TimeoutError):
                    async with asyncio.timeout(_COUNT_EVERY):
                        await self._changed.wait()
                await asyncio.sleep(_SETTLE)
                self._changed.clear()
                # With none at all the tree stays, or turning this on would lift every quota.
                objects = [each for _, each in sorted(self._informer.objects.items())]
                if objects and self._informer.watching:
                    with suppress(MusterError, ApiError):
                        await self._apply(objects)
                        await self._write(objects)

    async def _apply(self, objects: list[Unstructured]) -> None:
        before, self._problem = self._problem, None
        try:
            config = await to_thread(reading.queues_of, self._served, objects)
            if config != self._applied:
                await wrap_future(self._control.set_queues(config))
                self._applied = config
        except InvalidInput as error:
            self._problem = f"the queues stay as they were: {reading.in_words(error, objects)}"
        for each in objects if self._problem not in (None, before) else ():
            await post_event(self._client, each, "Refused", str(self._problem), self._kind)

    async def _write(self, objects: list[Unstructured]) -> None:
        queues = await wrap_future(self._control.ask(lambda e, now: e.scheduler.queues(now)))
        counts = {each.name: (each.running, each.waiting) for each in queues}
        for each in objects:
            count = counts.get(self._applied.spelt_out(each.key) if self._applied else "", (0, 0))
            if self._served == "MusterQueue":
                wanted = status.of_queue(each, self._problem, *count)
            else:
                wanted = status.of_volcano_queue(each, *count)
            if status.differs(each, wanted):
                version = {"resourceVersion": each.metadata.resource_version}
                patch, path = {"metadata": version, "status": wanted}, self._kind.path(each)
                await self._client.call("PATCH", f"{path}/status", patch, content_type=MERGE)
