"""Authorization checks. A route declares one by taking it as a parameter.

A check's name shows in the OpenAPI document as the route's scope. A job that the caller may not
see gets the same 404 as one that does not exist.
"""

from __future__ import annotations

from collections.abc import Container
from typing import Annotated

from fastapi import Depends, Path, Security
from fastapi.openapi.models import HTTPBearer
from fastapi.security.base import SecurityBase
from starlette.requests import HTTPConnection

from muster.api.auth import audit_middleware
from muster.api.context import Context, ContextDep
from muster.api.jobs import results
from muster.model.auth.grants import Level
from muster.model.auth.permissions import Permissions
from muster.model.errors import Conflict, Forbidden, InvalidInput, NotFound
from muster.model.job.resolved import ResolvedJob
from muster.model.metrics import split_best
from muster.model.state.job import Job


class _Token(SecurityBase):
    scheme_name = "token"
    model = HTTPBearer(
        description="From `muster tokens create`. A private server's is in `MUSTER_HOME/token`."
    )

    async def __call__(self, connection: HTTPConnection) -> Permissions:
        permissions: Permissions = connection.scope["auth"]
        return permissions


_TOKEN = _Token()
_JobRef = Annotated[str, Path(description="An id, or a name for your newest job that has it.")]

SignedIn = Annotated[Permissions, Security(_TOKEN, scopes=["signed-in"])]
"""Anyone who has signed in. The route narrows its answer to what they may see."""


async def _submitter(
    permissions: Annotated[Permissions, Security(_TOKEN, scopes=["submitter"])],
) -> Permissions:
    if not permissions.submits_anywhere:
        raise Forbidden(f"{permissions.user} may submit to no queue; ask an admin for the role")
    return permissions


async def _viewer(
    permissions: Annotated[Permissions, Security(_TOKEN, scopes=["viewer"])],
) -> Permissions:
    return _require_global(permissions, Level.VIEWER)


async def _admin(
    permissions: Annotated[Permissions, Security(_TOKEN, scopes=["admin"])],
) -> Permissions:
    return _require_global(permissions, Level.ADMIN)


async def _viewed(
    job: _JobRef,
    context: ContextDep,
    permissions: Annotated[Permissions, Security(_TOKEN, scopes=["job-viewer"])],
) -> Job:
    return await results.find(context, job, permissions.visibility)


async def _managed(
    job: _JobRef,
    context: ContextDep,
    permissions: Annotated[Permissions, Security(_TOKEN, scopes=["job-manager"])],
) -> Job:
    found = await _find_target(context, permissions, job)
    audit_middleware.annotate(found.id, _label(found))
    if not permissions.may_manage(found):
        raise Forbidden(
            f"{_ownership(found)}; only they or an admin of {found.queue} may change it"
        )
    return found


async def _resumable(job: ManagedJob, permissions: Annotated[Permissions, Depends(_TOKEN)]) -> Job:
    return _require_submitter(permissions, job)


async def _own(
    job: _JobRef,
    context: ContextDep,
    permissions: Annotated[Permissions, Security(_TOKEN, scopes=["job-owner"])],
) -> Job:
    found = await results.find(context, job, permissions.visibility)
    audit_middleware.annotate(found.id, _label(found))
    if not permissions.owns(found):
        raise Forbidden(f"{_ownership(found)}, who alone may do this")
    return found if permissions.may_enter(found) else _require_submitter(permissions, found)


AnySubmitter = Annotated[Permissions, Depends(_submitter)]
"""A submitter of some queue. A route that takes a job calls `authorize_job` too."""
Viewer = Annotated[Permissions, Depends(_viewer)]
"""A viewer of the whole tree."""
Admin = Annotated[Permissions, Depends(_admin)]
"""An admin of the whole tree."""
ViewedJob = Annotated[Job, Depends(_viewed)]
ManagedJob = Annotated[Job, Depends(_managed)]
"""A job to stop. The caller is its owner, or an admin of its queue."""
ResumableJob = Annotated[Job, Depends(_resumable)]
"""A job to resume, scale or extend. As `ManagedJob`, but the owner must still be a submitter."""
OwnJob = Annotated[Job, Depends(_own)]
"""A job to exec into or update. That exposes the owner's account and secrets, so no admin may."""


async def authorize_job(
    context: Context, permissions: Permissions, spec: ResolvedJob
) -> ResolvedJob:
    """Checks access to the job's queues and dependencies, and resolves them to paths and ids."""
    spec = await _with_winners(context, permissions, spec)
    if permissions.private:
        return spec
    spec = permissions.authorize(spec)
    ids: dict[str, tuple[str, ...]] = {}
    for path, condition, name in spec.dependencies():
        try:
            other = await _find_target(context, permissions, name)
        except (NotFound, Forbidden) as error:
            raise InvalidInput.at(path, str(error)) from None
        ids[condition.value] = (*ids.get(condition.value, ()), other.id)
    return spec.replace(**ids) if ids else spec


async def _with_winners(
    context: Context, permissions: Permissions, spec: ResolvedJob, siblings: Container[str] = ()
) -> ResolvedJob:
    """With an id for each `SWEEP:best:METRIC` in `checkpoints_of`, but for its own workflow's."""
    if spec.jobs and any(part.checkpoints_of for part in spec.jobs):
        names = {part.name for part in spec.jobs}
        parts = [await _with_winners(context, permissions, part, names) for part in spec.jobs]
        return spec.replace(jobs=tuple(parts))
    for variable, name in spec.checkpoints_of.items():
        if (split := split_best(name)) and split[0] not in siblings:
            try:
                winner = await _find_target(context, permissions, name)
            except (Conflict, NotFound, Forbidden) as error:
                raise InvalidInput.at(("checkpoints_of", variable), str(error)) from None
            spec = spec.replace(checkpoints_of=spec.checkpoints_of | {variable: winner.id})
    return spec


async def _find_target(context: Context, permissions: Permissions, id_or_name: str) -> Job:
    """Many users have a `train`, so a name never leads to acting on somebody else's."""
    job = await results.find(context, id_or_name, permissions.visibility)
    if job.id != id_or_name and not permissions.owns(job):
        raise Forbidden(f"{_ownership(job)}; give its id if you mean it")
    return job


def _require_global(permissions: Permissions, level: Level) -> Permissions:
    if permissions.top < level:
        raise Forbidden(
            f"this is for {level}s of the whole server, and {permissions.user} is not one; "
            "the `access` at the top of the queue file names them"
        )
    return permissions


def _require_submitter(permissions: Permissions, job: Job) -> Job:
    if permissions.level_in(job) < Level.SUBMITTER:
        raise Forbidden(f"{permissions.user} is no longer a submitter of queue {job.queue}")
    return job


def _label(job: Job) -> str:
    return f"{job.spec.name} of {job.submitter.user}"


def _ownership(job: Job) -> str:
    return f"{job.spec.name} ({job.id}) is a job of {job.submitter.user}"
