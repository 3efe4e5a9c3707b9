"""Decides what job a group's pods amount to."""

from __future__ import annotations

import math
import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import count

from muster.backends.kubernetes.api.objects import Affinity, KubeNode
from muster.backends.kubernetes.external import conventions, pod_roles
from muster.backends.kubernetes.external.conventions import GroupKey
from muster.backends.kubernetes.external.objects import (
    ExternalPod,
    ExternalPodSpec,
    PodGroup,
)
from muster.backends.kubernetes.external.pod_roles import request_of
from muster.backends.kubernetes.filters import pod_affinity
from muster.backends.kubernetes.nodes.pod_requests import PODS, amounts, excess
from muster.backends.kubernetes.pods import devices
from muster.model.cluster import ClusterSpec
from muster.model.errors import InvalidInput, quoted
from muster.model.job.resolve import resolve
from muster.model.job.resolved import ResolvedJob, ResolvedReplicas, ResolvedRole
from muster.model.job.spec import JobSpec
from muster.model.queue.spec import QueueConfig
from muster.model.resources import CPU, GPU, MEMORY, Resources
from muster.model.state.external import DesiredJob
from muster.model.state.job import ExternalWorkload, Submitter
from muster.model.units import MILLI, counted

HELD = "held"  # begins the name of each role whose slots are for pods that are still to come
_ONE = ResolvedReplicas(min=1, max=1)
SPARK_EXECUTORS = 2  # Spark's own default, of the same default size as its driver
_MAX_SLOTS = 1000

_Pods = list[tuple[ExternalPod, str]]


class Roles:
    """Names the shapes of one group. A name never changes its meaning while the group lives."""

    def __init__(self) -> None:
        self.shapes: dict[str, ResolvedRole] = {}
        self._names: dict[tuple[str, str], str] = {}

    def recall(self, spec: ResolvedJob) -> None:
        for name, role in spec.roles.items():
            shape = self.shapes[name] = role.replace(replicas=_ONE)
            self._names[name.partition("_")[0], repr(shape)] = name

    def name(self, word: str, shape: ResolvedRole) -> str:
        base = re.sub(r"^[^a-z]+|[^a-z0-9-]", "", word.lower())[:24] or "pod"
        key = base, repr(shape)
        if key not in self._names:
            choices = (f"{base}_{n}" if n > 1 else base for n in count(1))
            self._names[key] = next(name for name in choices if name not in self.shapes)
            self.shapes[self._names[key]] = shape
        return self._names[key]

    def name_for_pod(self, pod: ExternalPod, shape: ResolvedRole) -> str:
        word = conventions.role_of(pod)
        return self.name("pod" if is_held(word.lower()) else word, shape)


def is_held(role: str) -> bool:
    return role.partition("_")[0] == HELD


@dataclass(frozen=True, slots=True)
class GroupSnapshot:
    """A group at one moment."""

    key: GroupKey
    origin: str
    pods: Sequence[tuple[ExternalPod, str]]  # those that wait or have a slot, each with its role
    succeeded: int
    group: PodGroup | None
    max_guessed: int  # executors to hold slots for, if the driver does not state their number
    queues: QueueConfig


@dataclass(frozen=True, slots=True)
class Plan:
    desired: DesiredJob
    held: Mapping[str, int]  # by role: how many slots are still kept for pods to come
    guessed: bool


