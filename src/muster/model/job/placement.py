"""The job file's fields that say where tasks may run."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, field_validator, model_validator

from muster.model.base import (
    Duration,
    FieldError,
    LabelKey,
    Name,
    Spec,
    Text,
    Whole,
    one_or_many,
    one_or_many_texts,
    parse_text,
)
from muster.model.errors import FieldPath, suggestion
from muster.model.node import NODE_LABEL

Strategy = Literal["pack", "best_fit", "spread", "load"]


def _one_or_any_of(value: object) -> str | tuple[str, ...]:
    if not isinstance(value, list | tuple):
        return parse_text(value)
    if not value:
        raise ValueError("the list is empty; give at least one value")
    return tuple(parse_text(item) for item in value)


Labels = Annotated[
    dict[LabelKey, Annotated[str | tuple[str, ...], BeforeValidator(_one_or_any_of)]],
    Field(max_length=64),
]
Texts = Annotated[tuple[Text, ...], Field(max_length=1000), BeforeValidator(one_or_many_texts)]


class Affinity(Spec):
    """Other tasks to run beside: those of a role of this job, or those of other jobs."""

    role: Text | None = None
    """A role of this job or, with `job`, of that one."""
    job: Name | None = None
    """The name of running jobs, or their `known_as`."""
    per: LabelKey = NODE_LABEL
    """What counts as the same place: the node, or one value of a label such as `rack`."""
    required: bool = True
    """If false, the rule is kept where it can be."""

    @model_validator(mode="after")
    def _names_something(self) -> Self:
        if self.role is None and self.job is None:
            raise ValueError("name the other tasks with `role`, `job` or both")
        return self


class AntiAffinity(Affinity):
    """Other tasks to keep away from."""

    at_most: Whole = Field(default=0, ge=0)
    """How many of them a task may share its place with."""


class RolePlacement(Spec):
    """At the top of a job these fields hold for every role, and a role may add to them."""

    select: Labels = Field(default_factory=dict)
    """Labels that a node must have. A list allows any of its values, and `*` any value."""
    avoid: Labels = Field(default_factory=dict)
    """Labels that a node must not have."""
    prefer: Labels = Field(default_factory=dict)
    """Labels that make a node a better choice."""
    tolerate: Texts = ()
    """Taints to ignore: `key`, `key=value`, or `*` for all."""
    arch: Texts = ()
    """CPU architectures that it runs on, such as `amd64`."""
    gpu_model: Texts = ()
    """GPU models that it runs on, such as `A100`."""
    data: Texts = ()
    """Data sets that it reads. Nodes that hold them are a better choice."""
    placement: Strategy | None = None
    """How to choose among nodes that fit. Default: the queue's, or `pack` (bin packing)."""
    max_per: dict[LabelKey, Annotated[Whole, Field(ge=1)]] = Field(default_factory=dict)
    """The most tasks on one node, or per value of a label: `{node: 1, rack: 4}`."""
    affinity: Annotated[
        tuple[Affinity, ...], Field(max_length=16), BeforeValidator(one_or_many)
    ] = ()
    """Run only beside these tasks."""
    anti_affinity: Annotated[
        tuple[AntiAffinity, ...], Field(max_length=16), BeforeValidator(one_or_many)
    ] = ()
    """Do not run beside these tasks."""

    @field_validator("avoid", "prefer", mode="before")
    @classmethod
    def _without_commas(cls, labels: object) -> object:
        """No label has such a value, so the rule would do nothing."""
        for key, value in labels.items() if isinstance(labels, Mapping) else ():
            try:
                one_or_many_texts(value)
            except ValueError as error:
                raise FieldError((key,), str(error)) from None
        return labels


class JobPlacement(RolePlacement):
    known_as: Name | None = None
    """The name by which affinity rules refer to it and its members. Many jobs may share it."""
    within: LabelKey | None = None
    """Keep the whole gang on nodes that share one value of this label."""
    prefer_within: Annotated[
        tuple[LabelKey, ...], Field(max_length=8), BeforeValidator(one_or_many)
    ] = ()
    """Like `within`, but only where it fits. With `[rack, zone]`, a zone is second best."""
    together: Texts = ()
    """Roles that talk to each other, and so are mixed on as few nodes as possible."""
    max_wait: Duration | None = None
    """After waiting this long, the job goes first and capacity is reserved for it."""
    best_effort: bool = False
    """Run on CPU and memory that others requested but do not use, and be preempted first."""

    @model_validator(mode="after")
    def _check_role_names(self) -> Self:
        roles: Mapping[str, RolePlacement] = getattr(self, "roles", {})
        for at, name in self._named_roles(roles):
            if name is not None and name not in roles:
                raise FieldError(at, f"the job has no role {name!r}; {suggestion(name, roles)}")
        if self.best_effort and not getattr(self, "preemptible", True):
            raise FieldError(("best_effort",), "needs a preemptible job; drop one of the two")
        return self

    def _named_roles(
        self, roles: Mapping[str, RolePlacement]
    ) -> Iterator[tuple[FieldPath, str | None]]:
        for position, name in enumerate(self.together):
            yield ("together", position), name
        for name, owner in (("", self), *roles.items()):
            if owner.affinity or owner.anti_affinity:
                at = ("roles", name) if name else ()
                for kind in ("affinity", "anti_affinity"):
                    for position, rule in enumerate(getattr(owner, kind)):
                        yield (*at, kind, position, "role"), None if rule.job else rule.role
