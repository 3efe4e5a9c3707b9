"""Decides what job a group's pods amount to."""

from __future__ import annotations

import math
import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import count

from muster.backends.kubernetes.api.objects import KubeNode
from muster.backends.kubernetes.external import conventions, pod_affinity, pod_roles
from muster.backends.kubernetes.external.conventions import GroupKey
from muster.backends.kubernetes.external.objects import ExternalPod, PodGroup
from muster.backends.kubernetes.external.reserved_capacity import held_room
from muster.model.cluster import ClusterSpec
from muster.model.job.resolve import resolve
from muster.model.job.resolved import ResolvedJob, ResolvedReplicas, ResolvedRole
from muster.model.job.spec import JobSpec
from muster.model.state.external import DesiredJob
from muster.model.state.job import ExternalWorkload, Submitter
from muster.model.units import counted

HELD = "held"  # begins the name of each role whose seats are for pods that are still to come
_ONE = ResolvedReplicas(min=1, max=1)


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
    pods: Sequence[tuple[ExternalPod, str]]  # those that wait or have a seat, each with its role
    succeeded: int
    group: PodGroup | None
    most_guessed: int  # executors to hold room for, where nothing says how many there will be


@dataclass(frozen=True, slots=True)
class Plan:
    wish: DesiredJob
    held: Mapping[str, int]  # by role: how many seats are still kept for pods to come
    guessed: bool


def plan(
    cluster: ClusterSpec, nodes: Mapping[str, KubeNode], party: GroupSnapshot, roles: Roles
) -> Plan:
    """Raises InvalidInput for labels that cannot be read."""
    pods = sorted(party.pods, key=lambda entry: _arrival(entry[0]))
    lead = pods[0][0]
    first, rest, lacks = _gang(party, pods)
    demand, least = Counter(role for _, role in pods), Counter(role for _, role in first)

    held: Counter[str] = Counter()
    guessed = False
    starters = [pod for pod, _ in first]
    for room in (
        () if party.succeeded else held_room(cluster, starters, party.group, party.most_guessed)
    ):
        arrived, rest, left = _take(rest, room.seats, room.taken_by)
        least.update(role for _, role in arrived)
        if left > 0:
            seat = pod_roles.shape(cluster, room.spec, room.request, nodes, on_spot=True)
            held[roles.name(HELD, seat)] += left
            guessed |= room.guessed

    protected = {role for pod, role in pods if not conventions.is_preemptible(pod)}
    loose = any(conventions.spark_role(pod) for pod, _ in pods)
    sizes = {
        name: ResolvedReplicas(min=(least + held)[name], max=most)
        for name, most in (demand + held).items()
    }
    written = JobSpec.parse(
        {
            "name": conventions.job_name(party.key, lead),
            "queue": conventions.queue_of(lead, party.group),
            "priority": lead.spec.priority,
            "grace": max(pod.spec.termination_grace_period_seconds for pod, _ in pods),
            "preemptible": loose or not protected,
            "within": pod_affinity.shared_place([pod for pod, _ in pods]),
            "roles": {
                name: {"replicas": {"min": n.min, "max": n.max}} for name, n in sizes.items()
            },
        },
        commands_optional=True,
    )
    shapes = {name: roles.shapes[name].replace(replicas=size) for name, size in sizes.items()}
    spec = resolve(written).replace(roles=shapes)
    pinned = tuple(sorted({*protected, *held})) if loose else ()
    submitter = Submitter(conventions.user_of(lead), namespace=party.key.namespace)
    return Plan(
        DesiredJob(
            spec, submitter, ExternalWorkload(party.origin, dict(demand), loose, pinned), lacks
        ),
        held,
        guessed,
    )


_Pods = list[tuple[ExternalPod, str]]


def _gang(party: GroupSnapshot, pods: _Pods) -> tuple[_Pods, _Pods, str | None]:
    """The pods that must start together, the others, and what the gang lacks."""
    group, key = party.group, party.key
    if group is None and key.has_object:
        return (
            pods[:1],
            pods[1:],
            f"waits for PodGroup {key.name} ({key.kind}), which does not exist",
        )
    stated = group.spec.min_member if group else conventions.min_members(pods[0][0]) or 1
    size = max(stated - party.succeeded, 1)  # a pod that has done its part is not waited for
    by_role = Counter(group.spec.min_task_member if group and not party.succeeded else {})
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
    pods: _Pods, seats: int, taken_by: Callable[[ExternalPod], float]
) -> tuple[_Pods, _Pods, int]:
    """The pods for which these seats were meant, the others, and how many seats remain."""
    left = float(seats)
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
