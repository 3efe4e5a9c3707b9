"""The job file: what a user asks for."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from operator import attrgetter
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal, Self

from pydantic import (
    BeforeValidator,
    Field,
    ValidationInfo,
    field_validator,
    model_serializer,
    model_validator,
)

from muster.model.base import (
    MAPPINGS,
    Duration,
    FieldError,
    Name,
    PositiveDuration,
    QueuePath,
    Spec,
    Text,
    Whole,
    matching,
    parse_text,
)
from muster.model.errors import quoted, suggestion
from muster.model.job import service, workflow
from muster.model.job.data import JobData
from muster.model.job.dialects import ENTRYPOINT, SCRIPT, Dialect
from muster.model.job.links import RESUME_VARIABLE, JobLinks
from muster.model.job.placement import JobPlacement, RolePlacement
from muster.model.job.pod import JobPod, RolePod
from muster.model.job.recovery import JobRecovery, RoleRecovery
from muster.model.job.service import RoleService
from muster.model.resources import CPU, GPU, GPU_MEMORY, Resources
from muster.model.units import MILLI, parse_count

if TYPE_CHECKING:
    from muster.model.job.resolved import ResolvedJob

DEFAULT_ROLE = "worker"
MAX_TASKS = 100_000
NO_COMMAND = "say what to run, such as `command: python train.py`"
_MAX_ARGUMENT_LENGTH = 128 * 1024 - 1  # Linux refuses to start a process with a longer one
_MAX_SCRIPT_LENGTH = 4 * 1024 * 1024
_SERVICE_OF = attrgetter("service")
_SET_BY_MUSTER = re.compile(
    r"CUDA_VISIBLE_DEVICES|MUSTER_(JOB|JOB_NAME|ROLE|INDEX|ATTEMPT|ATTEMPT_ID|RANK|WORLD_SIZE"
    r"|CHECKPOINT_DIR|LINK_SECRET|LINK_KEYSTORE|LISTEN_HOST|FOLDER|PEER_KEY|STARTED_AT|RESUME_FROM"
    r"|(HOSTS|PORT|ADDRESSES|INPUT|OUTPUT)_.*)"
)


def is_set_by_muster(variable: str) -> bool:
    return _SET_BY_MUSTER.fullmatch(variable) is not None


def variable_suffix(name: str) -> str:
    """How a role's or port's name appears in an environment variable."""
    return name.upper().replace("-", "_")


def _argument(value: object) -> str:
    text = parse_text(value)
    if len(text.encode()) > _MAX_ARGUMENT_LENGTH:
        raise ValueError("is longer than the 128Ki that a process can be given; put it in a file")
    return text


def _script(value: object) -> str:
    text = parse_text(value)
    if not text.startswith("#!"):
        raise ValueError("a script starts with `#!` and its interpreter, such as #!/bin/sh")
    if len(text.encode()) > _MAX_SCRIPT_LENGTH:
        raise ValueError("is longer than the 4Mi that a script may have")
    return text


def _command(value: object) -> str | tuple[str, ...]:
    if not isinstance(value, list | tuple):
        program = _argument(value)
        command: str | tuple[str, ...] = program
    else:
        arguments: list[str] = []
        for position, argument in enumerate(value):
            try:
                arguments.append((_script if arguments == [SCRIPT] else _argument)(argument))
            except ValueError as error:
                raise FieldError((position,), str(error)) from None
        if arguments == [SCRIPT]:
            raise ValueError(f"put the script's text after {SCRIPT}")
        program, command = arguments[0] if arguments else "", tuple(arguments)
    if not program.strip():
        raise ValueError("the command is empty")
    return command


def _environment(value: object) -> object:
    if not isinstance(value, MAPPINGS):
        return value
    for name in value:
        if is_set_by_muster(str(name)):
            hint = "; ask for GPUs with `gpu`" if name == "CUDA_VISIBLE_DEVICES" else ""
            raise FieldError((name,), f"Muster sets this variable for each task{hint}")
    return {name: "" if text is None else text for name, text in value.items()}


def _ports(value: object) -> object:
    """`[http]` is short for `{http: 0}`."""
    value = [value] if isinstance(value, str) else value
    if not isinstance(value, list | tuple):
        return value
    names = [parse_text(name) for name in value]
    for position, name in enumerate(names):
        if name.isdigit():
            raise FieldError((position,), f"ports have names; write [http] or {{http: {name}}}")
    _require_distinct(names)
    return dict.fromkeys(names, 0)


def _require_distinct(names: Iterable[str]) -> None:
    seen: dict[str, str] = {}
    for name in names:
        if (suffix := variable_suffix(name)) in seen:
            raise ValueError(
                f"{quoted(seen[suffix])} and {quoted(name)} would share one environment "
                "variable; rename one"
            )
        seen[suffix] = name


_Identifier = Annotated[
    str,
    BeforeValidator(
        matching(
            r"[A-Za-z][A-Za-z0-9_-]{0,31}", "up to 32 letters, digits, '_' and '-', letter first"
        )
    ),
]
_Variable = Annotated[
    str,
    BeforeValidator(
        matching(r"[A-Za-z_][A-Za-z0-9_.-]{0,255}", "letters, digits and '_', with no digit first")
    ),
]
_Command = Annotated[str | tuple[str, ...], BeforeValidator(_command)]
_Environment = Annotated[
    dict[_Variable, Annotated[str, BeforeValidator(_argument)]], BeforeValidator(_environment)
]
_Ports = Annotated[
    dict[_Identifier, Annotated[Whole, Field(ge=0, le=65535)]],
    Field(max_length=64),
    BeforeValidator(_ports, json_schema_input_type=str | list[str] | dict[str, int]),
]


class Replicas(Spec):
    """How many tasks a role has. A single number fixes both bounds."""

    min: Whole = Field(default=1, ge=0, le=MAX_TASKS)
    """It starts once this many fit, and never shrinks below."""
    max: Whole = Field(ge=1, le=MAX_TASKS)
    """It grows to this many while there is idle capacity."""
    run_all: bool = False
    """All `max` tasks have work to do. Those above `min` wait their turn, and the job for them."""

    @model_validator(mode="after")
    def _ordered(self) -> Self:
        if self.min > self.max:
            raise ValueError(f"min ({self.min}) is above max ({self.max})")
        return self

    @model_serializer
    def _shortest(self) -> int | dict[str, int]:
        bounds = {"min": self.min, "max": self.max} | ({"run_all": True} if self.run_all else {})
        return self.max if self.min == self.max and not self.run_all else bounds

    @property
    def elastic(self) -> bool:
        return self.min < self.max


def _replicas(value: object) -> object:
    if isinstance(value, Mapping | Replicas):
        return value
    if isinstance(value, str) and (span := re.fullmatch(r" *(\d+) *[-\u2013] *(\d+) *", value)):
        return {"min": span[1], "max": span[2]}
    count = parse_count(value)
    if not 1 <= count <= MAX_TASKS:
        raise ValueError(f"must be from 1 to {MAX_TASKS:,}, not {count:,}")
    return {"min": count, "max": count}


ReplicaCount = Annotated[
    Replicas, BeforeValidator(_replicas, json_schema_input_type=int | Replicas)
]


def _prerequisites(value: object) -> object:
    """`[server]` is short for `{server: ready}`."""
    value = [value] if isinstance(value, str) else value
    is_list = isinstance(value, list | tuple)
    return dict.fromkeys(map(parse_text, value), "ready") if is_list else value  # type: ignore[call-overload]


_Prerequisites = Annotated[
    dict[_Identifier, Literal["ready", "succeeded"]],
    BeforeValidator(_prerequisites, json_schema_input_type=str | list[str] | dict[str, str]),
]


class Role(RolePlacement, RoleRecovery, RoleService):
    """A set of identical tasks."""

    command: _Command | None = None
    """A string runs in a shell; a list runs as it is. As its first word, `<entrypoint>` is the
    image's own program, and `<script>` runs the next word as a file."""
    image: Text | None = Field(default=None, max_length=1024)
    """This role's image, if it is not the job's."""
    replicas: ReplicaCount = Replicas.model_construct(min=1, max=1)
    """A number of tasks, or `{min, max}` or `2-4` for a role that grows into idle capacity."""
    starts_after: _Prerequisites = Field(default_factory=dict)
    """Roles that must be `ready`, or have `succeeded`, before its tasks are placed."""
    resources: Resources = Field(default_factory=Resources)
    """What each task needs."""
    ports: _Ports = Field(default_factory=dict)
    """Names of ports to allocate for each task, or names with fixed numbers."""
    env: _Environment = Field(default_factory=dict)
    """Environment variables for this role, over the job's."""
    pod: RolePod | None = None
    """Settings for this role's pods, over the job's."""
    overhead: Resources = Field(default_factory=Resources)
    """What each task's pod takes besides `resources`. Muster works it out."""

    @field_validator("resources")
    @classmethod
    def _whole_or_shared_gpus(cls, resources: Resources) -> Resources:
        gpu = resources.get(GPU, 0)
        if gpu > MILLI and gpu % MILLI:
            raise FieldError((GPU,), "ask for whole GPUs, or for a share of one below 1")
        if gpu % MILLI and resources.get(GPU_MEMORY):
            raise FieldError((GPU_MEMORY,), "give a share as `gpu` or as `gpu_memory`, not both")
        if resources.get(CPU) == 0:
            raise FieldError((CPU,), "must be at least 0.001")
        return resources

    @model_validator(mode="after")
    def _outside_the_gang(self) -> Self:
        if self.starts_after:
            self.__dict__["replicas"] = Replicas(min=0, max=self.replicas.max, run_all=True)
        return self

    @property
    def runs_entrypoint(self) -> bool:
        return isinstance(self.command, tuple) and self.command[0] == ENTRYPOINT


