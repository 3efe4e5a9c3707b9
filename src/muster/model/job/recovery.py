"""The job file's fields that say when a job is done, and what to do when things go wrong."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import BeforeValidator, Field, model_validator

from muster.model.base import (
    FieldError,
    PositiveDuration,
    Spec,
    Text,
    Whole,
    one_or_many,
    parse_text,
)
from muster.model.errors import FieldPath, quoted, suggestion
from muster.model.job.placement import Texts
from muster.model.job.pod import Size

JobEventName = Literal[
    "failed", "out_of_memory", "lost", "preempted", "hung", "idle_gpu", "succeeded"
]
Action = Literal["restart_task", "restart_role", "restart_job", "fail", "complete", "ignore"]

ALWAYS = "always"
TIMEOUT_EXIT_CODE = 124  # as `timeout` gives it
_OF_THE_WHOLE_JOB = {
    "preempted": ("restart_job", "fail", "complete"),
    "hung": ("restart_job", "fail", "complete", "ignore"),
    "idle_gpu": ("restart_job", "fail", "complete", "ignore"),
}


def _with_ranges(value: object) -> object:
    """`128-255` stands for each of those."""
    if not isinstance(written := one_or_many(value), list | tuple):
        return written
    codes: list[object] = []
    for code in written:
        span = re.fullmatch(r"([0-9]{1,3})-([0-9]{1,3})", str(code))
        codes += (span and range(int(span[1]), int(span[2]) + 1)) or [code]
    return codes


_ExitCodes = Annotated[
    tuple[Annotated[Whole, Field(ge=1, le=255)], ...], BeforeValidator(_with_ranges)
]
_Count = Annotated[Whole, Field(ge=1)]


def _retries(value: object) -> object:
    if value != ALWAYS and not str(value).isdecimal():
        raise ValueError(f"expected a whole number or `{ALWAYS}`, not {quoted(value)}")
    return value if value == ALWAYS else int(str(value))


def parse_webhook(value: object) -> str:
    url = parse_text(value).strip()
    parts = urlsplit(url)
    if parts.scheme not in ("http", "https") or not parts.hostname or not url.isprintable():
        raise ValueError(f"{quoted(url)} is not an address like https://example.org/hook")
    return url


class Reaction(Spec):
    """What to do on an event. The first match wins, and a role's come before the job's."""

    event: Annotated[tuple[JobEventName, ...], BeforeValidator(one_or_many)] = ()
    """`failed` includes `out_of_memory`. `lost` is the platform's fault."""
    exit_codes: _ExitCodes = ()
    """Only for a task that failed with one of these."""
    do: Action
    """What is done about it."""
    retries: Annotated[int | Literal["always"], BeforeValidator(_retries)] | None = None
    """How often to restart. The default is the job's `retries`, or 3 if it has none."""
    then: Literal["fail", "restart_job"] = "fail"
    """What follows once a task or a role has no restart left. The job's `retries` limit it."""

    @model_validator(mode="after")
    def _makes_sense(self) -> Self:
        if not self.event and not self.exit_codes:
            raise ValueError("say when, with `event` or `exit_codes`")
        if self.exit_codes and not set(self.event) <= {"failed", "out_of_memory"}:
            raise FieldError(("exit_codes",), "go only with the event `failed`")
        for event in self.event:
            if self.do not in (allowed := _OF_THE_WHOLE_JOB.get(event, (self.do,))):
                message = f"`{event}` happens to the whole job; choose from {', '.join(allowed)}"
                raise FieldError(("do",), message)
        return self


_Reactions = Annotated[tuple[Reaction, ...], Field(max_length=64), BeforeValidator(one_or_many)]


class RoleCompletion(Spec):
    min_succeeded: _Count | None = None
    """The job succeeds once this many tasks have, and fails if they all end with fewer."""
    min_failed: _Count | None = None
    """The run fails only once this many tasks have. The default is 1."""


class Completion(RoleCompletion):
    roles: Texts = ()
    """The job succeeds once these roles have. The other tasks are then stopped."""


class ExitCodes(Spec):
    """How a program says what kind of failure it had. The defaults are those of sysexits.h."""

    transient: _ExitCodes = (75,)
    """It may pass, so the restart costs no retry."""
    permanent: _ExitCodes = (78,)
    """It would happen again, so the job fails at once."""

    @model_validator(mode="after")
    def _distinct(self) -> Self:
        """A code that the file lists is taken out of the other list's default."""
        both = set(self.transient) & set(self.permanent)
        unstated = {"transient", "permanent"} - self.model_fields_set
        if both and not unstated:
            raise ValueError(f"{min(both)} cannot be both transient and permanent")
        for name in unstated:
            self.__dict__[name] = tuple(code for code in getattr(self, name) if code not in both)
        return self


