"""The routes for queues and the queue file, with a forecast of what an edit would change."""

from __future__ import annotations

import asyncio
import hashlib
import time
from asyncio import to_thread, wrap_future
from collections.abc import Container
from dataclasses import asdict, dataclass, field, replace
from datetime import datetime
from typing import Annotated, Any

from fastapi import APIRouter, Query
from pydantic import Field

from muster.api import views
from muster.api.auth import audit_middleware
from muster.api.auth.authorization import Admin, SignedIn, Viewer
from muster.api.auth.services import AuthDep
from muster.api.context import Context, ContextDep
from muster.api.requests import StrictRoute
from muster.api.routes.job_files import FileRequest
from muster.api.routes.server import get_history
from muster.control.forecast import subprocess_call
from muster.formats.parsed_file import OWN_FORMAT
from muster.formats.parsing.writing import to_yaml
from muster.model.auth.losses import AccessLoss, locks_out, losses
from muster.model.auth.permissions import Permissions
from muster.model.base import Text, Whole
from muster.model.errors import Conflict, Refused
from muster.model.queue.diff import differences
from muster.model.queue.spec import QueueConfig
from muster.model.simulation.history import History
from muster.model.simulation.workload import Workload
from muster.model.usage.ledger import DAY
from muster.model.views.scheduler import QueueStatus
from muster.model.views.usage import UserShare
from muster.store.jobs import recent

router = APIRouter(prefix="/queues", tags=["overview"], route_class=StrictRoute)

_MAX_JOBS = 20_000
_MAX_ROWS = 200
_TIME_LIMIT = 120.0
_replay_lock = asyncio.Lock()


@dataclass(frozen=True, slots=True)
class Applied:
    warnings: list[str]


@dataclass(frozen=True, slots=True)
class QueueFileText:
    text: str
    version: str


class Edit(FileRequest):
    version: Text | None = None
    """The version that was edited. The edit is refused if another has been applied since."""


class Proposal(FileRequest):
    days: Whole = Field(default=7, ge=1, le=90)
    """How many days of history to replay. At most the last 20,000 jobs are used."""


@dataclass(frozen=True, slots=True, kw_only=True)
class QueueForecast:
    changes: str
    warnings: list[str]
    access: list[AccessLoss]  # the first 200
    problem: str | None = None  # why no replay could be made
    jobs: int = 0  # that were replayed
    since: datetime | None = None
    queues: list[dict[str, Any]] = field(default_factory=list)  # those who lose most come first
    users: list[dict[str, Any]] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


@router.get("")
async def list_queues(context: ContextDep, permissions: SignedIn) -> list[QueueStatus]:
    """List the caller's queues and their ancestors, with their usage, parents first."""
    queues = await context.ask(lambda engine, now: engine.scheduler.queues(now))
    return [queue for queue in queues if permissions.sees_queue(queue.name)]


@router.get("/users")
async def list_user_shares(
    context: ContextDep,
    permissions: SignedIn,
    queue: Annotated[str, Query(description="Includes the queues below it. Default: all.")] = "",
    limit: Annotated[int, Query(ge=1, le=10_000)] = 100,
) -> list[UserShare]:
    """Each user's allocated and pending resources, largest first. Only visible jobs count."""
    shares = await context.ask(lambda e, _: e.scheduler.user_shares(queue, permissions.visibility))
    return shares[:limit]


@router.get("/config", response_model_exclude_defaults=True)
async def get_queue_file(context: ContextDep, _: Viewer) -> QueueConfig:
    """The current queue file."""
    return await to_thread(context.store.queue_file.current)


@router.put("/config")
async def apply_queue_file(
    config: QueueConfig, context: ContextDep, permissions: Admin, auth: AuthDep
) -> Applied:
    """Replace the queue tree, all or nothing. Running jobs keep running."""
    return await _apply(context, permissions, auth, config, None)


async def _apply(
    context: Context, permissions: Admin, auth: AuthDep, config: QueueConfig, text: str | None
) -> Applied:
    if owner := context.require_leader().queue_owner():
        raise Conflict(f"the queues are kept in {owner}; change them there")
    _refuse_lockout(permissions, config)
    before = await to_thread(context.store.queue_file.current)
    audit_middleware.annotate(detail=differences(before, config))
    warnings = await wrap_future(context.control.set_queues(config, text))
    auth.authenticator.clear_cache()
    return Applied(warnings)


@router.get("/file")
async def get_queue_file_text(context: ContextDep, _: Viewer) -> QueueFileText:
    """The current queue file as it was written, or else as YAML."""
    return await to_thread(_text, context)