def plan(
    cluster: ClusterSpec, nodes: Mapping[str, KubeNode], snapshot: GroupSnapshot, roles: Roles
) -> Plan:
    """Raises InvalidInput for labels that cannot be read."""
    pods = sorted(snapshot.pods, key=lambda entry: _arrival(entry[0]))
    lead = pods[0][0]
    first, rest, lacks = _gang(snapshot, pods)
    demand, minimum = Counter(role for _, role in pods), Counter(role for _, role in first)

    held: Counter[str] = Counter()
    guessed = False
    starters = [pod for pod, _ in first]
    reserved = _reserved_for(cluster, starters, snapshot.group, snapshot.max_guessed)
    for each in () if snapshot.succeeded else reserved:
        arrived, rest, left = _take(rest, each.slots, each.taken_by)
        minimum.update(role for _, role in arrived)
        if left > 0:
            slot = pod_roles.shape(cluster, each.spec, each.request, nodes, on_spot=True)
            held[roles.name(HELD, slot)] += left
            guessed |= each.guessed

    protected = {role for pod, role in pods if not conventions.is_preemptible(pod)}
    loose = any(conventions.spark_role(pod) for pod, _ in pods)
    sizes = {
        name: ResolvedReplicas(min=minimum[name] + held[name], max=maximum)
        for name, maximum in (demand + held).items()
    }
    stated = {name: {"replicas": {"min": n.min, "max": n.max}} for name, n in sizes.items()}
    fields = {
        "name": conventions.job_name(snapshot.key, lead),
        "queue": conventions.queue_of(lead, snapshot.group, snapshot.queues),
        "priority": lead.spec.priority,
        "grace": max(pod.spec.termination_grace_period_seconds for pod, _ in pods),
        "preemptible": loose or not protected,
        "within": pod_affinity.shared_place([pod for pod, _ in pods]),
        "roles": stated,
    }
    shapes = {name: roles.shapes[name].replace(replicas=size) for name, size in sizes.items()}
    spec = resolve(JobSpec.parse(fields, commands_optional=True)).replace(roles=shapes)
    pinned = tuple(sorted({*protected, *held})) if loose else ()
    submitter = Submitter(conventions.user_of(lead), namespace=snapshot.key.namespace)
    preempts = all(pod.spec.preemption_policy != "Never" for pod, _ in pods)
    workload = ExternalWorkload(snapshot.origin, dict(demand), loose, pinned, preempts=preempts)
    return Plan(DesiredJob(spec, submitter, workload, lacks), held, guessed)


def _gang(snapshot: GroupSnapshot, pods: _Pods) -> tuple[_Pods, _Pods, str | None]:
    """The pods that must start together, the others, and what the gang lacks."""
    group, key = snapshot.group, snapshot.key
    if group is None and key.has_object:
        absent = f"waits for PodGroup {key.name} ({key.kind}), which does not exist"
        return pods[:1], pods[1:], absent
    stated = group.spec.min_member if group else conventions.min_members(pods[0][0]) or 1
    size = max(stated - snapshot.succeeded, 1)  # a pod that has done its part is not waited for
    by_role = Counter(group.spec.min_task_member if group and not snapshot.succeeded else {})
    named: _Pods = []
    others: _Pods = []
    for entry in pods:
        role = conventions.role_of(entry[0])
        (named if by_role[role] > 0 else others).append(entry)
        by_role[role] -= 1
    more = max(size - len(named), 0)
    lacks = None
    if short := +by_role:
        role, missing = min(short.items())
        lacks = f"waits for {counted(missing, 'more pod')} of role {role} to be created"
    elif len(pods) < size:
        lacks = f"waits for its gang: {len(pods)} of {size} pods have been created"
    return named + others[:more], others[more:], lacks


def _take(
    pods: _Pods, slots: int, taken_by: Callable[[ExternalPod], float]
) -> tuple[_Pods, _Pods, int]:
    """The pods for which these slots were meant, the others, and how many slots remain."""
    left = float(slots)
    meant: _Pods = []
    others: _Pods = []
    for entry in pods:
        share = taken_by(entry[0]) if left >= 1 else 0
        (meant if share else others).append(entry)
        left = round(left - share, 6)
    return meant, others, math.floor(left)


def _arrival(pod: ExternalPod) -> tuple[bool, bool, float, int, str]:
    """Creation times are in whole seconds; within one, `exec-2` goes before `exec-10`."""
    created, name = pod.metadata.creation_timestamp, pod.metadata.name
    is_driver = conventions.spark_role(pod) == conventions.DRIVER
    return not is_driver, pod.waiting, created.timestamp() if created else 0.0, len(name), name


