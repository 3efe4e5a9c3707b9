"""One Slurm cluster, as the control loop sees it."""

from __future__ import annotations

import shutil
import tempfile
from collections.abc import AsyncIterator, Sequence
from functools import cached_property
from pathlib import Path

from muster.backends import packing
from muster.backends.placing.backend import PlacingBackend
from muster.backends.placing.runs import name_of, position_of
from muster.backends.protocol import Backend, Cluster
from muster.backends.slurm import admission, execute, site
from muster.backends.slurm.remote import Remote
from muster.backends.slurm.shell import Shell
from muster.backends.slurm.tracker import SlurmTracker
from muster.model.backend import Capabilities
from muster.model.cluster import ClusterSpec
from muster.model.errors import Conflict, InvalidInput, Unavailable
from muster.model.job.resolved import ResolvedJob
from muster.model.node import Node
from muster.model.state.job import Attempt, Job
from muster.model.views.exec import Command, Write


class SlurmBackend(PlacingBackend[SlurmTracker]):
    capabilities = Capabilities(places_tasks=True, own_network=True, ships_code=True, can_exec=True)
    tracker_type = SlurmTracker
    remedy = "check that `sinfo` works there, and that `ssh` asks for no password"
    _remote: Remote | None = None

    @staticmethod
    async def check_access(spec: ClusterSpec, known: Sequence[Cluster]) -> ClusterSpec:
        assert spec.slurm is not None
        try:
            await site.look(Shell(spec.slurm, None), spec)
        except Unavailable as error:
            raise InvalidInput.at(("slurm",), str(error)) from None
        return spec

    def admit(self, spec: ResolvedJob, queue: str, candidates: Sequence[Backend]) -> ResolvedJob:
        return admission.admit(spec, runs_images=not self._remote or self._remote.site.runs_images)

    async def execute(self, attempt: Attempt, command: Command, write: Write) -> int:
        run = self._tracker.runs.get(name_of(attempt))
        if not (run and self._remote and attempt.name in run.tasks):
            raise Conflict(f"{attempt.task} is not running")
        return await execute.beside(self._remote, run, run.tasks[attempt.name], command, write)

    async def pack_checkpoints(self, job: Job) -> AsyncIterator[bytes]:
        if self._remote is None:
            raise Unavailable(self.outage())
        argv = packing.tar_command(f"{self._remote.root}/checkpoints/{job.id}")
        async for piece in packing.output_of(await self._remote.shell.start(argv)):
            yield piece

    def tunnel_address(self, job: Job, attempt: Attempt) -> tuple[str, ...]:
        assert self.spec.slurm is not None
        directory = f"{self.spec.slurm.directory.removeprefix('~/')}/{self._installation}"
        start = f"{directory}/runs/{name_of(attempt)}/{position_of(job, attempt)}.start"
        return Shell(self.spec.slurm, self._sockets).guest(execute.to_port(start))

    @cached_property
    def _sockets(self) -> Path:
        """Not in MUSTER_HOME, whose path may be too long for a socket's name."""
        return Path(tempfile.mkdtemp(prefix="muster-ssh-", dir="/tmp"))

    async def _connect(self, spec: ClusterSpec) -> tuple[str, Sequence[Node]]:
        assert spec.slurm is not None
        shell = Shell(spec.slurm, self._sockets)
        self._remote = Remote(shell, await site.look(shell, spec), self._installation)
        return self._remote.site.version, self._remote.site.nodes

    async def _follow(self) -> bool:
        assert self._remote is not None
        return await self._tracker.step(self._remote)

    async def _disconnect(self) -> None:
        if self._remote:
            await self._remote.shell.close()
        shutil.rmtree(self._sockets, ignore_errors=True)
