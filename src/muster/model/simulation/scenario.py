"""The scenario file: a cluster, its queues, and what happens to them."""

from __future__ import annotations

from contextlib import suppress
from typing import Annotated, Any, Self

from pydantic import (
    BeforeValidator,
    Field,
    ModelWrapValidatorHandler,
    ValidationError,
    ValidationInfo,
    field_validator,
    model_validator,
)

from muster.model.base import Duration, FieldError, LabelKey, Name, Spec, Text, Whole, one_or_many
from muster.model.job.spec import JobSpec
from muster.model.node import Node, Taint
from muster.model.queue.spec import QueueConfig
from muster.model.resources import CPU, GPU, Resources
from muster.model.simulation.workload import MAX_JOBS, MAX_NODES, Action
from muster.model.units import MILLI

_UNLIMITED_CPU = 1_000_000 * MILLI
_Texts = Annotated[tuple[Text, ...], BeforeValidator(one_or_many)]


class NodeGroup(Spec):
    name: Name = "node"
    count: Whole | None = Field(default=None, ge=0, le=MAX_NODES)
    """Makes `name-0`, `name-1` and so on. Without it, the one node has the name as it is."""
    resources: Resources
    """What each node has. Without `cpu` it has plenty, since every task needs some."""
    labels: dict[LabelKey, Text] = Field(default_factory=dict)
    cluster: Name = "default"
    taints: Annotated[tuple[Taint, ...], BeforeValidator(one_or_many)] = ()
    data: _Texts = ()
    """Names of the data sets that the nodes hold."""

    @field_validator("resources")
    @classmethod
    def _whole_gpus(cls, resources: Resources) -> Resources:
        if resources.get(GPU, 0) % MILLI:
            raise FieldError((GPU,), "a node has a whole number of GPUs")
        return resources

    def nodes(self) -> list[Node]:
        resources = Resources({CPU: _UNLIMITED_CPU, **self.resources})
        return [
            Node(name, resources, self.labels, self.cluster, taints=self.taints, data=self.data)
            for name in numbered(self.name, self.count)
        ]


class _PerJobFields(Spec):
    """What usually differs between the jobs of a long list."""

    name: Name = "job"
    at: Duration = 0.0
    """When it is submitted."""
    runs: Duration | None = None
    """How long its work takes, at any size. Without it, the job never ends by itself."""
    user: Text = Field(default="user", min_length=1, max_length=256)


_PER_JOB_FIELDS = tuple(_PerJobFields.model_fields)


class ScenarioJob(_PerJobFields, JobSpec):
    groups: _Texts = ()
    namespace: Name | None = None
    count: Whole | None = Field(default=None, ge=0, le=MAX_JOBS)
    """Submits `name-0`, `name-1` and so on. Without it, the one job has the name as it is."""
    every: Duration = 0.0
    """The time between two of those copies."""
    exit_delay: Duration | None = None
    """Overrides the scenario's."""

    @model_validator(mode="after")
    def _can_be_simulated(self) -> Self:
        for field in ("array", "schedule", "jobs", "after_end", "after_failure"):
            if getattr(self, field):
                raise FieldError((field,), "a scenario has `count`, `every` and `after` instead")
        return self

    @model_validator(mode="wrap")
    @classmethod
    def _reuse_validated(
        cls, data: Any, validate: ModelWrapValidatorHandler[Self], info: ValidationInfo
    ) -> Self:
        """Validate each distinct request once, if the context has `requests` to keep them in."""
        requests: dict[str, Self] | None = (info.context or {}).get("requests")
        if requests is None or not isinstance(data, dict):
            return validate(data)
        request = dict(data)
        per_job = {name: request.pop(name) for name in _PER_JOB_FIELDS if name in request}
        if earlier := requests.get(key := repr(request)):
            with suppress(ValidationError):  # validating the whole job says what is wrong
                return earlier.model_copy(update=vars(_PerJobFields.model_validate(per_job)))
        requests[key] = validate(data)
        return requests[key]


class ScenarioEvent(Spec):
    """Each action takes a name or a list. A group's name stands for all its nodes or jobs."""

    at: Duration = 0.0
    fail: _Texts = ()
    """These nodes go down, and their tasks are lost."""
    recover: _Texts = ()
    """These nodes are up, and take tasks again."""
    drain: _Texts = ()
    """These nodes keep their tasks and take no new ones."""
    cancel: _Texts = ()
    """These jobs are cancelled."""

    @model_validator(mode="after")
    def _does_something(self) -> Self:
        if not any(self.targets(action) for action in Action):
            raise ValueError("say what happens: `fail`, `recover` or `drain` a node, or `cancel`")
        return self

    def targets(self, action: Action) -> tuple[str, ...]:
        names: tuple[str, ...] = getattr(self, action.value)
        return names


class Scenario(QueueConfig):
    """Every field of the queue file may be given too."""

    nodes: tuple[NodeGroup, ...]
    jobs: tuple[ScenarioJob, ...] = ()
    events: tuple[ScenarioEvent, ...] = ()
    drop_waiting: bool = False
    """Cancel a job that cannot start on arrival, as packing studies do."""
    until: Duration | None = None
    """Stop at this time, rather than when nothing more can happen."""
    exit_delay: Duration = 0.0
    """How long a task takes to exit when it is told to, up to its job's `grace`."""

    @model_validator(mode="after")
    def _within_limits(self) -> Self:
        for field, entries, limit in (
            ("nodes", self.nodes, MAX_NODES),
            ("jobs", self.jobs, MAX_JOBS),
        ):
            total = sum(1 if entry.count is None else entry.count for entry in entries)
            if total > limit:
                raise FieldError((field,), f"makes {total:,} {field}; the limit is {limit:,}")
            if field == "nodes" and not total:
                raise FieldError((field,), "add one, such as `{name: n, resources: {cpu: 8}}`")
        return self

    def queue_config(self) -> QueueConfig:
        fields = {name: getattr(self, name) for name in QueueConfig.model_fields}
        return QueueConfig.model_construct(self.model_fields_set & fields.keys(), **fields)


def numbered(name: str, count: int | None) -> list[str]:
    return [name] if count is None else [f"{name}-{number}" for number in range(count)]
