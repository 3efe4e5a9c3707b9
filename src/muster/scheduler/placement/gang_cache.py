"""Compiled gangs, so that jobs that ask for the same thing share one."""

from __future__ import annotations

from collections.abc import Collection, Hashable
from dataclasses import replace
from operator import attrgetter

from muster.model.job.resolved import ResolvedJob, ResolvedPlacement
from muster.scheduler.placement.cluster import Cluster
from muster.scheduler.placement.filters import HOME, label_of
from muster.scheduler.placement.gangs import Gang, compile_gang, one_more
from muster.scheduler.state.jobs import JobInfo
from muster.scheduler.state.queue_tree import Queue

_ROLE_FIELDS = attrgetter(*ResolvedPlacement.__struct_fields__)
_JOB_FIELDS = attrgetter(
    *ResolvedPlacement.__struct_fields__, "within", "prefer_within", "together", "best_effort"
)


def gang_key(spec: ResolvedJob, queue: Queue) -> Hashable:
    """Equal for jobs that compile to the same gang."""
    fields = _JOB_FIELDS(spec)
    key: list[Hashable] = [queue.constraints, _hashable(fields) if any(fields) else None]
    for name, role in spec.roles.items():
        fields = _ROLE_FIELDS(role)
        key += name, role.replicas, *role.resources.items(), *role.ports.values()
        key += _hashable(fields) if any(fields) else None, *role.overhead.items()
    return tuple(key)


def _hashable(fields: tuple[object, ...]) -> Hashable:
    return tuple([tuple(field.items()) if isinstance(field, dict) else field for field in fields])


class GangCache:
    def __init__(self, cluster: Cluster) -> None:
        self.gangs: dict[Hashable, Gang] = {}
        self._cluster = cluster

    def gang(self, spec: ResolvedJob, queue: Queue, user: str) -> Gang:
        key = gang_key(spec, queue)
        gang = self.gangs.get(key)
        if gang is None:
            gang = self.gangs[key] = compile_gang(spec, queue, self._cluster)
        if gang.sociable:
            rules = (rule for part in gang.roles.values() for rule in part.rules)
            if any(rule.job == spec.name for rule in rules):
                return self.named(gang, user, spec.name)
        return gang

    def named(self, gang: Gang, user: str, name: str) -> Gang:
        """The same gang, for jobs that some affinity rule speaks of by name."""
        key = (gang, user, name)
        if key not in self.gangs:
            self.gangs[key] = replace(gang, sociable=True, named=True)
        return self.gangs[key]

    def growth(self, job: JobInfo, role: str) -> Gang:
        gang, node = job.gang, job.home
        labels = (HOME if self._cluster.traits.many_clusters else None, gang.within)
        place = tuple((key, (label_of(node, key) or "",)) for key in labels if key and node)
        key = (gang, role, place, job.id if gang.sociable else None)
        if key not in self.gangs:
            self.gangs[key] = one_more(gang, role, place)
        return self.gangs[key]

    def keep(self, gangs: Collection[Gang]) -> None:
        self.gangs = {key: gang for key, gang in self.gangs.items() if gang in gangs}