class JobSpec(JobPlacement, JobRecovery, workflow.JobRelations, JobLinks, JobData):
    """A job. With one role, `command`, `replicas`, `resources` and `ports` may be at the top."""

    shorthands: ClassVar[tuple[str, ...]] = ("command", "replicas", "resources", "ports", "service")

    queue: QueuePath | None = None
    """The queue's path, such as `research.vision`. The default is the submitter's own queue."""
    priority: Whole = Field(default=0, ge=-(2**31), le=2**31 - 1)
    """Higher goes first."""
    framework: Name | None = None
    """Gives tasks this framework's environment variables, and starts its helpers."""
    shuffle: Annotated[str, Field(pattern=r"^[\w.,:-]+$", max_length=1000)] | None = None
    """For Spark: your Celeborn service that keeps its shuffle data, or any one's `HOST:PORT`."""
    dialect: Dialect | None = None
    """Gives tasks the environment and files of the system that the job was written for."""
    image: Text | None = Field(default=None, max_length=1024)
    """The container image. Local tasks use it only with `container`."""
    pod: JobPod | None = None
    """Volumes, secrets and other settings for Kubernetes."""
    env: _Environment = Field(default_factory=dict)
    """Environment variables for every task."""
    hidden_env: tuple[_Variable, ...] = Field(default=(), max_length=1000)
    """Names in `env` whose values no reply shows. `--env NAME` adds one."""
    live_code: bool = False
    """Local tasks run their code as it is on disk when they start, not as it was submitted."""
    retries: Whole = Field(default=0, ge=0, le=10_000)
    """How often the job restarts after a failure of its own."""
    timeout: PositiveDuration | None = None
    """The longest that one run may take."""
    grace: Duration = 10.0
    """The time between SIGTERM and SIGKILL when a task is stopped."""
    preemptible: bool = True
    """Whether the job may be preempted in favour of another."""
    checkpoints: PositiveDuration | None = None
    """How often the job saves its work, which makes it cheap to preempt."""
    jobs: tuple[JobSpec, ...] = Field(default=(), max_length=workflow.MAX_JOBS)
    """Makes this a workflow of these jobs. Most other fields are then defaults for them."""
    roles: dict[_Identifier, Role] = Field(default_factory=dict, max_length=256)
    """The job's roles, in rank order."""

    @model_validator(mode="before")
    @classmethod
    def _expand_single_role(cls, data: Any) -> Any:
        if not isinstance(data, MAPPINGS):
            return data
        if data.get("jobs") is not None and cls is JobSpec:
            return cls._hand_down_defaults(data)
        role = {key: data[key] for key in cls.shorthands if data.get(key) is not None}
        rest = {key: value for key, value in data.items() if key not in cls.shorthands}
        if rest.get("dialect") and rest.get("exit_codes") is None:  # there, 75 and 78 mean nothing
            rest["exit_codes"] = {"transient": (), "permanent": ()}
        if not rest.get("roles"):
            return service.with_defaults(rest | {"roles": {DEFAULT_ROLE: role}})
        if role:
            raise FieldError((next(iter(role)),), "with `roles`, this belongs inside a role")
        return service.with_defaults(rest)

    @classmethod
    def _hand_down_defaults(cls, data: Mapping[str, Any]) -> dict[str, Any]:
        own, defaults = workflow.split_defaults(data)
        for key in (*cls.shorthands, "roles"):
            if defaults.get(key) is not None:
                raise FieldError((key,), "with `jobs`, this belongs inside one of them")
        workflow.check_written(own["jobs"])
        cls.model_validate(defaults | {"command": "true"})  # a fault is shown once, at its line
        return own | {"jobs": [workflow.with_defaults(job, defaults) for job in own["jobs"]]}

    @model_validator(mode="after")
    def _check_graph(self) -> Self:
        if self.jobs:
            workflow.in_dependency_order(self.jobs)
        return self

    @model_validator(mode="after")
    def _check_array(self) -> Self:
        if self.jobs and self.array and self.array.stop_early:
            message = "compares jobs and not workflows; move `array` into the job that trains"
            raise FieldError(("array", "stop_early"), message)
        for variable in self.array.variables() if self.array else ():
            for position, job in enumerate(self.parts):
                if variable in job.secrets:
                    path = (*(("jobs", position) if self.jobs else ()), "secrets", variable)
                    raise FieldError(path, "is also set by `array`; keep one of the two")
        return self

    @model_validator(mode="after")
    def _check_roles(self, info: ValidationInfo) -> Self:
        try:
            _require_distinct(self.roles)
        except ValueError as error:
            raise FieldError(("roles",), str(error)) from None
        min_tasks = max_tasks = 0
        for role in self.roles.values():
            min_tasks += role.replicas.min
            max_tasks += role.replicas.max
        if max_tasks > MAX_TASKS:
            raise FieldError(("roles",), f"a job may have at most {MAX_TASKS:,} tasks")
        _check_order(self.roles)
        for name, role in self.roles.items():
            if role.replicas.run_all and self.framework:
                at = "roles", name, "starts_after" if role.starts_after else "replicas"
                raise FieldError(at, f"the tasks of {self.framework} must all start together")
            if not min_tasks:
                raise FieldError(("roles", name, "replicas"), "some role needs a min of 1 or more")
            if role.command is None and not (self.framework or _commands_optional(info)):
                raise FieldError(("roles", name, "command"), NO_COMMAND)
        service.check(self)
        return self

    @model_validator(mode="after")
    def _check_long_run(self) -> Self:
        if self.signal and not self.signal.before < (self.timeout or 0):
            raise FieldError(("signal",), "needs a `timeout` that is longer than its notice")
        if self.signal or RESUME_VARIABLE in self.checkpoints_of:
            for name in (name for name, role in self.roles.items() if role.runs_entrypoint):
                message = "the image's entry point cannot be signalled or resumed; name the program"
                raise FieldError(("roles", name, "command"), message)
        return self

    @model_validator(mode="after")
    def _check_provisions(self) -> Self:
        if self.container and not self.image:
            raise FieldError(("container",), "needs an image to run; give `image` or --image")
        for name, role in self.roles.items():
            if role.image and not self.image:
                raise FieldError(
                    ("roles", name, "image"), "the job needs an `image` of its own too"
                )
            if role.runs_entrypoint and (self.needs_provisions or not self.image):
                lacking = (
                    "`pip`, `secrets`, `container` or data to move" if self.image else "no `image`"
                )
                message = f"the image's entry point cannot be run with {lacking}; name the program"
                raise FieldError(("roles", name, "command"), message)
        for variable in self.secrets:
            if variable in self.env or any(variable in role.env for role in self.roles.values()):
                raise FieldError(("secrets", variable), "is also in `env`; keep one of the two")
        return self

    def dump(self) -> dict[str, Any]:
        fields = super().dump()
        if self.jobs:
            fields["jobs"] = [job.dump() for job in self.jobs]
        return with_dependent_defaults(self, fields)

    @property
    def is_service(self) -> bool:
        return any(map(_SERVICE_OF, self.roles.values()))

    @property
    def parts(self) -> tuple[JobSpec, ...]:
        """The specs that have roles: those of a workflow's jobs, or else this one."""
        return self.jobs or (self,)

    @property
    def min_tasks(self) -> int:
        return sum(role.replicas.min for role in self.roles.values())

    @property
    def max_tasks(self) -> int:
        return sum(role.replicas.max for role in self.roles.values())


def _check_order(roles: Mapping[str, Role]) -> None:
    waiting = {name: role.starts_after for name, role in roles.items() if role.starts_after}
    for name, others in waiting.items():
        for other in others.keys() - roles.keys():
            message = f"the job has no role {other!r}; {suggestion(other, roles)}"
            raise FieldError(("roles", name, "starts_after"), message)
    while waiting:
        blocked = {name: each for name, each in waiting.items() if each.keys() & waiting.keys()}
        if len(blocked) == len(waiting):
            message = f"{', '.join(blocked)} would wait for each other; remove the cycle"
            raise FieldError(("roles", next(iter(blocked)), "starts_after"), message)
        waiting = blocked


def _commands_optional(info: ValidationInfo) -> bool:
    return bool(info.context and info.context.get("commands_optional"))


def with_dependent_defaults(job: JobSpec | ResolvedJob, fields: dict[str, Any]) -> dict[str, Any]:
    """Spell out the fields whose defaults depend on others, which would otherwise be left out."""
    if job.is_service and job.preemptible:
        fields["preemptible"] = True
    if job.dialect:
        codes = job.exit_codes
        fields["exit_codes"] = {"transient": [*codes.transient], "permanent": [*codes.permanent]}
    return fields
