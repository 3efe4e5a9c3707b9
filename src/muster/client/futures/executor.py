"""The executor that programs use."""

from __future__ import annotations

import concurrent.futures
import math
import os
import shutil
import sys
import tempfile
import threading
import weakref
from collections.abc import Callable
from pathlib import Path
from types import TracebackType
from typing import Any, ParamSpec, TypeVar

from muster.client.client import Client
from muster.client.futures.future import JobFuture
from muster.client.futures.serialization import CallSerializer, search_path
from muster.client.futures.tracker import Call, Tracker
from muster.model.errors import InvalidInput

P = ParamSpec("P")
T = TypeVar("T")

_FORBIDDEN_FIELDS = ("command", "roles", "replicas", "service", "jobs", "array", "schedule")


class Executor(concurrent.futures.Executor):
    """Runs each call as a job that has these `fields`, such as `resources` or `image`.

        with muster.Executor(resources={"gpu": 1}) as pool:
            scores = list(pool.map(train, [0.1, 0.01, 0.001]))

    At most `max_workers` jobs are submitted at a time. Calls and results that are too large for a
    job pass through `storage`: a URL, or a directory that tasks see too. `python` is the
    interpreter that tasks use.
    """

    def __init__(
        self,
        max_workers: int | None = None,
        *,
        client: Client | None = None,
        storage: str | os.PathLike[str] | None = None,
        python: str | None = None,
        directory: str | os.PathLike[str] | None = None,
        **fields: Any,
    ) -> None:
        if max_workers is not None and max_workers < 1:
            raise ValueError("max_workers must be greater than 0")
        for name in fields.keys() & _FORBIDDEN_FIELDS:
            raise InvalidInput.at((name,), "a call is one task with its own command; leave it out")
        self._client = client or Client()
        self._owns_client = client is None
        self._lock = threading.Lock()
        self._closed = False

        directory = Path(directory or ".").absolute()
        in_image = fields.get("image") and (fields.get("container") or self._client.clusters())
        if storage is None and not in_image and self._client.whoami().private:
            storage = scratch = tempfile.mkdtemp(prefix="muster-calls-")
        else:
            scratch = None
        self._serializer = CallSerializer(
            {"name": "call", **fields},
            python or ("python3" if in_image else sys.executable),
            search_path(directory if in_image else None),
            _location(storage),
        )
        self._tracker = Tracker(self._client, self._serializer, directory, max_workers or math.inf)
        if scratch:
            weakref.finalize(self._tracker, shutil.rmtree, scratch, ignore_errors=True)
        self._client.check(self._serializer.fields(), directory=directory)

    def submit(self, fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> JobFuture[T]:
        """The call is pickled at once, so later changes to its arguments do not reach it."""
        with self._lock:
            if self._closed:
                raise RuntimeError("cannot schedule new futures after shutdown")
            future: JobFuture[T] = JobFuture(self._tracker.wakeup.set)
            self._tracker.add(Call(future, self._serializer.pack(fn, args, kwargs)))
        return future

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        """If the wait is interrupted, as by Ctrl-C, every call is stopped."""
        with self._lock:
            self._closed = True
        for future in self._tracker.futures() if cancel_futures else ():
            future.cancel()
        if wait:
            try:
                self._tracker.join()
            except KeyboardInterrupt:
                self.kill()
                raise
            if self._owns_client:
                self._client.close()

    def kill(self) -> None:
        """Stop every call, running or not."""
        for future in self._tracker.futures():
            future.kill()

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        trace: TracebackType | None,
    ) -> None:
        if isinstance(error, KeyboardInterrupt):  # the terminal's signal reaches no job
            self.kill()
        self.shutdown()


def _location(storage: str | os.PathLike[str] | None) -> str:
    if storage is None:
        return ""
    text = os.fspath(storage)
    return text.rstrip("/") if "://" in text else os.fspath(Path(text).absolute())
