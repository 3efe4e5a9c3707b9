"""Records every request that would change something, whatever becomes of it.

No body is ever recorded, so neither is a secret. A change's entry is stored before its reply is
sent. Those of submissions and of refusals, which may come by the thousand, follow within a second.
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

READS = ("GET", "HEAD", "OPTIONS")
_GATHER_FOR = 0.5
_TIMEOUT = 2.0  # the change has been made, so its reply does not wait for a database in trouble
_MAX_UNWRITTEN = 100_000
_FORGET_EVERY = 3600.0
_MAX_TEXT_LENGTH = 300

_entry: ContextVar[AuditRecord | None] = ContextVar("audit", default=None)
_harmless: set[Callable[..., Any]] = set()
logger = logging.getLogger(__name__)


def changes_nothing(route: F) -> F:
    """Marks a route that only reads, though it is no GET."""
    _harmless.add(route)
    return route


def about(target: str | None = None, detail: str | None = None) -> None:
    """Say what the present request acts on, where its path does not."""
    if entry := _entry.get():
        entry.target = (target or entry.target)[:_MAX_TEXT_LENGTH]
        entry.detail = (detail or entry.detail)[:_MAX_TEXT_LENGTH]


def address_of(scope: Scope) -> str:
    return str(scope["client"][0]) if scope.get("client") else ""


class Recorder:
    def __init__(self, trail: AuditLog, retention: float) -> None:
        self._trail = trail
        self._retention = retention
        self._unwritten: list[AuditRecord] = []
        self._writing = asyncio.Lock()
        self._later: asyncio.Task[None] | None = None
        self._forget_at = 0.0

    async def record(self, entry: AuditRecord, *, at_once: bool = True) -> None:
        if len(self._unwritten) < _MAX_UNWRITTEN:
            self._unwritten.append(entry)
        else:
            logger.error("the audit trail cannot take %s", entry)
        if self._later is None or self._later.done():
            self._later = asyncio.create_task(self._write_until_done())
        if at_once:
            with suppress(TimeoutError):
                await asyncio.wait_for(asyncio.shield(self.flush()), _TIMEOUT)

    async def flush(self) -> None:
        """What cannot be stored now is kept for the next try."""
        async with self._writing:
            entries, self._unwritten = self._unwritten, []
            try:
                if entries:
                    await asyncio.to_thread(self._trail.add, entries)
            except Unavailable:
                self._unwritten[:0] = entries

    async def close(self) -> None:
        await self.flush()
        for entry in self._unwritten:
            logger.error("the audit trail cannot take %s", entry)

    async def _write_until_done(self) -> None:
        while self._unwritten:
            await asyncio.sleep(_GATHER_FOR)
            await self.flush()
            if (now := time.time()) >= self._forget_at:
                with suppress(Unavailable):
                    more = await asyncio.to_thread(self._trail.forget, now - self._retention)
                    self._forget_at = now + (0 if more else min(_FORGET_EVERY, self._retention))


class Audited:
    """Goes inside the middleware that signs requests in."""

    def __init__(self, app: ASGIApp, auth: AuthServices) -> None:
        self._app = app
        self._recorder = auth.recorder

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope.get("method", "GET") in READS or "bearer" not in scope:
            await self._app(scope, receive, send)
            return
        entry = AuditRecord(time.time(), scope["user"].user, scope["bearer"].id, address_of(scope))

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
        if route is not None and route not in _harmless and status != 405:
            named = " ".join(map(str, scope["path_params"].values()))
            entry.action, entry.target = route.__name__, entry.target or named[:_MAX_TEXT_LENGTH]
            at_once = status < 400 and not entry.action.startswith("submit_")
            await self._recorder.record(entry, at_once=at_once)
