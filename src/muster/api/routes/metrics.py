"""The route that Prometheus scrapes, and the count of requests."""

from __future__ import annotations

import logging
import time
from asyncio import to_thread
from collections.abc import Iterator
from contextlib import suppress

from fastapi import APIRouter, Response
from prometheus_client import Metric, generate_latest
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from muster._version import __version__
from muster.api.auth.authorization import Viewer
from muster.api.auth.middleware import METRICS
from muster.api.context import Context, ContextDep, LeaderNeeded, LeaderServices
from muster.api.requests import StrictRoute
from muster.model.errors import Unavailable
from muster.monitoring import gauges, metrics
from muster.monitoring.gauges import gauge

router = APIRouter(tags=["overview"], route_class=StrictRoute)

_TIMEOUT = 4.0  # for each of two queries; Prometheus gives a scrape 10 s
_NO_ROUTE = "(none)"

logger = logging.getLogger("muster.requests")


class _Exposition(Response):
    media_type = "text/plain"


@router.get(METRICS, response_class=_Exposition)
async def get_metrics(context: ContextDep, _: Viewer) -> Response:
    """This replica's metrics, for Prometheus. Only the leader has those of queues and nodes."""
    text = await to_thread(generate_latest, _Scrape(context))
    return _Exposition(text, media_type="text/plain; version=0.0.4")


class _Scrape:
    def __init__(self, context: Context) -> None:
        self._context = context

    def collect(self) -> Iterator[Metric]:
        context, election = self._context, self._context.election_state()
        build = gauge("build_info", "Always 1.", "version")
        build.add_metric([__version__], 1)
        yield build
        yield gauge("leader", "Whether this replica schedules.", value=context.leads)
        if election:
            yield gauge("leader_term", "One higher for each new leader.", value=election.term)
            help_text = "Whether this replica reaches the database."
            yield gauge("database_reachable", help_text, value=election.problem is None)
        if context.leads:
            yield from _leader_metrics(context.require_leader())
        yield from metrics.REGISTRY.collect()


def _leader_metrics(leader: LeaderServices) -> Iterator[Metric]:
    control, stats = leader.control, None
    with suppress(TimeoutError, Unavailable):
        asked = control.ask(
            lambda engine, _: (engine.queues, dict(engine.maintenance.drain_states))
        )
        config, drains = asked.result(_TIMEOUT)
        stats = control.queue_stats.take(_TIMEOUT)
    help_text = "Whether the control loop answered this scrape."
    yield gauge("loop_responsive", help_text, value=stats is not None)
    if stats:
        waits = {queue: stats.taken_at - since for queue, since in stats.waiting_since.items()}
        yield from gauges.of_queues(stats.shares, config, waits)
        yield from gauges.of_nodes(stats.nodes, drains)
    yield from gauges.of_clusters(leader.backends.statuses())
    if log_archiver := control.log_archiver:
        help_text = "Logs of ended tasks that only this replica has."
        yield gauge("archive_backlog", help_text, value=log_archiver.backlog)
        help_text = "Whether the last write to the archive worked."
        yield gauge("archive_reachable", help_text, value=log_archiver.copier.outage is None)


class MetricsMiddleware:
    """Sits outside authentication and inside forwarding, so one replica counts each request."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        began, responded = time.perf_counter(), False

        async def counting(message: Message) -> None:
            nonlocal responded
            if message["type"] == "http.response.start":
                responded = True
                _count(scope, message["status"], time.perf_counter() - began)
            await send(message)

        try:
            await self._app(scope, receive, counting)
        except LeaderNeeded:
            raise
        except Exception:
            if not responded:
                _count(scope, 500, time.perf_counter() - began)
            raise


def _count(scope: Scope, status: int, seconds: float) -> None:
    route = getattr(scope.get("endpoint"), "__name__", _NO_ROUTE)
    metrics.REQUESTS.labels(route, status).inc()
    metrics.REPLY_TIME.labels(route).observe(seconds)
    if logger.isEnabledFor(logging.DEBUG):  # never the query, which may hold a ticket
        user = scope["user"].user if "user" in scope else None
        fields = {"route": route, "status": status, "seconds": round(seconds, 4), "user": user}
        logger.debug("%s %s: %d", scope["method"], scope["path"], status, extra=fields)
