"""Compiles a job into a gang, which is cached and shared by all jobs that ask for the same."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Iterator
from dataclasses import replace
from functools import reduce
from operator import attrgetter

from muster.model.job.resolved import ResolvedJob, ResolvedPlacement, ResolvedRole
from muster.model.node import ARCH_LABEL, GPU_MODEL_LABEL
from muster.model.resources import GPU, GPU_MEMORY
from muster.model.units import MILLI
from muster.scheduler.placement.cluster import Cluster
from muster.scheduler.requests.filters import ANY, CLUSTER_KEY, Filter, label_of, terms
from muster.scheduler.requests.gangs import (
    AffinityRule,
    Gang,
    PlacementOption,
    RoleRequest,
    TaskRequest,
)
from muster.scheduler.resources import ONE_JOB, ZERO, ResourceVector, as_spare, minimum
from muster.scheduler.state.jobs import JobInfo
from muster.scheduler.state.queue_tree import Queue

_MAX_RECENT_SPECS = 1024
_ROLE_FIELDS = attrgetter(*ResolvedPlacement.__struct_fields__)
_JOB_FIELDS = attrgetter(
    *ResolvedPlacement.__struct_fields__, "within", "prefer_within", "together", "best_effort"
)


def _spec_key(spec: ResolvedJob) -> Hashable:
    fields = _JOB_FIELDS(spec)
    key: list[Hashable] = [_hashable(fields) if any(fields) else None]
    for name, role in spec.roles.items():
        fields, size = _ROLE_FIELDS(role), role.replicas
        key += name, size.min, size.max, size.run_all, *role.resources.items(), *role.ports.values()
        key += _hashable(fields) if any(fields) else None, *role.overhead.items()
    return tuple(key)


def _hashable(fields: tuple[object, ...]) -> Hashable:
    return tuple([tuple(field.items()) if isinstance(field, dict) else field for field in fields])


class GangCache:
    def __init__(self, cluster: Cluster) -> None:
        self.gangs: dict[Hashable, Gang] = {}
        self._cluster = cluster
        self._recent: dict[int, tuple[ResolvedJob, Hashable]] = {}  # by `id`

    def key(self, spec: ResolvedJob, queue: Queue) -> Hashable:
        """Equal for jobs with the same gang. Remembered, since admission asks for it too."""
        known = self._recent.get(id(spec))
        if known is None or known[0] is not spec:  # a copy of the scheduler has other ids
            if len(self._recent) >= _MAX_RECENT_SPECS:
                self._recent.clear()
            known = self._recent[id(spec)] = spec, _spec_key(spec)
        return queue.constraints, known[1]

    def gang(self, spec: ResolvedJob, queue: Queue, user: str) -> Gang:
        if (gang := self.gangs.get(key := self.key(spec, queue))) is None:
            gang = self.gangs[key] = compile_gang(spec, queue, self._cluster)
        if gang.has_affinity:
            rules = (rule for role_req in gang.roles.values() for rule in role_req.rules)
            if any(rule.job == spec.affinity_name for rule in rules):
                return self.named(gang, user, spec.affinity_name)
        return gang

    def named(self, gang: Gang, user: str, name: str) -> Gang:
        """A copy of the gang for the jobs of one name, which an affinity rule refers to."""
        key = (gang, user, name)
        if key not in self.gangs:
            self.gangs[key] = replace(gang, has_affinity=True, named=True)
        return self.gangs[key]

    def growth(self, job: JobInfo, role: str) -> Gang:
        """One more task of a role, in the cluster or rack that the job is tied to."""
        gang, anchor = job.gang, job.anchor_node
        labels = (CLUSTER_KEY if self._cluster.features.many_clusters else None, gang.within)
        domain = tuple((key, (label_of(anchor, key) or "",)) for key in labels if key and anchor)
        key = (gang, role, domain, job.id if gang.has_affinity else None)
        if key not in self.gangs:
            self.gangs[key] = gang.only_role(replace(gang.roles[role].narrowed(domain), count=1))
        return self.gangs[key]

    def keep(self, gangs: Collection[Gang]) -> None:
        self.gangs = {key: gang for key, gang in self.gangs.items() if gang in gangs}


def compile_gang(spec: ResolvedJob, queue: Queue, cluster: Cluster) -> Gang:
    roles = {name: _compile_role(name, spec, queue, cluster) for name in spec.roles}
    _mirror_anti_affinity(roles)
    role_reqs = _in_placing_order([r for r in roles.values() if r.count], cluster)
    return Gang(
        role_reqs=role_reqs,
        roles=roles,
        charge=ONE_JOB + sum((r.resreq.charge * r.count for r in role_reqs), ZERO),
        amounts=sum((r.resreq.amounts * r.count for r in role_reqs), ZERO),
        smallest=reduce(minimum, (role_req.resreq.amounts for role_req in role_reqs)),
        size=sum(role_req.count for role_req in role_reqs),
        within=spec.within,
        prefer_within=spec.prefer_within,
        together=spec.together,
        best_effort=spec.best_effort,
        elastic=any(role_req.count < role_req.max_count for role_req in roles.values()),
        has_affinity=any(role_req.rules for role_req in roles.values()),
    )


def _compile_role(name: str, spec: ResolvedJob, queue: Queue, cluster: Cluster) -> RoleRequest:
    role = spec.roles[name]
    select, tolerate, strategy = queue.constraints
    for owner in (spec, role):
        select += terms(owner.select)
        select += terms({ARCH_LABEL: owner.arch, GPU_MODEL_LABEL: owner.gpu_model})
    if spec.within:
        select += ((spec.within, (ANY,)),)
    tolerated = tuple(sorted({*tolerate, *spec.tolerate, *role.tolerate}))
    required = Filter(select, terms(spec.avoid) + terms(role.avoid), tolerated)

    sized = _resreqs_by_gpu_size(role, spec.best_effort, cluster)
    strategy = "spare" if spec.best_effort else role.placement or spec.placement or strategy
    options = tuple(
        PlacementOption(wanted._replace(gpu_sizes=sizes), resreq, strategy)
        for wanted in _preferences(required, spec, role, cluster.features.soft_taints)
        for sizes, resreq in sized
    )
    if role.resources.get(GPU_MEMORY):
        required = required._replace(gpu_sizes=sum((sizes or () for sizes, _ in sized), ()))
    resreq = sized[-1][1]
    models = next((values for key, values in select if key == GPU_MODEL_LABEL), ())
    kind = (resreq.gpu, resreq.cpu, () if ANY in models else models) if resreq.gpu else None
    rules = (*_rules(spec, None), *_rules(role, name))
    size = role.replicas  # the lifecycle asks for each task that is owed, so those are no growth
    limit = size.max if size.elastic else size.min
    return RoleRequest(name, size.min, limit, required, resreq, options, rules, kind)


def _resreqs_by_gpu_size(
    role: ResolvedRole, best_effort: bool, cluster: Cluster
) -> list[tuple[tuple[int, ...] | None, TaskRequest]]:
    """A request for GPU memory is a different fraction of each GPU size. Smallest size first."""
    ports = frozenset(role.ports.values()) - {0}

    def resreq(amounts: ResourceVector, charge: ResourceVector) -> TaskRequest:
        return TaskRequest(as_spare(amounts) if best_effort else amounts, charge, ports)

    amounts, memory = cluster.layout.pack(role.request), role.resources.get(GPU_MEMORY)
    if not memory:
        return [(None, resreq(amounts, amounts))]
    sizes = tuple(size for size in cluster.features.gpu_sizes if size >= memory)
    if role.resources.get(GPU) or not sizes:
        return [(sizes, resreq(amounts, amounts))]
    fractions = [ResourceVector(-(-memory * MILLI // size)) for size in sizes]
    return [
        ((size,), resreq(amounts + fraction, amounts + fractions[0]))
        for size, fraction in zip(sizes, fractions, strict=True)
    ]


def _preferences(
    required: Filter, spec: ResolvedJob, role: ResolvedRole, soft_taints: bool
) -> list[Filter]:
    """Filters for the nodes that meet all preferences, then one of them, then none."""
    labels, data = terms(spec.prefer) + terms(role.prefer), spec.data + role.data
    filters = [
        required.narrowed(labels)._replace(data=data),
        *(required._replace(data=(name,)) for name in data[:4]),
        *(required.narrowed((term,)) for term in labels[:4]),
        required,
    ]
    untainted = [each._replace(avoid_soft_taints=True) for each in filters] if soft_taints else []
    return list(dict.fromkeys(untainted + filters))


def _rules(owner: ResolvedPlacement, role: str | None) -> Iterator[AffinityRule]:
    for label, cap in owner.max_per.items():
        yield AffinityRule(None, role, label, cap - 1)
    for rule in (*owner.affinity, *owner.anti_affinity):
        at_most = getattr(rule, "at_most", None)  # only anti-affinity has one
        yield AffinityRule(rule.job, rule.role, rule.per, at_most, rule.required)


def _mirror_anti_affinity(roles: dict[str, RoleRequest]) -> None:
    """Make anti-affinity between roles mutual, so that placement order does not matter."""
    for name, role_req in roles.items():
        for rule in role_req.rules:
            if rule.job is None and rule.at_most == 0 and rule.role not in (None, name):
                other = roles[rule.role or name]
                if (mirrored := rule._replace(role=name)) not in other.rules:
                    other.rules += (mirrored,)


def _in_placing_order(role_reqs: list[RoleRequest], cluster: Cluster) -> tuple[RoleRequest, ...]:
    """Roles that others' rules refer to, then those with the fewest nodes, then the largest."""
    if len(role_reqs) == 1:
        return tuple(role_reqs)
    anchors = {
        rule.role
        for role_req in role_reqs
        for rule in role_req.rules
        if rule.job is None and rule.role != role_req.role and rule.at_most != 0
    }

    def placing_key(role_req: RoleRequest) -> tuple[float, ...]:
        nodes, resreq = len(cluster.node_set(role_req.filter).numbers), role_req.resreq
        return (role_req.role in anchors, -nodes, resreq.gpu, cluster.share(resreq.charge))

    return tuple(sorted(role_reqs, key=placing_key, reverse=True))
