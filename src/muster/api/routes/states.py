"""The route that tells the states of many jobs at once."""

from __future__ import annotations

from asyncio import to_thread

from fastapi import APIRouter
from pydantic import Field

from muster.api.auth import audit_middleware
from muster.api.auth.authorization import SignedIn
from muster.api.context import ContextDep
from muster.api.requests import StrictRoute
from muster.model.base import Spec, Text
from muster.model.job.batch import MAX_BATCH_SIZE
from muster.model.state.job import JobState

router = APIRouter(prefix="/jobs", tags=["jobs"], route_class=StrictRoute)


class StatesRequest(Spec):
    ids: tuple[Text, ...] = Field(max_length=MAX_BATCH_SIZE)


@router.post("/states")
@audit_middleware.read_only
async def get_job_states(
    request: StatesRequest, context: ContextDep, permissions: SignedIn
) -> dict[str, JobState]:
    """The state of each of these jobs, by id. Those that do not exist are left out."""
    return await to_thread(context.store.states, request.ids, permissions.scope)
