"""The route that takes many jobs at once."""

from __future__ import annotations

import hashlib
from asyncio import to_thread, wrap_future
from collections.abc import Sequence

from fastapi import APIRouter

from muster.api.auth.authorization import AnySubmitter, admissible
from muster.api.context import ContextDep
from muster.api.jobs import preflight
from muster.api.jobs.submit import IdempotencyKey
from muster.api.requests import BatchRequest, StrictRoute
from muster.api.routes import clusters
from muster.control import Submissions
from muster.frameworks import resolve_job
from muster.model.errors import InvalidInput, Refused, quoted
from muster.model.job.batch import Accepted, of_job
from muster.model.job.resolved import ResolvedJob
from muster.model.job.spec import JobSpec
from muster.store import IdempotencyRecord
from muster.store.db.row_codec import json_text

router = APIRouter(prefix="/jobs", tags=["jobs"], route_class=StrictRoute)


@router.post("/batch", status_code=201)
async def submit_jobs(
    request: BatchRequest,
    context: ContextDep,
    permissions: AnySubmitter,
    idempotency_key: IdempotencyKey = None,
) -> Accepted:
    """Store and queue all of these jobs, or none. The reply has their ids, in order.

    The same jobs sent again with the same `Idempotency-Key` get the same ids, and others get 409.
    """
    control, caller, key = context.control, permissions.person, idempotency_key
    specs, digest = await to_thread(_read, request.jobs)
    position = 0
    try:
        for position, spec in enumerate(specs):
            specs[position] = await admissible(context, permissions, spec)
        await clusters.until_connected_for(context, *specs)
        earlier = await to_thread(context.store.batch_record, caller.user, key) if key else None
        if earlier is None:
            for position in _first_of_each_need(specs):
                await preflight.check(context, specs[position], request.shell, caller)
    except InvalidInput as error:
        raise of_job(position, error) from None
    submissions = Submissions(
        specs, caller, request.shell, IdempotencyRecord(key, digest) if key else None
    )
    return Accepted(ids=tuple(await wrap_future(control.submit_many(submissions))))


def _read(written: Sequence[object]) -> tuple[list[ResolvedJob], str]:
    specs: list[ResolvedJob] = []
    names: set[str] = set()
    try:
        for data in written:
            spec = resolve_job(JobSpec.parse(data))
            if spec.schedule:
                raise Refused.at(("schedule",), "a batch cannot have a schedule; submit it alone")
            for path, _, name in spec.dependencies():
                if name in names:  # it would be taken for an older job of that name
                    fix = "submit that first, or make them a workflow"
                    raise Refused.at(path, f"{quoted(name)} is in the same batch; {fix}")
            specs.append(spec)
            names.add(spec.name)
    except InvalidInput as error:
        raise of_job(len(specs), error) from None
    return specs, hashlib.sha256((json_text(written) or "").encode()).hexdigest()


def _first_of_each_need(specs: Sequence[ResolvedJob]) -> list[int]:
    """Asking storage takes a process, so jobs that differ only in what they run are asked once."""
    needs: dict[str, int] = {}
    for position, spec in enumerate(specs):
        if any(part.needs_provisions for part in spec.parts):
            roles = {name: role.replace(command=None) for name, role in spec.roles.items()}
            need = repr(spec.replace(name="", roles=roles))
            needs.setdefault(need, position)
    return list(needs.values())
