"""A copy of one kind of object, kept up to date by listing and watching."""

from __future__ import annotations

import asyncio
import logging
import math
import random
import time
from collections.abc import Callable, Mapping
from http import HTTPStatus
from typing import Any, Generic, TypeVar

import msgspec

from muster.backends.kubernetes.api.client import Client, backoff
from muster.backends.kubernetes.api.errors import ApiError, error_from
from muster.backends.kubernetes.api.objects import Object

T = TypeVar("T", bound=Object)
R = TypeVar("R")

PAGE = 500
_WATCH_SECONDS = (240, 480)
_SILENCE = 150.0  # a healthy watch gets a bookmark every minute
_RETRY_OPTIONAL_EVERY = 30.0
_BRIEF_WATCH = 1.0
_ROUTINE_FAILURES = 3  # a busy server drops watches, and one of several may be restarting

logger = logging.getLogger(__name__)


class _ListMeta(msgspec.Struct, rename={"version": "resourceVersion", "more": "continue"}):
    version: str = ""
    more: str = ""


class _Page(msgspec.Struct):
    metadata: _ListMeta
    items: list[msgspec.Raw] | None = None


class _Event(msgspec.Struct):
    type: str
    object: msgspec.Raw


_decode_page = msgspec.json.Decoder(_Page).decode
_decode_event = msgspec.json.Decoder(_Event).decode
_decode_any = msgspec.json.Decoder(Object).decode


class Informer(Generic[T]):
    """`on_change(old, new)` is called for every change, even one that a gap in a watch hid.

    An object that took the name of a deleted one is reported as a deletion and then an addition.
    """

    def __init__(
        self,
        client: Client,
        path: str,
        kind: type[T],
        on_change: Callable[[T | None, T | None], None] = lambda old, new: None,
        *,
        query: Mapping[str, str] | None = None,
        optional: bool = False,
        decode: Callable[[msgspec.Raw], T] | None = None,
    ) -> None:
        """An `optional` kind counts as empty while it is not installed or may not be read."""
        self.objects: dict[str, T] = {}  # by key
        self.listed = False  # at least once
        self.watching = False  # and so up to date, but for a moment after a dropped connection
        self.is_absent = False  # its kind is not installed
        self.problem: str | None = None  # why it is not watching
        self.on_state: Callable[[], None] = lambda: None  # called when one of those three changes
        self._client = client
        self._path = path
        self._decode = decode or msgspec.json.Decoder(kind).decode
        self._on_change = on_change
        self._query = dict(query or {})
        self._optional = optional
        self._version = ""
        self._healthy_at = math.inf  # from when the current watch counts as a success

    async def run(self) -> None:
        """May be cancelled and run again."""
        try:
            await self._keep_up()
        finally:
            # A watch would not say when it has caught up with all that is missed from now on.
            self._version, self.watching = "", False

    async def _keep_up(self) -> None:
        failures = 0
        while True:
            failure = None
            self._healthy_at = math.inf
            try:
                if not self._version:
                    await self._list()
                await self._watch()
            except ApiError as error:
                failure = error
            failures = 0 if time.monotonic() >= self._healthy_at else failures + 1
            if failure:
                await asyncio.sleep(self._recover(failure, failures))
            elif failures:  # a watch that keeps ending at once must not become a busy loop
                await asyncio.sleep(backoff(failures))

    def _recover(self, error: ApiError, failures: int) -> float:
        if error.code == HTTPStatus.GONE or "Too large resource version" in str(error):
            self._version = ""  # the second kind follows a restore of etcd from a backup
            return backoff(failures)
        if self._optional and error.code in (HTTPStatus.NOT_FOUND, HTTPStatus.FORBIDDEN):
            self._version = ""
            self.is_absent = error.code == HTTPStatus.NOT_FOUND
            self._keep_only(set())
            self._set_state(False, None)
            return _RETRY_OPTIONAL_EVERY
        if failures > _ROUTINE_FAILURES or not error.transient:
            self._version = ""
            self._set_state(False, str(error))
        return max(error.retry_after, backoff(failures))

    async def _list(self) -> None:
        seen: set[str] = set()
        query: dict[str, Any] = self._query | {"limit": PAGE}
        while True:
            page = _read(_decode_page, await self._client.call("GET", self._path, query=query))
            for raw in page.items or ():
                if item := self._item(raw):
                    seen.add(item.key)
                    self._put(item)
            if not page.metadata.more:
                break
            query["continue"] = page.metadata.more
        self._version, self.is_absent = page.metadata.version, False
        self._keep_only(seen)

    def _keep_only(self, keys: set[str]) -> None:
        for key in self.objects.keys() - keys:
            self._notify(self.objects.pop(key), None)
        self.listed = True

    async def _watch(self) -> None:
        query: dict[str, Any] = self._query | {
            "watch": "true",
            "allowWatchBookmarks": "true",
            "resourceVersion": self._version,
            "timeoutSeconds": random.randint(*_WATCH_SECONDS),
        }
        async with self._client.stream(self._path, query, _SILENCE) as chunks:
            self._set_state(True, None)
            self._healthy_at = time.monotonic() + _BRIEF_WATCH
            unread = b""
            async for chunk in chunks:
                *lines, unread = (unread + chunk).split(b"\n")
                for line in filter(None, lines):
                    self._apply(_read(_decode_event, line))

    def _apply(self, event: _Event) -> None:
        if event.type == "ERROR":
            raise error_from(bytes(event.object))
        self._healthy_at = 0
        item = None if event.type == "BOOKMARK" else self._item(event.object)
        self._version = (item or _read(_decode_any, event.object)).metadata.resource_version
        if item is None:
            return
        self._put(item)  # a deletion carries the object's last state
        if event.type == "DELETED":
            self._notify(self.objects.pop(item.key), None)

    def _item(self, raw: msgspec.Raw) -> T | None:
        try:
            return self._decode(raw)
        except msgspec.DecodeError as error:  # one odd object must not blind us to the rest
            logger.warning("ignoring %s in %s: %s", _read(_decode_any, raw).key, self._path, error)
            return None

    def _put(self, new: T) -> None:
        old = self.objects.get(new.key)
        if old is not None and old.metadata.uid != new.metadata.uid:
            self._notify(self.objects.pop(new.key), None)
            old = None
        if old is None or old.metadata.resource_version != new.metadata.resource_version:
            self.objects[new.key] = new
            self._notify(old, new)

    def _notify(self, old: T | None, new: T | None) -> None:
        try:
            self._on_change(old, new)
        except Exception:  # a fault over one object must not end the watch of all
            logger.exception("cannot take a change of %s", (new or old or Object()).key)

    def _set_state(self, watching: bool, problem: str | None) -> None:
        self.watching, self.problem = watching, problem
        self.on_state()


def _read(decode: Callable[[Any], R], data: bytes | msgspec.Raw) -> R:
    try:
        return decode(data)
    except msgspec.DecodeError as error:
        raise ApiError(f"the reply is not from a Kubernetes API server: {error}") from None
