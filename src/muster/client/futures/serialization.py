"""Serializes a call into a job's fields, and reads its outcome from the job's log."""

from __future__ import annotations

import base64
import io
import marshal
import os
import pickle
import sys
import uuid
import zlib
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from types import CodeType
from typing import Any

import cloudpickle

from muster.client.futures import call
from muster.client.futures.future import JobFailed, RemoteTraceback
from muster.model.errors import InvalidInput, Problem
from muster.model.units import round_bytes
from muster.model.views.jobs import JobStatus

_MAX_IN_COMMAND = 512 * 1024  # a pod's manifest and a process's arguments have limits
_PIECE = 100_000


@dataclass(frozen=True, slots=True)
class SerializedCall:
    fields: dict[str, Any]
    file: str  # in storage, or empty


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def reducer_override(self, value: object) -> Any:
        if isinstance(value, CodeType):  # cloudpickle drops its file's name, which tracebacks need
            return marshal.loads, (marshal.dumps(value),)
        return super().reducer_override(value)


class CallSerializer:
    def __init__(
        self, job: Mapping[str, Any], python: str, search_path: list[str], storage: str
    ) -> None:
        self._job = job
        self._python = python
        self._search_path = search_path
        self._storage = storage

    def pack(
        self, function: Callable[..., Any], arguments: object, keywords: object
    ) -> SerializedCall:
        _Pickler(buffer := io.BytesIO()).dump((function, arguments, keywords))
        pickled = buffer.getvalue()
        version = sys.version_info[:2] if b"cloudpickle" in pickled else None  # it has bytecode
        packed = zlib.compress(pickle.dumps((version, self._search_path, pickled)), 1)
        if len(packed) <= _MAX_IN_COMMAND:
            return SerializedCall(self.fields(base64.b64encode(packed).decode()), "")
        if not self._storage:
            sizes = f"{round_bytes(len(packed))}, and a job holds {round_bytes(_MAX_IN_COMMAND)}"
            fix = "give the executor a `storage` directory or URL"
            raise InvalidInput(Problem(f"the call takes {sizes}; {fix}"))
        with _open(file := f"{self._storage}/{uuid.uuid4().hex}.call", "wb") as stored:
            stored.write(packed)
        return SerializedCall(self.fields(file=file), file)

    def fields(self, text: str = "", file: str = "") -> dict[str, Any]:
        pieces = [text[start : start + _PIECE] for start in range(0, len(text), _PIECE)]
        fields, places = dict(self._job), [self._storage, file]
        if "://" in self._storage:
            result = {"result": f"{self._storage}/${{MUSTER_JOB}}"}
            fields["outputs"] = {**fields.get("outputs", {}), **result}
            fields["inputs"] = {**fields.get("inputs", {}), **({"call": file} if file else {})}
        return fields | {"command": [self._python, "-c", _program(), *places, *pieces]}

    def unpack(self, job: JobStatus, log: str) -> tuple[object, BaseException | None]:
        """What the call returned, or what to raise. `log` is the end of its last attempt's."""
        _, marked, rest = log.rpartition(call.MARK)
        if not marked:
            return None, job_failed(job)
        packed = base64.b64decode(rest.partition("\n")[0])
        if not packed and job.state == "succeeded":
            with _open(f"{self._storage}/{job.id}/result", "rb") as stored:
                packed = stored.read()
            self.remove(f"{self._storage}/{job.id}")
        pickled, trace = pickle.loads(zlib.decompress(packed)) if packed else (b"", None)
        if trace is not None:
            return None, _raised(job, pickled, trace)
        return (
            (pickle.loads(pickled), None) if job.state == "succeeded" else (None, job_failed(job))
        )

    def remove(self, location: str) -> None:
        import fsspec

        with suppress(OSError):
            system, path = fsspec.url_to_fs(location)
            system.rm(path, recursive=True)


def search_path(directory: Path | None) -> list[str]:
    """Where the task looks for modules. With a `directory`, it has a copy of only that."""
    entries = [Path(entry).absolute() for entry in sys.path]
    if directory is None:
        return [*map(os.fspath, entries)]
    return [os.fspath(e.relative_to(directory)) for e in entries if e.is_relative_to(directory)]


def job_failed(job: JobStatus) -> JobFailed:
    last_lines = job.failure.last_lines if job.failure else ()
    shown = [line for line in last_lines if not line.startswith(call.MARK)]
    return JobFailed("\n".join([f"{job.name} ({job.id}) {job.state}: {job.reason}", *shown]))


def _raised(job: JobStatus, pickled: bytes, trace: str) -> BaseException:
    try:
        error: BaseException = pickle.loads(pickled)
    except Exception:
        error = JobFailed(f"the call raised what cannot be pickled: {trace.splitlines()[-1]}")
    error.__cause__ = RemoteTraceback(f"in job {job.id}\n{trace.rstrip()}")
    return error


def _open(location: str, mode: str) -> Any:
    import fsspec  # slow to import, and most calls are small

    return fsspec.open(location, mode)


@cache
def _program() -> str:
    return Path(call.__file__).read_text()
