"""Carries out Volcano's Commands, by which `vcctl` suspends jobs and closes queues."""

from __future__ import annotations

from asyncio import wrap_future
from collections.abc import Collection
from contextlib import suppress

import msgspec
from msgspec import field

from muster.api import LeaderServices
from muster.backends.kubernetes.api.client import MERGE, Client
from muster.backends.kubernetes.api.errors import ObjectNotFound
from muster.backends.kubernetes.api.informer import Informer
from muster.backends.kubernetes.api.kinds import SERVED, Kind
from muster.backends.kubernetes.api.objects import Metadata, Object, Owner, Unstructured
from muster.backends.kubernetes.reconciler import Reconciler
from muster.engine import Engine
from muster.model.errors import MusterError
from muster.server.objects import reading, status

_KIND = Kind("bus.volcano.sh/v1alpha1", "Command")
_QUEUE_STATES = {"OpenQueue": "Open", "CloseQueue": "Closed"}


class Command(Object):
    action: str = ""
    target: Owner = field(default_factory=Owner)


class Commands:
    def __init__(self, leader: LeaderServices, client: Client, serves: Collection[str]) -> None:
        self._control = leader.control
        self._client = client
        self._serves = serves
        self._reconciler = Reconciler(self._step)
        self._informer = Informer(client, _KIND.path(), Command, self._changed, optional=True)

    async def run(self) -> None:
        try:
            await self._informer.run()
        finally:
            self._reconciler.close()

    def _changed(self, old: Command | None, new: Command | None) -> None:
        if new is not None:
            self._reconciler.wake(new.key)

    async def _step(self, key: str) -> float | None:
        command = self._informer.objects.get(key)
        if command is None or (served := f"Volcano{command.target.kind}") not in self._serves:
            return None
        namespace = command.metadata.namespace if served == "VolcanoJob" else ""
        target = Object(metadata=Metadata(name=command.target.name, namespace=namespace))
        path = SERVED[served].path(target)
        with suppress(ObjectNotFound):
            if namespace:
                found = msgspec.convert(await self._client.get(path), Unstructured)
                try:
                    await self._tell_job(found, command.action)
                except MusterError:  # as while it is stopping
                    return 1.0
            elif state := _QUEUE_STATES.get(command.action):
                patch = {"status": {"state": state}}
                await self._client.call("PATCH", f"{path}/status", patch, content_type=MERGE)
        await self._client.delete(_KIND.path(command), command.metadata.uid)
        return None

    async def _tell_job(self, found: Unstructured, action: str) -> None:
        def apply(engine: Engine, now: float) -> None:
            job, reason = engine.find(status.job_id(found) or ""), f"by Volcano's command {action}"
            if job is None or job.submitter != reading.submitter_of(
                "VolcanoJob", found.metadata.namespace
            ):
                return
            if action == "AbortJob":
                engine.suspend(job, f"suspended {reason}", now)
            elif action == "ResumeJob":
                engine.resume(job, f"resumed {reason}", now)
            elif action == "TerminateJob":
                engine.cancel(job.id, f"cancelled {reason}", now)
            elif action == "CompleteJob":
                engine.complete(job, f"completed {reason}", now)

        await wrap_future(self._control.change(apply))
