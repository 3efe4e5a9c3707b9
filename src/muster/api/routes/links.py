"""The routes for a job's links."""

from __future__ import annotations

import time
from asyncio import to_thread
from typing import Annotated

from fastapi import APIRouter, Query

from muster.api import views
from muster.api.auth.authorization import OwnJob, ViewedJob
from muster.api.context import Context, ContextDep
from muster.api.requests import StrictRoute
from muster.control.proxy.routes import linked_task
from muster.model.errors import Conflict, NotFound, Unavailable, quoted, suggestion
from muster.model.proxy_routes import JobProxyStatus
from muster.model.state.job import Job
from muster.model.views.endpoints import LinkStatus, Ticket
from muster.proxy.signed_tokens import SIGN_IN_PATH, LinkTokenKind

router = APIRouter(prefix="/jobs/{job}/links", tags=["links"], route_class=StrictRoute)

_PROXY_TIMEOUT = 30.0


@router.get("")
async def list_links(job: ViewedJob, context: ContextDep) -> list[LinkStatus]:
    """List a job's web endpoints. A browser needs a ticket before it can open one."""
    found = (await to_thread(context.store.detail, job.id)).job
    return [_status(context, found, name) for name in found.spec.links]


@router.post("/{link}/tickets", status_code=201)
async def open_link(
    found: OwnJob,
    link: str,
    context: ContextDep,
    wait: Annotated[
        float, Query(ge=0, le=300, description="Seconds to wait for the task to answer.")
    ] = 0,
) -> Ticket:
    """An address that signs one browser in to one link. It works once, within five minutes."""
    began = time.monotonic()
    if link not in found.spec.links:
        hint = suggestion(link, found.spec.links)
        raise NotFound(f"{found.spec.name} ({found.id}) has no link {quoted(link)}; {hint}")
    with context.subscriptions.subscribe(found.id) as subscription:
        while True:
            found = (await to_thread(context.store.detail, found.id)).job
            if found.state.finished:
                raise Conflict(f"{found.spec.name} ({found.id}) {found.state}: {found.reason}")
            status = _status(context, found, link)
            timeout = wait if status.url else max(wait, _PROXY_TIMEOUT)
            left = began + timeout - time.monotonic()
            proxy_status = context.proxy.status
            refused = found.id in proxy_status.jobs and not status.url
            if status.ready or refused or left <= 0 or context.subscriptions.closed:
                break
            await subscription.wait(left)
    if status.url is None:
        problem = proxy_status.links.problem or f"it did not start; see {context.proxy.files.log}"
        raise Unavailable(f"the proxy is not there: {problem}")
    tokens, now = context.proxy.tokens, time.time()
    ticket = tokens.issue(LinkTokenKind.TICKET, tokens.label(found.id, link), now)
    return Ticket(
        job=found.id,
        link=link,
        url=f"{_origin(context, found, link)}{SIGN_IN_PATH}?ticket={ticket}",
        expires_at=views.timestamp(now + LinkTokenKind.TICKET.value),
        ready=status.ready,
    )


def _status(context: Context, job: Job, name: str) -> LinkStatus:
    link, proxy_status = job.spec.links[name], context.proxy.status
    task = linked_task(job, link)
    routed = (
        job.id in proxy_status.jobs and not proxy_status.links.problem and not job.state.finished
    )
    answering = proxy_status.jobs.get(job.id, JobProxyStatus()).links
    return LinkStatus(
        name=name,
        task=task.task if task else f"{link.role_in(job.spec.roles)}-{link.index}",
        port=link.port,
        url=_origin(context, job, name) + link.path if routed else None,
        ready=routed and task is not None and answering.get(name) == task.name,
    )


def _origin(context: Context, job: Job, link: str) -> str:
    proxy = context.proxy
    port = proxy.settings.shared_port or proxy.status.links.port
    pattern = proxy.settings.url or f"http://*.localhost:{port}"
    return pattern.replace("*", proxy.tokens.label(job.id, link))
