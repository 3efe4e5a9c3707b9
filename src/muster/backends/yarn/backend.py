"""One YARN cluster, as the control loop sees it."""

from __future__ import annotations

from asyncio import to_thread
from collections.abc import AsyncIterator, Mapping, Sequence

from muster.backends.placing.backend import PlacingBackend
from muster.backends.protocol import Backend, Cluster
from muster.backends.yarn import admission, packing, service, site
from muster.backends.yarn.remote import Remote
from muster.backends.yarn.rest import Rejected
from muster.backends.yarn.tracker import YarnTracker
from muster.model.backend import Capabilities
from muster.model.cluster import ClusterSpec
from muster.model.errors import Conflict, InvalidInput, Unavailable
from muster.model.job.resolved import ResolvedJob
from muster.model.node import Node
from muster.model.proxy_routes import Gate
from muster.model.state.job import Attempt, Job, Report
from muster.model.views.exec import Command, Write


class YarnBackend(PlacingBackend[YarnTracker]):
    capabilities = Capabilities(places_tasks=True, own_network=True, ships_code=True)
    tracker_type = YarnTracker
    remedy = "check that the server reaches the ResourceManager, the NameNode and the DataNodes"

    @staticmethod
    async def check_access(spec: ClusterSpec, known: Sequence[Cluster]) -> ClusterSpec:
        try:
            await to_thread(site.look, spec, "")
        except Unavailable as error:
            raise InvalidInput.at(("yarn",), str(error)) from None
        return spec

    def adopt(self, jobs: Mapping[str, Job], attempts: Sequence[Attempt]) -> list[Report]:
        self._soon(setattr, self._tracker, "unfinished", set(jobs))
        return super().adopt(jobs, attempts)

    def admit(self, spec: ResolvedJob, queue: str, candidates: Sequence[Backend]) -> ResolvedJob:
        return admission.admit(spec)

    def unstage(self, job: str, *, may_rerun: bool = False) -> None:
        if job in self._tracker.shipped:
            self._soon(self._tracker.forget_code, job)

    async def execute(self, attempt: Attempt, command: Command, write: Write) -> int:
        raise Conflict("YARN's REST APIs cannot run a command in a container")

    async def pack_checkpoints(self, job: Job) -> AsyncIterator[bytes]:
        if outage := self.outage():
            raise Unavailable(outage)
        pieces = packing.pack(self._remote.hdfs, f"{self._remote.site.root}/checkpoints/{job.id}")
        while (piece := await to_thread(next, pieces, None)) is not None:
            yield piece

    def tunnel_address(self, job: Job, attempt: Attempt) -> Gate:
        return service.gate_of(job, attempt)

    async def _connect(self, spec: ClusterSpec) -> tuple[str, Sequence[Node]]:
        found = await to_thread(site.look, spec, self._installation)
        # A submission's thread outlives its leader's term.
        found.yarn.before_write = found.hdfs.rest.before_write = self._services.fence.check
        self._remote = Remote(found)
        return found.version, found.nodes

    async def _follow(self) -> bool:
        try:
            return await self._tracker.step(self._remote)
        except (Rejected, OSError) as error:
            raise Unavailable(getattr(error, "strerror", None) or str(error)) from None