@router.put("/file")
async def apply_queue_file_text(
    edit: Edit, context: ContextDep, permissions: Admin, auth: AuthDep
) -> Applied:
    """Like `PUT /v1/queues/config`, for the text of a file."""
    document = (parsed := await to_thread(edit.read)).only_queues()
    with document.locating():
        config = await to_thread(QueueConfig.parse, document.data)
        current = await to_thread(context.store.queue_file.current)
        if (
            edit.version not in (None, (await to_thread(_text, context)).version)
            and config != current
        ):
            changed = "the queue file has been changed since you opened it"
            raise Conflict(f"{changed}; copy your edits, and discard the draft")
        is_own = parsed.format == OWN_FORMAT and parsed.job is None
        return await _apply(context, permissions, auth, config, edit.text if is_own else None)


@router.post("/file/forecast")
@audit_middleware.read_only
async def forecast_queue_file(
    proposal: Proposal, context: ContextDep, permissions: Admin
) -> QueueForecast:
    """Replay recent jobs under the current queue file and under this one. Nothing is applied."""
    from muster.simulation.runner import start_engine  # or every server would start slower

    parsed = await to_thread(proposal.read)
    document = parsed.only_queues()
    with document.locating():
        config = await to_thread(QueueConfig.parse, document.data)
        _refuse_lockout(permissions, config)
        nodes = await context.ask(lambda engine, _: [*engine.nodes.values()])
        _, warnings = await to_thread(start_engine, Workload(nodes, config, [], []))
    warnings += map(str, parsed.warnings)
    async with _replay_lock:
        earliest = await to_thread(recent.start_of_last, context.store.transactions, _MAX_JOBS)
        since = max(time.time() - proposal.days * DAY, earliest)
        history = await get_history(context, permissions, since)
        users = await to_thread(recent.submitters, context.store.transactions, _MAX_JOBS)
        egress = context.backends.services.egress  # a private server has none, and no roles
        lost = await to_thread(losses, history.queues, config, users) if egress else []
        lost = [each for each in lost if egress and each.user != egress.operator][:_MAX_ROWS]
        changes = differences(history.queues, config)
        checked = QueueForecast(changes=changes, warnings=warnings, access=lost)
        return await _replay(history, config, checked) if history.jobs else checked


async def _replay(history: History, config: QueueConfig, checked: QueueForecast) -> QueueForecast:
    from muster.simulation.comparison import replay_under

    try:
        trial = await subprocess_call.run(
            await to_thread(subprocess_call.pack, replay_under, history, config), _TIME_LIMIT
        )
    except TimeoutError:
        fix = "choose fewer days, or run `muster simulate --history --queues FILE`"
        return replace(checked, problem=f"the replay took over {_TIME_LIMIT:.0f}s; {fix}")
    except ChildProcessError:
        return replace(checked, problem="the replay failed; the server's log has the error")
    barred = [each for each in checked.access if each.after in ("none", "viewer")]
    return replace(
        checked,
        jobs=len(history.jobs),
        since=views.timestamp(history.jobs[0].submitted_at),
        queues=_extremes(trial.comparison.queues, {each.queue for each in barred}),
        users=_extremes(trial.comparison.users, {each.user for each in barred}),
        notes=trial.notes,
    )


def _refuse_lockout(caller: Permissions, config: QueueConfig) -> None:
    if locks_out(caller, config):
        fix = "keep yourself in `admins`, or have another admin apply it"
        raise Refused.at(("access",), f"you would no longer be an admin; {fix}")


def _extremes(changes: list[Any], barred: Container[str | None]) -> list[dict[str, Any]]:
    """The replay knows nothing of roles, so those who lose one are marked here."""
    marked = (replace(each, verdict="loses") if each.name in barred else each for each in changes)
    changes = sorted(marked, key=lambda each: each.name not in barred)
    half = _MAX_ROWS // 2
    shown = changes if len(changes) <= _MAX_ROWS else changes[:half] + changes[-half:]
    return [*map(asdict, shown)]


def _name_first(level: dict[str, Any]) -> dict[str, Any]:
    below = {"queues": [*map(_name_first, level["queues"])]} if "queues" in level else {}
    order = sorted(level, key=lambda field: (field != "name", field == "queues"))
    return {field: level[field] for field in order} | below


def _text(context: Context) -> QueueFileText:
    file = context.store.queue_file
    text = file.text() or to_yaml(_name_first({"queues": []} | file.current().dump()))
    return QueueFileText(text, hashlib.sha256(text.encode()).hexdigest()[:16])
