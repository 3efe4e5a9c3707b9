"""The way of one job from any route to the control loop."""

from __future__ import annotations

import hashlib
import json
import uuid
from asyncio import to_thread, wrap_future
from typing import Annotated

from fastapi import Header

from muster.api.auth import audit_middleware
from muster.api.auth.authorization import admissible
from muster.api.context import Context
from muster.api.jobs import preflight
from muster.api.routes import clusters
from muster.control import Submission
from muster.control.admission.submit import Submitted
from muster.frameworks import resolve_job
from muster.model.auth.permissions import Permissions
from muster.model.job.resolved import ResolvedJob
from muster.model.job.spec import JobSpec
from muster.model.launch import SubmitContext
from muster.store import IdempotencyRecord
from muster.store.records import SourceRequest

IdempotencyKey = Annotated[str | None, Header(min_length=1, max_length=255)]


async def submit(
    context: Context,
    permissions: Permissions,
    job: JobSpec,
    shell: SubmitContext | None,
    idempotency: IdempotencyRecord | None,
) -> Submitted:
    """The new job, or the one that this receipt's key made before."""
    audit_middleware.annotate(detail=job.name)
    spec = await checked(context, permissions, job, shell, idempotency.key if idempotency else None)
    submission = Submission(spec, permissions.person, shell, idempotency)
    submitted = await wrap_future(context.control.submit(submission))
    audit_middleware.annotate(submitted.id)
    return submitted


async def checked(
    context: Context,
    permissions: Permissions,
    job: JobSpec,
    shell: SubmitContext | None,
    key: str | None = None,
) -> ResolvedJob:
    """The job as the control loop is to get it, once all that needs no scheduler has passed."""
    spec = await admissible(context, permissions, resolve_job(job))
    await clusters.until_connected_for(context, spec)
    await preflight.check(context, spec, shell, permissions.person, key)
    return spec


def digest_of(request: object) -> str:
    return hashlib.sha256(json.dumps(request, sort_keys=True).encode()).hexdigest()


def idempotency_for(
    key: str | None, request: object, source_request: SourceRequest
) -> IdempotencyRecord:
    """A repeat is known by the `request`, since the job that it becomes can change meanwhile."""
    return IdempotencyRecord(key or uuid.uuid4().hex, digest_of(request), source_request)


async def secret_names(context: Context, permissions: Permissions) -> set[str]:
    listed = await to_thread(context.backends.services.secrets.listed, permissions.user)
    return {secret.name for secret in listed}