@dataclass(frozen=True, slots=True)
class ReservedCapacity:
    """What a group asks for ahead of its pods, such as a driver for its executors."""

    slots: int
    request: Mapping[str, int]  # of each slot
    spec: ExternalPodSpec  # says where the slots may be
    taken_by: Callable[[ExternalPod], float]  # how many of the slots a pod stands for
    guessed: bool = False


def _reserved_for(
    cluster: ClusterSpec, first: Sequence[ExternalPod], group: PodGroup | None, max_guessed: int
) -> Iterator[ReservedCapacity]:
    """`first` has the pods that start first in any case. Capacity is held for the rest."""
    lead = first[0]
    stated = group.spec.min_resources if group else None
    if listed := conventions.task_groups(lead):
        present = Counter(map(conventions.task_group_of, first))
        for each in listed:
            spec = ExternalPodSpec(
                node_selector=each.node_selector,
                affinity=each.affinity or Affinity(),
                tolerations=each.tolerations,
            )
            request = _in_musters_terms(cluster, each.min_resource, "task-groups") | {PODS: 1}
            missing = each.min_member - present[each.name]
            yield ReservedCapacity(missing, request, spec, _member(each.name))
    elif stated:
        total = _in_musters_terms(cluster, stated, "minResources")
        yield from _slices(cluster, total, first)
    elif conventions.spark_role(lead) == conventions.DRIVER:
        count = conventions.count_in(lead, conventions.EXECUTORS)
        request = request_of(cluster, lead.spec) | _executor_resources(lead)
        slots = max_guessed if count is None else count
        yield ReservedCapacity(slots, request, _beside(lead), lambda _: 1, guessed=count is None)


def _slices(
    cluster: ClusterSpec, total: Mapping[str, int], first: Sequence[ExternalPod]
) -> Iterator[ReservedCapacity]:
    """A total says nothing of pods' sizes, so it is held in parts no larger than the first pod."""
    used: Counter[str] = Counter()
    for pod in first:
        used.update(request_of(cluster, pod.spec))
    if not (rest := excess(total, used)):
        return
    lead = request_of(cluster, first[0].spec)
    sizes = (rest.get(name, 0) / lead[name] for name in (CPU, MEMORY) if lead.get(name))
    slots = math.ceil(rest.get(GPU, 0) / MILLI) or math.ceil(max(sizes, default=1))
    slots = min(max(slots, 1), _MAX_SLOTS)
    each = {name: -(-amount // slots) for name, amount in rest.items()}
    each |= {GPU: MILLI * math.ceil(each[GPU] / MILLI)} if each.get(GPU, 0) > MILLI else {}

    def taken_by(pod: ExternalPod) -> float:
        request = request_of(cluster, pod.spec)
        return max(request.get(name, 0) * slots / amount for name, amount in rest.items())

    yield ReservedCapacity(slots, each | {PODS: 1}, _beside(first[0]), taken_by)


def _member(task_group: str) -> Callable[[ExternalPod], float]:
    return lambda pod: conventions.task_group_of(pod) == task_group


def _beside(pod: ExternalPod) -> ExternalPodSpec:
    """Any node that the pod tolerates: its selector may be for drivers alone."""
    return ExternalPodSpec(tolerations=pod.spec.tolerations)


def _in_musters_terms(
    cluster: ClusterSpec, written: Mapping[str, str | int | float], field: str
) -> dict[str, int]:
    # Volcano's controllers also write the totals under the names that quotas use.
    own = {k: v for k, v in written.items() if not k.startswith(("count/", "limits.", "requests."))}
    try:
        return devices.from_kubernetes(cluster, amounts(own))
    except ValueError as error:
        raise InvalidInput.at((field,), str(error)) from None


def _executor_resources(driver: ExternalPod) -> dict[str, int]:
    written = driver.mark(conventions.EXECUTOR_RESOURCES) or ""
    entries = [entry.partition("=") for entry in written.split(",") if entry.strip()]
    try:
        return dict(Resources.parse({name.strip(): amount for name, _, amount in entries}))
    except ValueError as error:
        message = f"{quoted(written)} is not like cpu=4,memory=9Gi: {error}"
        raise InvalidInput.at((conventions.EXECUTOR_RESOURCES,), message) from None
