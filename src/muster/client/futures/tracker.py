"""One thread that submits an executor's calls in batches, and completes their futures."""

from __future__ import annotations

import logging
import threading
import time
import uuid
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from muster.client import batches
from muster.client.client import Client
from muster.client.futures.future import JobFuture, JobLost
from muster.client.futures.serialization import CallSerializer, SerializedCall
from muster.model.errors import NotFound, Throttled, Unavailable
from muster.model.job.batch import MAX_BATCH_SIZE
from muster.model.state.job import JobState

T = TypeVar("T")

_MIN_POLL_INTERVAL, _MAX_POLL_INTERVAL = 0.02, 1.0
_LOG_TAIL_LINES = 1000  # what a call's threads and exit handlers print follows its result

logger = logging.getLogger(__name__)


@dataclass(slots=True, eq=False)
class Call:
    future: JobFuture[Any]
    packed: SerializedCall
    claimed: bool = False  # its future has been told to run, or has been found cancelled
    stopped: bool = False

    @property
    def unwanted(self) -> bool:
        return self.future.killed or self.future.cancelled()

    def claim(self) -> bool:
        """True if it still needs a result. `wait` sees a cancellation only after this."""
        if not self.claimed:
            self.claimed = True
            self.future.set_running_or_notify_cancel()
        return not self.future.done()


class Tracker:
    """The thread lives while there are calls, so a program's exit waits for them."""

    def __init__(
        self, client: Client, serializer: CallSerializer, directory: Path, limit: float
    ) -> None:
        self.wakeup = threading.Event()
        self._client = client
        self._serializer = serializer
        self._directory = directory
        self._limit = limit
        self._lock = threading.Lock()
        self._calls: set[Call] = set()
        self._unsent: deque[Call] = deque()
        self._sent: dict[str, Call] = {}  # the thread's own
        self._idle = threading.Event()
        self._idle.set()

    def add(self, call: Call) -> None:
        with self._lock:
            self._calls.add(call)
            self._unsent.append(call)
            if self._idle.is_set():
                self._idle.clear()
                threading.Thread(target=self._run, name="muster-executor", daemon=False).start()
        self.wakeup.set()

    def futures(self) -> list[JobFuture[Any]]:
        with self._lock:
            return [call.future for call in self._calls]

    def join(self) -> None:
        self._idle.wait()

    def _run(self) -> None:
        pause = _MIN_POLL_INTERVAL
        while self._has_work():
            self.wakeup.clear()
            try:
                self._stop_unwanted()
                progressed = self._send() | self._poll()
            except Exception as error:  # as when the token is revoked; no future may hang
                for call in [*self._sent.values()]:
                    self._fail(call, JobLost(f"lost track of job {call.future.job}: {error}"))
                continue
            pause = _MIN_POLL_INTERVAL if progressed else min(pause * 1.3, _MAX_POLL_INTERVAL)
            time.sleep(_MIN_POLL_INTERVAL * (1 + len(self._sent) // MAX_BATCH_SIZE))
            self.wakeup.wait(pause - _MIN_POLL_INTERVAL if self._calls else 0)

    def _has_work(self) -> bool:
        with self._lock:
            if not self._calls:
                self._unsent.clear()
                self._idle.set()
            return bool(self._calls)

    def _stop_unwanted(self) -> None:
        with self._lock:
            unwanted = [call for call in self._calls if call.unwanted and not call.stopped]
        for call in unwanted:
            call.stopped = True
            call.claim()
            if call.future.job is None:
                self._forget(call)
            else:
                with suppress(NotFound):
                    _retry_forever(partial(self._client.cancel, call.future.job))

    def _send(self) -> bool:
        calls: deque[Call] = deque()
        while self._unsent and len(calls) + len(self._sent) < self._limit:
            if not (call := self._unsent.popleft()).unwanted:
                calls.append(call)
        parts = list(batches.split([call.packed.fields for call in calls]))
        for jobs in parts:
            these, key = [calls.popleft() for _ in jobs], uuid.uuid4().hex
            submit = partial(self._client.submit_many, jobs, key=key, directory=self._directory)
            try:
                ids = _retry_forever(submit)
            except Exception as error:
                for call in these:
                    self._fail(call, error)
                continue
            for call, job_id in zip(these, ids, strict=True):
                call.future.job, self._sent[job_id] = job_id, call
        return bool(parts)

    def _poll(self) -> bool:
        before, states = (
            len(self._sent),
            _retry_forever(partial(self._client.states, [*self._sent])),
        )
        for job_id, call in [*self._sent.items()]:
            if (state := states.get(job_id)) is None:
                self._fail(call, JobLost(f"job {job_id} has been deleted"))
            elif state.finished:
                self._complete(call, job_id, state)
            elif state is JobState.RUNNING:
                call.claim()
        return len(self._sent) < before

    def _complete(self, call: Call, job_id: str, state: JobState) -> None:
        if state is JobState.CANCELLED:
            call.future.cancel()
        if call.claim():
            value: object = None
            try:
                job = _retry_forever(partial(self._client.status, job_id))
                last = job.tasks[0].attempt
                read = partial(self._client.logs, job, attempt=last, tail=_LOG_TAIL_LINES)
                value, raised = self._serializer.unpack(job, _retry_forever(read) if last else "")
            except Exception as error:
                error.add_note(f"while reading the result of job {job_id}")
                raised = error
            if raised is None:
                call.future.set_result(value)
            else:
                call.future.set_exception(raised)
        self._forget(call)

    def _fail(self, call: Call, error: Exception) -> None:
        if call.claim():
            call.future.set_exception(error)
        self._forget(call)

    def _forget(self, call: Call) -> None:
        if call.packed.file:
            self._serializer.remove(call.packed.file)
        self._sent.pop(call.future.job or "", None)
        with self._lock:
            self._calls.discard(call)


def _retry_forever(request: Callable[[], T]) -> T:
    """Retry without limit: jobs outlive any outage of the server, and so must their futures."""
    while True:
        try:
            return request()
        except (Unavailable, Throttled) as error:
            logger.warning("%s; trying again", error)
            time.sleep(_MAX_POLL_INTERVAL)
