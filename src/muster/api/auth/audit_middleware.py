"""Writes every request that would change something to the audit log, whatever its outcome.

No body is ever recorded, so neither is a secret. A change's entry is stored before its response is
sent. Submissions and refusals may come by the thousand, so theirs are batched within a second.
"""

from __future__ import annotations

import asyncio
import logging
import time
from collections.abc import Callable
from contextlib import suppress
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, TypeVar

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from muster.model.errors import Unavailable
from muster.store.auth.audit import AuditLog, AuditRecord

if TYPE_CHECKING:
    from muster.api.auth.services import AuthServices

F = TypeVar("F", bound=Callable[..., Any])

_READ_METHODS = ("GET", "HEAD", "OPTIONS")
_FLUSH_INTERVAL = 0.5
_FLUSH_TIMEOUT = 2.0  # the change has been made, so its response does not wait for a slow database
_MAX_UNWRITTEN = 100_000
_PRUNE_INTERVAL = 3600.0
_MAX_TEXT_LENGTH = 300

_entry: ContextVar[AuditRecord | None] = ContextVar("audit", default=None)
_read_only_routes: set[Callable[..., Any]] = set()
logger = logging.getLogger(__name__)


def read_only(route: F) -> F:
    """Marks a route that only reads, though it is not a GET."""
    _read_only_routes.add(route)
    return route


def annotate(target: str | None = None, detail: str | None = None) -> None:
    """Names what the current request acts on, if its path does not."""
    if entry := _entry.get():
        entry.target = (target or entry.target)[:_MAX_TEXT_LENGTH]
        entry.detail = (detail or entry.detail)[:_MAX_TEXT_LENGTH]


def client_address(scope: Scope) -> str:
    return str(scope["client"][0]) if scope.get("client") else ""


class AuditRecorder:
    def __init__(self, log: AuditLog, retention: float) -> None:
        self._log = log
        self._retention = retention
        self._unwritten: list[AuditRecord] = []
        self._writing = asyncio.Lock()
        self._flusher: asyncio.Task[None] | None = None
        self._prune_at = 0.0

    async def record(self, entry: AuditRecord, *, wait: bool = True) -> None:
        if len(self._unwritten) < _MAX_UNWRITTEN:
            self._unwritten.append(entry)
        else:
            logger.error("cannot write to the audit log: %s", entry)
        if self._flusher is None or self._flusher.done():
            self._flusher = asyncio.create_task(self._flush_until_empty())
        if wait:
            with suppress(TimeoutError):
                await asyncio.wait_for(asyncio.shield(self.flush()), _FLUSH_TIMEOUT)

    async def flush(self) -> None:
        """What cannot be stored now is kept for the next try."""
        async with self._writing:
            entries, self._unwritten = self._unwritten, []
            try:
                if entries:
                    await asyncio.to_thread(self._log.add, entries)
            except Unavailable:
                self._unwritten[:0] = entries

    async def close(self) -> None:
        await self.flush()
        for entry in self._unwritten:
            logger.error("cannot write to the audit log: %s", entry)

    async def _flush_until_empty(self) -> None:
        while self._unwritten:
            await asyncio.sleep(_FLUSH_INTERVAL)
            await self.flush()
            if (now := time.time()) >= self._prune_at:
                with suppress(Unavailable):
                    more = await asyncio.to_thread(self._log.delete_before, now - self._retention)
                    self._prune_at = now + (0 if more else min(_PRUNE_INTERVAL, self._retention))


class AuditMiddleware:
    """Must be inside the authentication middleware."""

    def __init__(self, app: ASGIApp, auth: AuthServices) -> None:
        self._app = app
        self._recorder = auth.recorder

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope.get("method", "GET") in _READ_METHODS or "principal" not in scope:
            await self._app(scope, receive, send)
            return
        user, token = scope["user"].user, scope["principal"].id
        entry = AuditRecord(time.time(), user, token, client_address(scope))

        async def record_and_send(message: Message) -> None:
            if message["type"] == "http.response.start":
                await self._record(entry, scope, message["status"])
            await send(message)

        previous = _entry.set(entry)
        try:
            await self._app(scope, receive, record_and_send)
        finally:
            _entry.reset(previous)
            if not entry.status:
                await self._record(entry, scope, 500)

    async def _record(self, entry: AuditRecord, scope: Scope, status: int) -> None:
        entry.status, route = status, scope.get("endpoint")
        if route is not None and route not in _read_only_routes and status != 405:
            named = " ".join(map(str, scope["path_params"].values()))
            entry.action, entry.target = route.__name__, entry.target or named[:_MAX_TEXT_LENGTH]
            wait = status < 400 and not entry.action.startswith("submit_")
            await self._recorder.record(entry, wait=wait)
