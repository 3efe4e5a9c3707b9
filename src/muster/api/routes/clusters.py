"""The routes for clusters, and for the code that is shipped to them."""

from __future__ import annotations

import asyncio
import time
from asyncio import to_thread, wrap_future
from collections.abc import Callable, Collection
from dataclasses import replace
from typing import Annotated

from fastapi import APIRouter, Path, Query, Request

from muster.api.auth import audit_middleware
from muster.api.auth.authorization import Admin, AnySubmitter, SignedIn
from muster.api.context import ContextDep
from muster.api.requests import StrictRoute
from muster.backends.protocol import Backend
from muster.backends.registry import cluster_backend
from muster.control.admission.submit import writing_files
from muster.model.cluster import ClusterSpec
from muster.model.errors import Conflict, Forbidden, InvalidInput, NotFound, Unavailable
from muster.model.job.code_limits import DIGEST, MAX_SNAPSHOT_SIZE
from muster.model.units import round_bytes
from muster.model.views.jobs import ClusterStatus, Finding

router = APIRouter(tags=["clusters"], route_class=StrictRoute)

_TIMEOUT = 25.0
_POLL_INTERVAL = 0.05

_Digest = Annotated[str, Path(pattern=DIGEST, description="The SHA-256 of the archive.")]


@router.get("/clusters")
async def list_clusters(context: ContextDep, permissions: SignedIn) -> list[ClusterStatus]:
    """List the clusters. An unreachable one is listed with its last known status."""
    await wait_until_connected([*context.backends], timeout=5)
    statuses = context.backends.statuses()
    return (
        statuses if permissions.visibility.everything else [replace(s, spec={}) for s in statuses]
    )


@router.put("/clusters")
async def apply_cluster(
    spec: ClusterSpec,
    context: ContextDep,
    permissions: Admin,
    check: Annotated[bool, Query(description="Refuse a cluster that does not answer.")] = True,
) -> ClusterStatus:
    """Add a cluster, or replace the settings of the one with this name. Its jobs keep running."""
    audit_middleware.annotate(spec.name)
    backends, kind = context.backends, await to_thread(cluster_backend, spec)
    if context.simulated:
        raise Conflict("this server simulates its nodes, and runs nothing on a real cluster")
    before = backends.clusters.get(spec.name)
    is_known = before and before.spec.authority == spec.authority
    if not (permissions.operator or is_known):
        # A kubeconfig is a file of the server's, and may name a program for it to run.
        raise Forbidden("only the operator may add a cluster, or change how it is reached")
    if before and _kind_of(before.spec) != _kind_of(spec):
        raise Conflict(f"cluster {spec.name} cannot become another kind or place; remove it first")
    kind.check_settings(spec)
    if check and not is_known:
        spec = await kind.check_access(spec, list(backends.clusters.values()))
    await wrap_future(context.control.change_clusters(lambda c, now: c.put(spec, now)))
    await wait_until_connected([*backends])
    await context.ask(lambda engine, now: None)  # by now the scheduler has its nodes
    return backends.cluster(spec.name).status()


@router.post("/clusters/{name}/drain")
async def drain_cluster(
    name: str,
    context: ContextDep,
    _: Admin,
    evict: Annotated[bool, Query(description="Preempt its jobs too.")] = False,
) -> ClusterStatus:
    """Start no more jobs on a cluster."""
    await wrap_future(context.control.change_clusters(lambda c, now: c.drain(name, evict, now)))
    return context.backends.cluster(name).status()


@router.delete("/clusters/{name}", status_code=204)
async def remove_cluster(
    name: str,
    context: ContextDep,
    _: Admin,
    force: Annotated[bool, Query(description="Count its tasks as lost, and leave them.")] = False,
) -> None:
    """Remove a cluster that has no tasks, once Muster's objects on it are deleted."""
    backend = context.backends.cluster(name)
    if not force:
        if outage := backend.outage():
            raise Conflict(f"{outage}; --force removes it, and leaves its pods as they are")
        await wrap_future(context.control.change_clusters(lambda c, now: c.vacate(name, now)))
        if not await _poll(backend.is_clean, _TIMEOUT):
            raise Unavailable(f"cluster {name} is drained, and still has objects of Muster's")
    await wrap_future(context.control.change_clusters(lambda c, now: c.remove(name, force, now)))


@router.get("/doctor")
async def check_clusters(context: ContextDep, _: Admin) -> list[Finding]:
    """Check that each cluster is reachable, and grants the permissions that Muster needs."""
    checks = (backend.diagnose() for _name, backend in sorted(context.backends.clusters.items()))
    return [finding for findings in await asyncio.gather(*checks) for finding in findings]


@router.get("/code/{digest}", status_code=204)
async def find_code(digest: _Digest, context: ContextDep, _: AnySubmitter) -> None:
    """Check whether a code snapshot has been uploaded. If not, the reply is 404."""
    if not await to_thread(context.backends.services.code.has, digest):
        raise NotFound("no such snapshot is here")


@router.put("/code/{digest}", status_code=204)
async def upload_code(
    digest: _Digest, request: Request, context: ContextDep, _: AnySubmitter
) -> None:
    """Upload a code snapshot, such as a gzipped tar archive, for jobs to name in `shell.code`."""
    received = 0
    with writing_files(context.backends), context.backends.services.code.receiving(digest) as file:
        async for chunk in request.stream():
            if (received := received + len(chunk)) > MAX_SNAPSHOT_SIZE * 1.1:
                raise InvalidInput.at((), f"a snapshot may be {round_bytes(MAX_SNAPSHOT_SIZE)}")
            file.write(chunk)
    await to_thread(context.backends.services.code.share, digest)


def _kind_of(spec: ClusterSpec) -> tuple[object, ...]:
    return bool(spec.on_demand), type(spec.account), spec.account and spec.account.directory


async def wait_until_connected(backends: Collection[Backend], timeout: float = _TIMEOUT) -> None:
    """Give clusters that were just added, or a server that just started, time to list nodes."""
    await _poll(lambda: not any(backend.is_connecting() for backend in backends), timeout)


async def _poll(condition: Callable[[], bool], timeout: float) -> bool:
    deadline = time.monotonic() + timeout
    while not (met := condition()) and time.monotonic() < deadline:
        await asyncio.sleep(_POLL_INTERVAL)
    return met
