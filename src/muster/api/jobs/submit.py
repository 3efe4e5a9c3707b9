"""The steps that every route takes to hand jobs to the control loop."""

from __future__ import annotations

import hashlib
import json
import uuid
from asyncio import to_thread, wrap_future
from collections.abc import Sequence
from typing import Annotated

from fastapi import Header

from muster.api.auth import audit_middleware
from muster.api.auth.authorization import authorize_job
from muster.api.context import Context
from muster.api.jobs import preflight
from muster.api.routes.clusters import wait_until_connected
from muster.control import Submission
from muster.control.admission.submit import Submitted
from muster.frameworks import resolve_job
from muster.model.auth.permissions import Permissions
from muster.model.errors import InvalidInput
from muster.model.job.batch import of_job
from muster.model.job.redaction import restored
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
    submit_context: SubmitContext | None,
    idempotency: IdempotencyRecord | None,
) -> Submitted:
    """Submits a job as the user wrote it, and makes it the target of the audit entry."""
    audit_middleware.annotate(detail=job.name)
    submitted = await submit_resolved(
        context, permissions, resolve_job(job), submit_context, idempotency
    )
    audit_middleware.annotate(submitted.id)
    return submitted


async def submit_resolved(
    context: Context,
    permissions: Permissions,
    spec: ResolvedJob,
    submit_context: SubmitContext | None,
    idempotency: IdempotencyRecord | None,
) -> Submitted:
    """Returns the new job, or the one that the same idempotency key created earlier."""
    key = idempotency.key if idempotency else None
    [spec] = await validate(context, permissions, [spec], submit_context, key)
    submission = Submission(spec, permissions.submitter, submit_context, idempotency)
    return await wrap_future(context.control.submit(submission))


async def dry_run(
    context: Context, permissions: Permissions, job: JobSpec, submit_context: SubmitContext | None
) -> ResolvedJob:
    [spec] = await validate(context, permissions, [resolve_job(job)], submit_context)
    return await wrap_future(context.control.admit(spec, permissions.submitter))


async def validate(
    context: Context,
    permissions: Permissions,
    specs: Sequence[ResolvedJob],
    submit_context: SubmitContext | None,
    key: str | None = None,
    *,
    batch: bool = False,
) -> list[ResolvedJob]:
    """Runs every check that needs no scheduler, and returns the jobs to submit."""
    authorized, position = list(specs), 0
    try:
        for position, spec in enumerate(specs):
            authorized[position] = await authorize_job(context, permissions, restored(spec))
        parts = (part for spec in authorized for part in spec.parts)
        await wait_until_connected({b for part in parts for b in context.backends.candidates(part)})
        positions = _needing_preflight(authorized)
        find_earlier = context.store.batch_record if batch else context.store.submitted_with
        if positions and key and await to_thread(find_earlier, permissions.user, key) is not None:
            return authorized  # a retry gets the first reply, even if its inputs are gone by now
        for position in positions:
            await preflight.check(context, authorized[position], submit_context, permissions.user)
    except InvalidInput as error:
        raise (of_job(position, error) if batch else error) from None
    return authorized


def digest_of(request: object) -> str:
    return hashlib.sha256(json.dumps(request, sort_keys=True).encode()).hexdigest()


def idempotency_for(key: str | None, request: object, source: SourceRequest) -> IdempotencyRecord:
    """A retry is recognised by its `request`, since the job made from it can change meanwhile."""
    return IdempotencyRecord(key or uuid.uuid4().hex, digest_of(request), source)


async def secret_names(context: Context, permissions: Permissions) -> set[str]:
    listed = await to_thread(context.backends.services.secrets.listed, permissions.user)
    return {secret.name for secret in listed}


def _needing_preflight(specs: Sequence[ResolvedJob]) -> list[int]:
    """A storage check takes a process, so jobs that differ only in name and command share one."""
    first: dict[str, int] = {}
    for position, spec in enumerate(specs):
        if any(part.needs_provisions for part in spec.parts):
            roles = {name: role.replace(command=None) for name, role in spec.roles.items()}
            first.setdefault(repr(spec.replace(name="", roles=roles)), position)
    return list(first.values())
