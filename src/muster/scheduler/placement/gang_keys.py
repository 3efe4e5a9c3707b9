"""Tells which jobs ask the same of nodes. It is on the path of every submission."""

from __future__ import annotations

from collections.abc import Hashable
from operator import attrgetter

from muster.model.job.placement import RolePlacement
from muster.model.job.spec import JobSpec
from muster.scheduler.state.queue_tree import Queue

_MAX_RECENT = 1024

# Not from a model's `vars`: those of a slim job lack the fields that it leaves at their defaults.
_ROLE_FIELDS = attrgetter(*RolePlacement.model_fields)
_SIZE_FIELDS = attrgetter("replicas", "resources", "ports", "overhead")
_JOB_FIELDS = attrgetter(
    *RolePlacement.model_fields, "within", "prefer_within", "together", "best_effort"
)


class GangKeys:
    """Remembers recent specs, since each is seen when it is admitted and again when it is added."""

    def __init__(self) -> None:
        self._recent: dict[int, tuple[JobSpec, Hashable]] = {}

    def of(self, spec: JobSpec, queue: Queue) -> Hashable:
        """Equal for jobs that compile to the same gang."""
        known = self._recent.get(id(spec))
        if known is None or known[0] is not spec:  # a copy of the scheduler has other ids
            if len(self._recent) >= _MAX_RECENT:
                self._recent.clear()
            known = self._recent[id(spec)] = spec, _demands(spec)
        return queue.constraints, known[1]


def _demands(spec: JobSpec) -> Hashable:
    fields = _JOB_FIELDS(spec)
    key: list[Hashable] = [_frozen(fields) if any(fields) else None]
    for name, role in spec.roles.items():
        fields, (replicas, resources, ports, overhead) = _ROLE_FIELDS(role), _SIZE_FIELDS(role)
        key += name, replicas.min, replicas.max, *resources.items(), *ports.values()
        key += _frozen(fields) if any(fields) else None, *overhead.items()
    return tuple(key)


def _frozen(fields: tuple[object, ...]) -> Hashable:
    return tuple([tuple(field.items()) if type(field) is dict else field for field in fields])
