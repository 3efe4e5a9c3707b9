"""Tells each cluster which new nodes would start a pending job, found by a trial placement."""

from __future__ import annotations

import asyncio
import logging
import time
from collections import Counter, defaultdict
from collections.abc import Collection
from dataclasses import replace

from muster.backends.router import BackendRouter
from muster.control.forecast import subprocess_call
from muster.control.loop import ControlLoop
from muster.engine import Engine, Snapshot
from muster.model.cluster import POOL_LABEL, POSSIBLE_LABEL, Demand
from muster.model.resources import GPU_MEMORY, Resources, wants_share
from muster.model.state.job import Attempt, Job, JobState
from muster.model.units import counted

_POLL_INTERVAL = 2.0
_TIME_LIMIT = 120.0
_MAX_ROUNDS = 100  # an elastic job may grow by one decision a round
_REST_PER_SECOND_OF_WORK = 3
_STALE_AFTER = 60.0  # advance reservations and pauses end without a message

logger = logging.getLogger(__name__)


class AutoscalerDemand:
    def __init__(self, control: ControlLoop, backends: BackendRouter) -> None:
        self._control = control
        self._backends = backends
        self.wanted: list[Demand] = []
        self.computed_at = 0.0  # of the state that `wanted` follows from

    def awaited_by(self, job: str) -> list[str]:
        """In words, the new nodes that this job has asked for."""
        new = Counter((d.pool, d.cluster) for d in self.wanted if d.new and job in d.jobs)
        return [
            f"pool {pool} of cluster {cluster} is asked for {counted(count, 'new node')}"
            for (pool, cluster), count in new.items()
        ]

    async def run(self) -> None:
        iterations, updated_at = -1, 0.0
        while True:
            await asyncio.sleep(_POLL_INTERVAL)
            clusters = self._backends.clusters.values()
            if not clusters or any(backend.is_connecting() for backend in clusters):
                continue
            fresh = time.monotonic() - updated_at < _STALE_AFTER
            if fresh and iterations == self._control.iterations:
                continue
            iterations, updated_at = self._control.iterations, time.monotonic()
            try:
                self.wanted, self.computed_at = await self._compute(), updated_at
            except Exception as error:
                logger.error("cannot work out which nodes are wanted: %r", error)
                continue
            for backend in clusters:
                backend.set_demand(
                    [each for each in self.wanted if each.cluster == backend.spec.name]
                )
            await asyncio.sleep((time.monotonic() - updated_at) * _REST_PER_SECOND_OF_WORK)

    async def _compute(self) -> list[Demand]:
        def question(engine: Engine, now: float) -> bytes | None:
            pending = (
                job.state is JobState.QUEUED or job.live < job.spec.max_tasks
                for job in engine.jobs.values()
            )
            if not any(pending):
                return None
            return subprocess_call.pack(demand, engine.snapshot(), now, patterns)

        specs = [backend.spec for backend in self._backends.clusters.values()]
        patterns = [spec.name for spec in specs if spec.on_demand]
        if not any(pool.max for spec in specs for pool in spec.pools):
            return []
        call = await asyncio.wrap_future(self._control.ask(question))
        return [] if call is None else list(await subprocess_call.run(call, _TIME_LIMIT))


def demand(snapshot: Snapshot, now: float, patterns: Collection[str] = ()) -> list[Demand]:
    """The real scheduler decides, so no quota is exceeded. Takes over the snapshot's jobs.

    A gang's whole need is listed, even where it would use nodes that exist: an autoscaler that
    saw only the rest would fit that rest on those nodes, or remove them as idle. The clusters that
    are only `patterns` get what is left when all others have grown.
    """
    nodes = {node.name: node for node in snapshot.nodes}
    possible = {name for name, node in nodes.items() if POSSIBLE_LABEL in node.labels}
    engine = Engine.restore(snapshot, now)
    starts: list[tuple[Job, list[Attempt]]] = []
    for of_patterns in (False, True):
        for name, node in nodes.items():
            if name in possible and (node.cluster in patterns) == of_patterns:
                engine.set_node(replace(node, ready=True), now)
        for _ in range(_MAX_ROUNDS):
            if not (more := engine.decide(now).starts):
                break
            starts += more

    shares: Counter[str] = Counter()
    amounts: dict[str, Counter[str]] = defaultdict(Counter)
    jobs: dict[str, dict[str, None]] = defaultdict(dict)
    for job, attempts in starts:
        if any(attempt.node in possible for attempt in attempts):
            for attempt in attempts:
                request = job.spec.roles[attempt.role].request
                amounts[attempt.node].update(dict(request))
                shares[attempt.node] += wants_share(request)
                jobs[attempt.node][job.id] = None
    return [
        Demand(
            cluster=nodes[name].cluster,
            pool=nodes[name].labels[POOL_LABEL],
            resources=Resources({k: n for k, n in total.items() if k != GPU_MEMORY}),
            jobs=tuple(jobs[name]),
            new=name in possible,
            shares=shares[name],
        )
        for name, total in amounts.items()
        if POOL_LABEL in nodes[name].labels
    ]
