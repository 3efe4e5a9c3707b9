"""The routes of the GA4GH Task Execution Service. `muster.protocols.tes` translates."""

from __future__ import annotations

from asyncio import to_thread
from itertools import zip_longest
from typing import Annotated, Any

from fastapi import APIRouter, Query, Request

from muster._version import __version__
from muster.api.auth.authorization import AnySubmitter, ManagedJob, SignedIn, ViewedJob
from muster.api.context import Context, ContextDep
from muster.api.jobs import status, submit
from muster.api.requests import StrictRoute
from muster.model.errors import InvalidInput, NotFound
from muster.model.state.job import Attempt, Job
from muster.model.units import MIB
from muster.protocols.tes import translation, views
from muster.protocols.tes.task import TesTask, has_tags
from muster.protocols.tes.views import TesState, TesView
from muster.store.jobs.source_requests import ListedRequest, SourceRequestFilter
from muster.store.records import SourceRequest

router = APIRouter(prefix="/ga4gh/tes/v1", tags=["tes"], route_class=StrictRoute)

_PROTOCOL = "tes"
_LOG_TAIL = 4 * MIB
_PAGE_SIZE = 256
_MAX_EXAMINED = 20_000  # for one page, which may then be short


@router.get("/service-info")
async def get_tes_service_info(request: Request, _: SignedIn) -> dict[str, Any]:
    return {
        "id": "muster",
        "name": "Muster",
        "type": {"group": "org.ga4gh", "artifact": "tes", "version": "1.1.0"},
        "description": "Runs each task as a Muster job.",
        "organization": {"name": "Muster", "url": str(request.base_url)},
        "version": __version__,
        "storage": ["file://", "s3://"],
        "tesResources_backend_parameters": translation.PARAMETERS,
    }


@router.post("/tasks")
async def submit_tes_task(
    task: TesTask,
    context: ContextDep,
    permissions: AnySubmitter,
    idempotency_key: submit.IdempotencyKey = None,
) -> dict[str, str]:
    """Queue a task. The task's id is its job's id."""
    runs_images = context.backends.runs_images
    secrets = await submit.secret_names(context, permissions)
    try:
        translated = await to_thread(
            translation.translate, task, runs_images=runs_images, secrets=secrets
        )
        sent = translated.task.model_dump(mode="json", exclude_unset=True)
        content = {"task": sent, "warnings": translated.warnings}
        source_request = SourceRequest(_PROTOCOL, task.name or "", content)
        idempotency = submit.idempotency_for(idempotency_key, sent, source_request)
        submitted = await submit.submit(context, permissions, translated.job, None, idempotency)
    except InvalidInput as error:
        raise translation.at_task_fields(error) from None
    return {"id": submitted.id}


@router.get("/tasks")
async def list_tes_tasks(
    context: ContextDep,
    permissions: SignedIn,
    name_prefix: str = "",
    state: TesState | None = None,
    tag_key: Annotated[list[str] | None, Query()] = None,
    tag_value: Annotated[list[str] | None, Query()] = None,
    page_size: Annotated[int, Query(ge=0, le=2048)] = 0,
    page_token: Annotated[str, Query(pattern=r"^[0-9]{0,18}$")] = "",
    view: TesView = TesView.MINIMAL,
) -> dict[str, Any]:
    """List tasks, newest first. A page may be short; only the last lacks a `next_page_token`."""
    if len(tag_value or ()) > len(tag_key or ()):
        raise InvalidInput.at(("tag_value",), "give a `tag_key` for each")
    tags = dict(zip_longest(tag_key or (), tag_value or (), fillvalue=""))
    wanted = SourceRequestFilter(
        _PROTOCOL, permissions.visibility, views.job_states(state), name_prefix
    )
    before, size = int(page_token) if page_token else None, page_size or _PAGE_SIZE

    def matches(each: ListedRequest) -> bool:
        in_state = state in (None, views.state_of(each.job)) and permissions.sees(each.job)
        return in_state and has_tags(each.source_request.content["task"].get("tags", {}), tags)

    found: list[ListedRequest] = []
    for _ in range(_MAX_EXAMINED // _PAGE_SIZE):
        page = await to_thread(context.store.source_requests.page, wanted, before, _PAGE_SIZE)
        found += filter(matches, page)
        before = page[-1].serial if page else None
        if len(found) > size:
            before = found[size - 1].serial
        if len(found) > size or not page:
            break
    tasks = [
        await _task_view(context, each.job, each.source_request, view) for each in found[:size]
    ]
    return {"tasks": tasks} | ({} if before is None else {"next_page_token": str(before)})


@router.get("/tasks/{job}")
async def get_tes_task(
    job: ViewedJob, context: ContextDep, view: TesView = TesView.MINIMAL
) -> dict[str, Any]:
    return await _task_view(context, job, await _source_request(context, job), view)


@router.post("/tasks/{job}:cancel")
async def cancel_tes_task(
    job: ManagedJob, context: ContextDep, permissions: SignedIn
) -> dict[str, str]:
    await _source_request(context, job)
    await context.cancel(job.id, permissions.user)
    return {}


async def _source_request(context: Context, job: Job) -> SourceRequest:
    if source_request := await to_thread(context.store.source_requests.of, job.id, _PROTOCOL):
        return source_request
    raise NotFound(f"{job.id} is a job that did not come through TES; see `muster status`")


async def _task_view(
    context: Context, job: Job, source_request: SourceRequest, view: TesView
) -> dict[str, Any]:
    if view is TesView.MINIMAL:
        return views.minimal(job)
    remarks = list(source_request.content["warnings"])
    if view is TesView.FULL:
        [summary] = await status.summaries(context, [job])
        remarks += filter(None, [summary.reason])
    runs = await to_thread(_runs, context, job)
    return await to_thread(views.detailed, job, source_request.content["task"], runs, remarks, view)


def _runs(context: Context, job: Job) -> list[views.Run]:
    """One for each attempt. The stages of a task with several images make one together."""
    store = context.store

    def with_log(attempt: Attempt) -> tuple[Attempt, str]:
        return attempt, status.log_tail(context, attempt, _LOG_TAIL).decode(errors="replace")

    if not job.progress:
        return [[with_log(attempt)] for attempt in store.detail(job.id).attempts]
    stages = (store.detail(member).attempts for _, member in store.members_since(job.id, 0))
    run = [with_log(attempts[-1]) for attempts in stages if attempts]
    return [run] if run else []