class MoreMemory(Spec):
    factor: float = Field(default=2, gt=1, le=16, allow_inf_nan=False)
    """What the request is multiplied by each time."""
    max: Size
    """The most that one task may come to ask for."""


class Watchdog(Spec):
    """Each time counts from the start of the run, or from the last sign of life."""

    silence: PositiveDuration | None = None
    """The job is hung if no task prints anything for this long."""
    stall: PositiveDuration | None = None
    """The job is hung if the number after `progress` in its output stays the same for this long."""
    progress: Annotated[Text, Field(min_length=1, max_length=200)] | None = None
    """The text that comes before that number, such as `step`."""
    heartbeat: PositiveDuration | None = None
    """The job is hung if any one task does not print `muster: heartbeat` for this long."""
    idle_gpu: PositiveDuration | None = None
    """Report a task whose GPUs are all but idle for this long."""

    @model_validator(mode="after")
    def _complete(self) -> Self:
        if (self.stall is None) != (self.progress is None):
            raise ValueError(
                "`stall` and `progress` go together, like {progress: step, stall: 10m}"
            )
        if not (self.silence or self.stall or self.heartbeat or self.idle_gpu):
            raise ValueError("give at least one of silence, stall, heartbeat and idle_gpu")
        return self


def _signal_name(value: object) -> str:
    return parse_text(value).strip().upper().removeprefix("SIG")


class Signal(Spec):
    name: Annotated[Literal["USR1", "USR2"], BeforeValidator(_signal_name)] = "USR1"
    """Only the processes that handle it get it."""
    before: PositiveDuration
    """How long before the timeout."""


def _signal(value: object) -> object:
    """`USR1@5m` is short for `{name: USR1, before: 5m}`."""
    if isinstance(value, Mapping | Signal):
        return value
    name, at, before = parse_text(value).partition("@")
    if not at:
        raise ValueError("say which signal and how long before the timeout, as in USR1@5m")
    return {"name": name, "before": before}


class RoleRecovery(Spec):
    on: _Reactions = ()
    """What to do when one of its tasks ends."""
    completion: RoleCompletion | None = None
    """Counts among this role's tasks that end the job."""

    @model_validator(mode="after")
    def _only_for_tasks(self) -> Self:
        for position, reaction in enumerate(self.on):
            if event := next((e for e in reaction.event if e in _OF_THE_WHOLE_JOB), None):
                message = f"`{event}` happens to the whole job; move this to the job's `on`"
                raise FieldError(("on", position, "event"), message)
        return self


class JobRecovery(Spec):
    on: _Reactions = ()
    """What to do on an event. Without a match, a failure restarts the job while it has retries."""
    completion: Completion | None = None
    """When the job is done. Without it, that is when all its tasks have succeeded."""
    exit_codes: ExitCodes = ExitCodes.model_construct(transient=(75,), permanent=(78,))
    """Exit codes by which the program says what kind of failure it had."""
    backoff: PositiveDuration | None = None
    """The pause before the first restart, which doubles each time. By default there is none."""
    more_memory: MoreMemory | None = None
    """After a task has run out of memory, its role asks for more."""
    watchdog: Watchdog | None = None
    """When the job counts as hung, or its GPUs as idle."""
    signal: (
        Annotated[Signal, BeforeValidator(_signal, json_schema_input_type=str | Signal)] | None
    ) = None
    """Warns its tasks ahead of the `timeout`, as in `USR1@5m`."""
    continuations: Whole = Field(default=0, ge=0, le=10_000)
    """How often it goes on in a new run when it reaches its `timeout`."""
    deadline: PositiveDuration | None = None
    """Alert if the job has not finished this long after it was submitted. It runs on."""
    alerts: Annotated[str, BeforeValidator(parse_webhook), Field(max_length=2048)] | None = None
    """A webhook to tell of a failure, a hang, idle GPUs and a missed deadline."""

    @model_validator(mode="after")
    def _can_complete(self) -> Self:
        roles: Mapping[str, RoleRecovery] = getattr(self, "roles", {})
        for position, name in enumerate(self.completion.roles if self.completion else ()):
            if name not in roles:
                message = f"the job has no role {name!r}; {suggestion(name, roles)}"
                raise FieldError(("completion", "roles", position), message)
        for name, role in roles.items():
            if role.completion:
                _check_count(("roles", name), role.completion, [role])
        if self.completion:
            _check_count((), self.completion, roles.values())
        return self


def _check_count(at: FieldPath, completion: RoleCompletion, roles: Iterable[Any]) -> None:
    if (completion.min_succeeded or 0) > (size := sum(role.replicas.max for role in roles)):
        message = f"is more than the {size} that there are"
        raise FieldError((*at, "completion", "min_succeeded"), message)
