"""What a job asks of nodes, compiled once and shared by all the jobs that ask the same."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Iterator
from dataclasses import replace
from functools import reduce
from operator import attrgetter

from muster.model.job.resolved import (
    ResolvedAntiAffinity,
    ResolvedJob,
    ResolvedPlacement,
    ResolvedRole,
)
from muster.model.node import ARCH_LABEL, GPU_MODEL_LABEL
from muster.model.resources import GPU, GPU_MEMORY
from muster.model.units import MILLI
from muster.scheduler.placement.cluster import Cluster
from muster.scheduler.requests.filters import ANY, HOME, Filter, Terms, label_of, terms
from muster.scheduler.requests.gangs import (
    AffinityRule,
    Gang,
    PlacementOption,
    RoleRequest,
    TaskRequest,
)
from muster.scheduler.requests.resource_vector import (
    CPU_AND_MEMORY,
    ONE_JOB,
    TO_SPARE,
    ResourceVector,
    least,
)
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


def compile_gang(spec: ResolvedJob, queue: Queue, cluster: Cluster) -> Gang:
    roles = {name: _part(name, role, spec, queue, cluster) for name, role in spec.roles.items()}
    _mirror_aversions(roles)
    parts = _in_placing_order([part for part in roles.values() if part.count], cluster)
    return Gang(
        parts=parts,
        roles=roles,
        charge=ONE_JOB + sum(part.need.charge * part.count for part in parts),
        amounts=sum(part.need.amounts * part.count for part in parts),
        smallest=reduce(least, (part.need.amounts for part in parts)),
        size=sum(part.count for part in parts),
        within=spec.within,
        prefer_within=spec.prefer_within,
        together=spec.together,
        best_effort=spec.best_effort,
        elastic=any(part.count < part.most for part in roles.values()),
        sociable=any(part.rules for part in roles.values()),
    )


def one_more(gang: Gang, role: str, place: Terms) -> Gang:
    """One more task of a role, in the place (cluster, rack) that the job is tied to."""
    return gang.alone(replace(gang.roles[role].narrowed(place), count=1))


def _part(
    name: str, role: ResolvedRole, spec: ResolvedJob, queue: Queue, cluster: Cluster
) -> RoleRequest:
    select, tolerate, strategy = queue.constraints
    for owner in (spec, role):
        select += terms(owner.select)
        select += terms({ARCH_LABEL: owner.arch, GPU_MODEL_LABEL: owner.gpu_model})
    if spec.within:
        select += ((spec.within, (ANY,)),)
    tolerated = tuple(sorted({*tolerate, *spec.tolerate, *role.tolerate}))
    required = Filter(select, terms(spec.avoid) + terms(role.avoid), tolerated)

    sized = _needs_by_gpu_size(role, spec.best_effort, cluster)
    strategy = "spare" if spec.best_effort else role.placement or spec.placement or strategy
    options = tuple(
        PlacementOption(wanted._replace(gpu_sizes=sizes), need, strategy)
        for wanted in _preferences(required, spec, role, cluster.traits.soft_taints)
        for sizes, need in sized
    )
    if role.resources.get(GPU_MEMORY):
        required = required._replace(gpu_sizes=sum((sizes or () for sizes, _ in sized), ()))
    need = sized[-1][1]
    models = next((values for key, values in select if key == GPU_MODEL_LABEL), ())
    kind = (need.gpu, need.cpu, () if ANY in models else models) if need.gpu else None
    rules = (*_rules(spec, None), *_rules(role, name))
    return RoleRequest(
        name, role.replicas.min, role.replicas.max, required, need, options, rules, kind
    )


def _needs_by_gpu_size(
    role: ResolvedRole, best_effort: bool, cluster: Cluster
) -> list[tuple[tuple[int, ...] | None, TaskRequest]]:
    """A share by memory is a different part of each size of GPU. The smallest size comes first."""
    ports = frozenset(role.ports.values()) - {0}

    def need(amounts: ResourceVector, charge: ResourceVector) -> TaskRequest:
        if best_effort:
            borrowed = amounts & CPU_AND_MEMORY
            amounts += (borrowed << TO_SPARE) - borrowed
        return TaskRequest(amounts, charge, ports)

    amounts, memory = cluster.layout.pack(role.request), role.resources.get(GPU_MEMORY)
    if not memory:
        return [(None, need(amounts, amounts))]
    sizes = tuple(size for size in cluster.traits.gpu_sizes if size >= memory)
    if role.resources.get(GPU) or not sizes:
        return [(sizes, need(amounts, amounts))]
    shares = [-(-memory * MILLI // size) for size in sizes]
    return [
        ((size,), need(amounts + share, amounts + shares[0]))
        for size, share in zip(sizes, shares, strict=True)
    ]


def _preferences(
    required: Filter, spec: ResolvedJob, role: ResolvedRole, soft_taints: bool
) -> list[Filter]:
    """Nodes that grant every wish, then those that grant one, then any."""
    labels, data = terms(spec.prefer) + terms(role.prefer), spec.data + role.data
    wishes = [
        required.narrowed(labels)._replace(data=data),
        *(required._replace(data=(name,)) for name in data[:4]),
        *(required.narrowed((term,)) for term in labels[:4]),
        required,
    ]
    choosy = [wish._replace(choosy=True) for wish in wishes] if soft_taints else []
    return list(dict.fromkeys(choosy + wishes))


def _rules(owner: ResolvedPlacement, role: str | None) -> Iterator[AffinityRule]:
    for label, most in owner.max_per.items():
        yield AffinityRule(None, role, label, most - 1)
    for rule in (*owner.affinity, *owner.anti_affinity):
        at_most = rule.at_most if isinstance(rule, ResolvedAntiAffinity) else None
        yield AffinityRule(rule.job, rule.role, rule.per, at_most, rule.required)


def _mirror_aversions(roles: dict[str, RoleRequest]) -> None:
    """If one role keeps away from another, it does not matter which is placed first."""
    for name, part in roles.items():
        for rule in part.rules:
            if rule.job is None and rule.at_most == 0 and rule.role not in (None, name):
                other = roles[rule.role or name]
                if (mirrored := rule._replace(role=name)) not in other.rules:
                    other.rules += (mirrored,)


def _in_placing_order(parts: list[RoleRequest], cluster: Cluster) -> tuple[RoleRequest, ...]:
    """Roles that others go by, then those that fewest nodes suit, then the largest."""
    if len(parts) == 1:
        return tuple(parts)
    guides = {
        rule.role
        for part in parts
        for rule in part.rules
        if rule.job is None and rule.role != part.role and rule.at_most != 0
    }

    def urgency(part: RoleRequest) -> tuple[float, ...]:
        choice = len(cluster.pool(part.filter).members)
        return part.role in guides, -choice, part.need.gpu, cluster.share(part.need.charge)

    return tuple(sorted(parts, key=urgency, reverse=True))
