"""Room that a group has asked for ahead of its pods, such as a driver's for its executors."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from muster.backends.kubernetes.external import conventions
from muster.backends.kubernetes.external.objects import (
    Affinity,
    ExternalPod,
    ExternalPodSpec,
    PodGroup,
)
from muster.backends.kubernetes.external.pod_roles import request_of
from muster.backends.kubernetes.nodes.pod_requests import PODS, amounts, excess
from muster.backends.kubernetes.pods import devices
from muster.model.cluster import ClusterSpec
from muster.model.errors import InvalidInput, quoted
from muster.model.resources import CPU, GPU, MEMORY, Resources
from muster.model.units import MILLI

SPARK_EXECUTORS = 2  # Spark's own default, of the same default size as its driver
_MAX_SEATS = 1000


@dataclass(frozen=True, slots=True)
class ReservedCapacity:
    seats: int
    request: Mapping[str, int]  # of each seat
    spec: ExternalPodSpec  # says where the seats may be
    taken_by: Callable[[ExternalPod], float]  # how many of the seats a pod stands for
    guessed: bool = False


def held_room(
    cluster: ClusterSpec, first: Sequence[ExternalPod], group: PodGroup | None, most_guessed: int
) -> Iterator[ReservedCapacity]:
    """`first` has the pods that start first in any case. Room is held for the rest."""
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
            yield ReservedCapacity(
                each.min_member - present[each.name], request, spec, _member(each.name)
            )
    elif stated:
        total = _in_musters_terms(cluster, stated, "minResources")
        yield from _slices(cluster, total, first)
    elif conventions.spark_role(lead) == conventions.DRIVER:
        count = conventions.count_in(lead, conventions.EXECUTORS)
        request = request_of(cluster, lead.spec) | _executor_resources(lead)
        seats = most_guessed if count is None else count
        yield ReservedCapacity(seats, request, _beside(lead), lambda _: 1, guessed=count is None)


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
    seats = math.ceil(rest.get(GPU, 0) / MILLI) or math.ceil(max(sizes, default=1))
    seats = min(max(seats, 1), _MAX_SEATS)
    each = {name: -(-amount // seats) for name, amount in rest.items()}
    each |= {GPU: MILLI * math.ceil(each[GPU] / MILLI)} if each.get(GPU, 0) > MILLI else {}

    def taken_by(pod: ExternalPod) -> float:
        request = request_of(cluster, pod.spec)
        return max(request.get(name, 0) * seats / amount for name, amount in rest.items())

    yield ReservedCapacity(seats, each | {PODS: 1}, _beside(first[0]), taken_by)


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
