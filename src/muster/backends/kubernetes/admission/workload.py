"""The state of one object that Muster admits, and the job that it amounts to."""

from __future__ import annotations

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

import msgspec

from muster.backends.kubernetes.admission.adapters import Adapter, PodSet
from muster.backends.kubernetes.api.objects import Pod, Unstructured
from muster.backends.kubernetes.external import conventions
from muster.backends.kubernetes.external.desired_job import Roles
from muster.backends.kubernetes.external.objects import ExternalPod
from muster.backends.kubernetes.pods.patching import Manifest
from muster.model.job.naming import as_job_name
from muster.model.job.resolve import resolve
from muster.model.job.resolved import ResolvedJob, ResolvedReplicas, ResolvedRole
from muster.model.job.spec import JobSpec
from muster.model.queue.spec import QueueConfig
from muster.model.state.external import DesiredJob, ExternalAnswer
from muster.model.state.job import Attempt, ExternalWorkload, Job, Submitter


@dataclass(slots=True, eq=False)
class Allocation:
    """Capacity for one pod at a time. It follows that pod to its node."""

    attempt: Attempt
    charged: dict[str, int]  # by Kubernetes' names
    node: str
    has_started: bool
    pod: Pod | None = None


@dataclass(slots=True, eq=False)
class Workload:
    origin: str
    adapter: Adapter
    object: Unstructured | None = None  # None once it is deleted
    pod_sets: dict[str, PodSet] = field(default_factory=dict)  # by role
    roles: Roles = field(default_factory=Roles)
    allocations: dict[str, Allocation] = field(default_factory=dict)  # by the attempt's name
    spent: set[str] = field(default_factory=set)
    job: Job | None = None
    planned: DesiredJob | None = None
    planned_from: tuple[Any, ...] | None = None
    problem: str | None = None
    sent: DesiredJob | None = None
    unanswered: int = 0
    answer: ExternalAnswer | None = None
    cause_posted: str = ""
    ask_at: float = 0.0
    ask_every: float = 0.0
    switched: tuple[bool, int] | None = None  # what `suspend` was set to, and at which generation
    progress_at: float = field(default_factory=time.monotonic)
    is_stopping: bool = False
    put_back: str = ""  # why, if it did not come up
    is_cancelled: bool = False


def desired_job(
    workload: Workload,
    pod_sets: Sequence[PodSet],
    queues: QueueConfig,
    shape_of: Callable[[Manifest], ResolvedRole],
    priorities: Mapping[str, tuple[int, str]],
) -> DesiredJob | None:
    """None if it has no pods. Raises InvalidInput, or msgspec's error for an odd template."""
    assert workload.object is not None
    meta, shapes, classes = workload.object.metadata, {}, []
    for each in (each for each in pod_sets if each.count):
        shape = shape_of(each.spec)
        name = workload.roles.name(each.name, shape)
        shapes[name] = shape.replace(replicas=ResolvedReplicas(min=each.count, max=each.count))
        workload.pod_sets[name] = each
        classes.append(priorities.get(each.spec.get("priorityClassName", ""), (0, "")))
    if not shapes:
        return None
    stated = {"namespace": meta.namespace, "labels": meta.labels, "annotations": meta.annotations}
    marks = msgspec.convert({"metadata": stated}, ExternalPod)
    priority, policy = max(classes)
    demand = {name: role.replicas.max for name, role in shapes.items()}
    usual = _usual_job(
        conventions.queue_of(marks, None, queues),
        priority,
        max(each.spec.get("terminationGracePeriodSeconds", 30) for each in pod_sets),
        conventions.is_preemptible(marks),
        tuple(demand.items()),
    )
    job = usual.replace(name=as_job_name(meta.name) or "pods", roles=shapes)
    external = ExternalWorkload(workload.origin, demand, preempts=policy != "Never", suspends=True)
    submitter = Submitter(conventions.user_of(marks), namespace=meta.namespace)
    return DesiredJob(job, submitter, external)


@lru_cache(maxsize=1024)
def _usual_job(
    queue: str | None,
    priority: int,
    grace: int,
    preemptible: bool,
    sizes: tuple[tuple[str, int], ...],
) -> ResolvedJob:
    """Objects come by the thousand, and most are alike but for their names."""
    fields = {"queue": queue, "priority": priority, "grace": grace, "preemptible": preemptible}
    roles = {name: {"replicas": count} for name, count in sizes}
    return resolve(
        JobSpec.parse({"name": "pods", "roles": roles, **fields}, commands_optional=True)
    )
