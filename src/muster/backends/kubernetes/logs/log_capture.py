"""Copies the logs of pods to the server, so that they outlive the pods."""

from __future__ import annotations

import asyncio
import logging
import resource
from contextlib import closing, suppress
from dataclasses import dataclass
from http import HTTPStatus
from itertools import islice
from pathlib import Path

from muster.backends.kubernetes.api.client import Client, backoff, check_fence
from muster.backends.kubernetes.api.errors import ApiError, NotSent
from muster.backends.kubernetes.logs.log_cursor import LogCursor
from muster.backends.protocol import LogArchive

# Each followed log holds a connection. The others are fetched in turn, before nodes rotate them.
_POLLED_AT_ONCE, _POLL_EVERY = 16, 1.0
_FOLLOWED_BY_DEFAULT = 256
_MAX_FOLLOWED = 768
_FETCHES_AT_ONCE = 32
_OPEN_FILES = 65_536
_FETCH_TRIES = 4
_SILENCE = 10.0
_FOLLOW_SILENCE = 600.0  # then it connects again, in case the connection died unheard
_TIMEOUT = 3.0
_ARCHIVE_TIMEOUT = 5.0

logger = logging.getLogger(__name__)


def allow_open_files() -> None:
    """Each followed log takes a socket and a file, and the usual limit is 1,024 in all."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = _OPEN_FILES if hard == resource.RLIM_INFINITY else min(_OPEN_FILES, hard)
    if soft != resource.RLIM_INFINITY and soft < wanted:
        with suppress(ValueError, OSError):  # macOS has a lower cap than it states
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))


@dataclass(slots=True, eq=False)
class Log:
    pod_path: str
    container: str
    directory: Path
    following: asyncio.Task[object] | None = None
    streaming: bool = False
    closed: bool = False
    is_whole: bool = False  # its container has ended, and the end of its output was read
    was_read: bool = False  # by a stream of this server's, which has not broken since
    connected: asyncio.Event | None = None


class LogCapture:
    def __init__(self, client: Client, limit: int, keeper: LogArchive | None) -> None:
        self._client = client
        self._limit = limit
        self._keeper = keeper
        self._followed: set[Log] = set()
        self._unfollowed: dict[Log, None] = {}  # oldest first
        self._polling: asyncio.Task[None] | None = None
        self._fetches = asyncio.Semaphore(_FETCHES_AT_ONCE)

    def add(self, log: Log) -> None:
        self._unfollowed[log] = None
        self._fill()
        if self._unfollowed and (self._polling is None or self._polling.done()):
            self._polling = asyncio.create_task(self._poll())

    def want(self, log: Log) -> None:
        """Follow it now: someone reads it, or its container is about to be removed."""
        if log in self._unfollowed and len(self._followed) < _MAX_FOLLOWED:
            self._follow(log)

    async def catch_up(self, log: Log) -> None:
        """Fetch what a log that is not followed has so far, and follow it from there."""
        await self._fetch_unfollowed(log)
        self.want(log)

    async def _fetch_unfollowed(self, log: Log) -> None:
        if log not in self._unfollowed:
            return
        del self._unfollowed[log]
        log.following = asyncio.create_task(self._fetch(log, tries=1))
        await asyncio.wait([log.following])
        if not log.closed:
            log.following, self._unfollowed[log] = None, None

    async def _poll(self) -> None:
        while self._unfollowed:
            await asyncio.sleep(_POLL_EVERY)
            due = [*islice(self._unfollowed, _POLLED_AT_ONCE)]
            await asyncio.gather(*map(self._fetch_unfollowed, due))
            self._fill()

    async def until_connected(self, log: Log) -> None:
        self.want(log)
        if log.connected is not None:
            with suppress(TimeoutError):
                await asyncio.wait_for(log.connected.wait(), _TIMEOUT)

    async def finish(self, log: Log, *, reachable: bool) -> None:
        """Take the rest of a log whose container has ended, as far as its node still has it.

        Raises ApiError if the API server is in the way, so that the pod stays for another try.
        """
        log.closed, was_followed = True, log.was_read and reachable
        if (following := log.following) is not None:
            if reachable and log.streaming:
                # The stream outlives the container's log file, which a new request would not.
                self._followed.discard(log)
                await asyncio.wait([following], timeout=_TIMEOUT)
            following.cancel()
            await asyncio.wait([following])
        self.drop(log)
        # A stream that was cut looks like one that ended.
        if reachable and (error := await self._fetch(log, _FETCH_TRIES)):
            if isinstance(error, NotSent) or error.code == HTTPStatus.TOO_MANY_REQUESTS:
                raise error
            await self._client.probe(_SILENCE)
        if not (log.is_whole or was_followed):
            why = "its node no longer had it" if reachable else "its node was lost"
            self.mark_gap(log.directory, why)
        if self._keeper:  # before the end is reported, after which the pod or this server may go
            sealed = asyncio.wrap_future(self._keeper.seal(log.directory))
            with suppress(TimeoutError):
                await asyncio.wait_for(sealed, _ARCHIVE_TIMEOUT)

    def mark_gap(self, directory: Path, why: str) -> None:
        check_fence(self._client.fence)  # or a later leader may have read it all, and removed it
        if self._keeper:
            self._keeper.watch(directory)
        with suppress(OSError), closing(LogCursor(directory, self._limit)) as cursor:
            cursor.mark_gap(why)

    def drop(self, log: Log) -> None:
        log.closed = True
        self._unfollowed.pop(log, None)
        self._followed.discard(log)
        if log.following:
            log.following.cancel()
        self._fill()

    def _fill(self) -> None:
        while self._unfollowed and len(self._followed) < _FOLLOWED_BY_DEFAULT:
            self._follow(next(iter(self._unfollowed)))

    def _follow(self, log: Log) -> None:
        del self._unfollowed[log]
        self._followed.add(log)
        log.connected = asyncio.Event()
        log.following = asyncio.create_task(self._keep_following(log))

    async def _fetch(self, log: Log, tries: int) -> ApiError | None:
        """Returns the last error, if another try might yet succeed."""
        last = None
        for failures in range(tries):
            await asyncio.sleep(backoff(failures) if failures else 0)
            try:
                async with self._fetches:
                    await self._copy(log, follow=False)
                return None
            except (ApiError, OSError) as error:
                logger.debug("cannot fetch the log of %s: %s", log.pod_path, error)
                if not (isinstance(error, ApiError) and error.transient):
                    return None
                last = error
        return last

    async def _keep_following(self, log: Log) -> None:
        failures = 0
        while True:
            log.streaming = True
            try:
                await self._copy(log, follow=True)
                failures = 0
            except (ApiError, OSError):
                failures += 1
            log.streaming = False
            if log not in self._followed:
                return
            await asyncio.sleep(backoff(failures + 3))

    async def _copy(self, log: Log, *, follow: bool) -> None:
        if self._keeper:
            self._keeper.watch(log.directory)
        with closing(LogCursor(log.directory, self._limit)) as cursor:
            query = {"container": log.container, "timestamps": "true"}
            query |= {"follow": "true"} if follow else {}
            query |= {"sinceTime": cursor.since} if cursor.since else {}
            silence = _FOLLOW_SILENCE if follow else _SILENCE
            async with self._client.stream(f"{log.pod_path}/log", query, silence) as chunks:
                if log.connected is not None:
                    log.connected.set()
                was_read, log.was_read = log.was_read, log.was_read or follow
                try:
                    async for chunk in chunks:
                        cursor.take(chunk)
                except ApiError:
                    log.was_read = False
                    raise
                finally:
                    log.was_read &= was_read or not cursor.has_remark
            if log.closed and not follow:
                cursor.finish()
                log.is_whole = not cursor.has_remark
