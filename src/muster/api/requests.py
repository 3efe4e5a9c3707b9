"""Reads request bodies, within limits, and reports what is wrong with them."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Coroutine
from typing import Annotated, Any, Self

from fastapi import Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.routing import APIRoute
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, SkipValidation, model_validator
from starlette.exceptions import HTTPException

from muster.model.base import (
    Duration,
    FieldError,
    PositiveDuration,
    QueuePath,
    Spec,
    Text,
    Whole,
    invalid_input,
)
from muster.model.errors import InvalidInput, quoted
from muster.model.job.batch import MAX_BATCH_SIZE
from muster.model.job.spec import JobSpec, ReplicaCount
from muster.model.launch import SubmitContext
from muster.model.units import MIB, round_bytes

MAX_BODY_SIZE = 8 * MIB  # the largest job file, plus environment variables


def _or_none(value: object) -> object:
    return None if value == "none" else value


class JobRequest(Spec):
    model_config = ConfigDict(defer_build=False)  # or the first job would wait for it

    job: JobSpec
    shell: SubmitContext | None = None
    """Directory and environment of local tasks. Default: an empty directory, PATH and HOME."""


class BatchRequest(Spec):
    jobs: list[SkipValidation[JobSpec]] = Field(min_length=1, max_length=MAX_BATCH_SIZE)
    shell: SubmitContext | None = None
    """The submit context, as for a single job. All the jobs share it."""


class StatesRequest(Spec):
    ids: tuple[Text, ...] = Field(max_length=MAX_BATCH_SIZE)


class RerunRequest(Spec):
    shell: SubmitContext | None = None
    """The submit context, as for a new job. The original job's was deleted when it finished."""
    overrides: dict[str, Any] = Field(default_factory=dict)
    """Fields of a job file, which take the place of the old job's. Mappings are merged."""
    resume: bool = False
    """Start with the old job's checkpoints."""
    same_code: bool = False
    """Run the code that the old job was submitted with, in its directory."""


class StreamRequest(Spec):
    follow: bool = False
    """Keep streaming until the job has finished."""
    task: Text | None = None
    """A task such as `worker-0`, or a role."""
    attempt: Whole | None = Field(default=None, ge=1)
    tail: Whole | None = Field(default=None, ge=0)
    """Begin this many lines before the end of what each attempt has written so far."""
    share_tail: bool = False
    """`tail` is for a job's attempts together. What short logs do not need goes to longer ones."""
    offsets: dict[str, Whole] = Field(default_factory=dict)
    """Where to resume, by `TASK.ATTEMPT`, such as `{"worker-0.1": 4096}`."""


class ExecRequest(Spec):
    command: tuple[Text, ...] = Field(min_length=1)
    task: Text | None = None
    """A task such as `worker-0`, or a role. The default is the first running task."""
    stdin: bool = False
    """Whether input will be sent."""
    tty: bool = False


class ScaleRequest(Spec):
    replicas: ReplicaCount | None = None
    role: Text | None = None
    """The default is the only role, or `worker`."""
    roles: dict[Text, ReplicaCount] = Field(default_factory=dict, max_length=256)
    """In place of those two: the sizes of several roles, which change together or not at all."""

    @model_validator(mode="after")
    def _one_way(self) -> Self:
        if (self.replicas is None) != bool(self.roles):
            raise FieldError(("replicas",), "give either this or `roles`")
        return self


class UpdateRequest(Spec):
    """A field that is left out stays as it is."""

    timeout: Annotated[PositiveDuration | None, BeforeValidator(_or_none)] = None
    """The longest that one run may take, from its start, or `none`."""
    priority: Whole | None = Field(default=None, ge=-(2**31), le=2**31 - 1)
    queue: QueuePath | None = None
    """Only for a job that waits or is suspended."""

    @property
    def given(self) -> dict[str, Any]:
        return {name: value for name, value in self if name in self.model_fields_set}


class ExtendRequest(Spec):
    time: Duration
    """How much more time the job needs, from now."""


def _with_unit(value: object) -> object:
    """Two seconds for `2` would evict every task at once."""
    if isinstance(value, str) and re.fullmatch(r"[0-9.]*[1-9][0-9.]*", number := value.strip()):
        raise ValueError(f"give it a unit, as in {number}h or {number}m")
    return value


class DrainRequest(Spec):
    deadline: Annotated[Duration, BeforeValidator(_with_unit)] | None = None
    """The time from now by which the node must be empty. Without it, nothing is preempted."""
    max_extension: Duration = 0.0
    """How far past the deadline a job may ask to stay."""
    reason: Text = Field(default="", max_length=200)
    replace: bool = False
    """Take the place of a drain that is under way, even if that one's deadline is sooner."""


class StrictRoute(APIRoute):
    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handler = super().get_route_handler()

        async def handle(request: Request) -> Response:
            return await handler(_StrictRequest(request.scope, request.receive))

        return handle


class _StrictRequest(Request):
    async def body(self) -> bytes:
        if not hasattr(self, "_body"):
            _check_size(int(self.headers.get("content-length", 0)))
            received = bytearray()
            async for chunk in self.stream():
                received += chunk
                _check_size(len(received))
            if received and "json" not in self.headers.get("content-type", ""):
                raise HTTPException(415, "send JSON, with `Content-Type: application/json`")
            self._body = bytes(received)
        return self._body

    async def json(self) -> Any:
        try:
            return json.loads(await self.body(), object_pairs_hook=_without_duplicates)
        except RecursionError:
            raise HTTPException(400, "the body is nested too deeply") from None
        except ValueError as error:
            raise HTTPException(400, f"the body is not valid JSON: {error}") from None


def body_problems(request: Request, error: RequestValidationError) -> InvalidInput:
    """Fields are named as a job or queue file has them, so that a client can find the line."""
    model, data = _body_model(request), error.body
    found = [details | {"loc": details["loc"][1:]} for details in error.errors()]
    in_job = [d | {"loc": d["loc"][1:]} for d in found if d["loc"][:1] == ("job",)]
    if model is JobRequest and in_job and isinstance(data.get("job"), dict):
        return invalid_input(JobSpec, in_job, data["job"])
    return invalid_input(model, found, data)


def _body_model(request: Request) -> type[BaseModel]:
    field = getattr(request.scope.get("route"), "body_field", None)
    kind = field.field_info.annotation if field else None
    return kind if isinstance(kind, type) and issubclass(kind, BaseModel) else Spec


def _check_size(size: int) -> None:
    if size > MAX_BODY_SIZE:
        raise HTTPException(413, f"the request is over the limit of {round_bytes(MAX_BODY_SIZE)}")


def _without_duplicates(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    for name, value in pairs:
        if name in fields:
            raise ValueError(f"the field {quoted(name)} is given twice")
        fields[name] = value
    return fields
