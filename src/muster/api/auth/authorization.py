"""The checks that routes state, each by taking one of these as a parameter.

A check's name shows in the OpenAPI document as the route's scope. A job that the caller may not
see is answered for exactly as one that does not exist.
"""

from __future__ import annotations

from asyncio import to_thread
from typing import Annotated

from fastapi import Depends, Path, Security
from fastapi.openapi.models import HTTPBearer
from fastapi.security.base import SecurityBase
from starlette.requests import HTTPConnection

from muster.api.auth import audit_middleware
from muster.api.context import Context, ContextDep
from muster.model.auth.grants import Level
from muster.model.auth.permissions import Permissions
from muster.model.errors import Forbidden, InvalidInput, NotFound
from muster.model.job.resolved import ResolvedJob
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
_Named = Annotated[str, Path(description="An id, or a name for your newest job that has it.")]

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
    return _at_the_top(permissions, Level.VIEWER)


async def _admin(
    permissions: Annotated[Permissions, Security(_TOKEN, scopes=["admin"])],
) -> Permissions:
    return _at_the_top(permissions, Level.ADMIN)


async def _viewed(
    job: _Named,
    context: ContextDep,
    permissions: Annotated[Permissions, Security(_TOKEN, scopes=["job-viewer"])],
) -> Job:
    return await to_thread(context.store.find, job, permissions.scope)


async def _managed(
    job: _Named,
    context: ContextDep,
    permissions: Annotated[Permissions, Security(_TOKEN, scopes=["job-manager"])],
) -> Job:
    found = await _meant(context, permissions, job)
    audit_middleware.annotate(found.id, _label(found))
    if not permissions.may_manage(found):
        raise Forbidden(f"{_whose(found)}; only they or an admin of {found.queue} may change it")
    return found


async def _steered(job: ManagedJob, permissions: Annotated[Permissions, Depends(_TOKEN)]) -> Job:
    return _still_allowed(permissions, job)


async def _own(
    job: _Named,
    context: ContextDep,
    permissions: Annotated[Permissions, Security(_TOKEN, scopes=["job-owner"])],
) -> Job:
    found = await to_thread(context.store.find, job, permissions.scope)
    audit_middleware.annotate(found.id, _label(found))
    if not permissions.owns(found):
        raise Forbidden(f"{_whose(found)}, who alone may do this")
    return _still_allowed(permissions, found)


AnySubmitter = Annotated[Permissions, Depends(_submitter)]
"""A submitter of some queue. A route that takes a job calls `authorize_job` too."""
Viewer = Annotated[Permissions, Depends(_viewer)]
"""A viewer of the whole tree."""
Admin = Annotated[Permissions, Depends(_admin)]
"""An admin of the whole tree."""
ViewedJob = Annotated[Job, Depends(_viewed)]
ManagedJob = Annotated[Job, Depends(_managed)]
"""To stop: for its owner, or an admin of its queue."""
SteeredJob = Annotated[Job, Depends(_steered)]
"""To give room to: likewise, but not for an owner who has lost the submitter's role."""
OwnJob = Annotated[Job, Depends(_own)]
"""To enter or to give new code. That reaches its account and its secrets, so no admin may."""


async def authorize_job(
    context: Context, permissions: Permissions, spec: ResolvedJob
) -> ResolvedJob:
    """The job with its queues and the ids of those that it runs after, if it may have them."""
    if permissions.private:
        return spec
    spec = permissions.queued(spec)
    ids: dict[str, tuple[str, ...]] = {}
    for path, condition, name in spec.dependencies():
        try:
            other = await _meant(context, permissions, name)
        except (NotFound, Forbidden) as error:
            raise InvalidInput.at(path, str(error)) from None
        ids[condition.value] = (*ids.get(condition.value, ()), other.id)
    return spec.replace(**ids) if ids else spec


async def _meant(context: Context, permissions: Permissions, id_or_name: str) -> Job:
    """Many users have a `train`, so a name never leads to acting on somebody else's."""
    job = await to_thread(context.store.find, id_or_name, permissions.scope)
    if job.id != id_or_name and not permissions.owns(job):
        raise Forbidden(f"{_whose(job)}; give its id if you mean it")
    return job


def _at_the_top(permissions: Permissions, level: Level) -> Permissions:
    if permissions.top < level:
        raise Forbidden(
            f"this is for {level}s of the whole server, and {permissions.user} is none; "
            "the `access` at the top of the queue file names them"
        )
    return permissions


def _still_allowed(permissions: Permissions, job: Job) -> Job:
    if permissions.level_in(job) < Level.SUBMITTER:
        raise Forbidden(f"{permissions.user} is no longer a submitter of queue {job.queue}")
    return job


def _label(job: Job) -> str:
    return f"{job.spec.name} of {job.submitter.user}"


def _whose(job: Job) -> str:
    return f"{job.spec.name} ({job.id}) is a job of {job.submitter.user}"
