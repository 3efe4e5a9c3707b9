"""Runs the controllers that each cluster's `serves` names."""

from __future__ import annotations

import asyncio
import logging
from collections.abc import Hashable

from muster.api import LeaderServices
from muster.backends.kubernetes.api.client import Client
from muster.backends.kubernetes.api.credentials import Credentials
from muster.model.cluster import ClusterSpec
from muster.server.objects.commands import Commands
from muster.server.objects.jobs import JobObjects
from muster.server.objects.queues import QueueObjects
from muster.store import Store

_LOOK_EVERY = 1.0

logger = logging.getLogger(__name__)


async def serve(leader: LeaderServices, store: Store) -> None:
    running: dict[Hashable, asyncio.Task[None]] = {}
    try:
        while True:
            specs = [each.spec for each in leader.backends.clusters.values()]
            wanted: dict[Hashable, ClusterSpec] = {
                (spec.name, spec.access, spec.serves, spec.name == leader.queue_cluster()): spec
                for spec in specs
                if spec.serves and not spec.on_demand
            }
            for key, task in list(running.items()):
                if task.done():
                    logger.error("serving objects again", exc_info=task.exception())
                if task.done() or key not in wanted:
                    running.pop(key).cancel()
            for key in wanted.keys() - running.keys():
                running[key] = asyncio.create_task(_serve(leader, store, wanted[key]))
            await asyncio.sleep(_LOOK_EVERY)
    finally:
        for task in running.values():
            task.cancel()


async def _serve(leader: LeaderServices, store: Store, cluster: ClusterSpec) -> None:
    async with Client(Credentials(*cluster.access)) as client, asyncio.TaskGroup() as group:
        client.fence = leader.backends.services.fence
        if kinds := [kind for kind in cluster.serves if kind.endswith("Job")]:
            jobs = JobObjects(leader, store, client, cluster.name, kinds)
            group.create_task(jobs.run())
        if cluster.name == leader.queue_cluster():
            kind = next(kind for kind in cluster.serves if kind.endswith("Queue"))
            group.create_task(QueueObjects(leader, client, kind).run())
        if any(kind.startswith("Volcano") for kind in cluster.serves):
            group.create_task(Commands(leader, client, cluster.serves).run())
        await asyncio.Event().wait()
