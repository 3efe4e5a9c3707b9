"""The state of one object that Muster admits, and the job that it amounts to."""

from __future__ import annotations

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

import msgspec

from muster.backends.kubernetes.admission.adapters import Adapter, PodSet
from muster.backends.kubernetes.api.objects import KubeNode, Pod, Unstructured
from muster.backends.kubernetes.external import conventions, pod_roles
from muster.backends.kubernetes.external.desired_job import Roles
from muster.backends.kubernetes.external.objects import ExternalPod, ExternalPodSpec
from muster.backends.kubernetes.pods.patching import Manifest
from muster.model.cluster import ClusterSpec
from muster.model.job.naming import as_job_name
from muster.model.job.resolve import resolve
from muster.model.job.resolved import ResolvedReplicas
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
    planned_from: tuple[str, float] = ("", 0.0)  # the object's version, and when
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
    cluster: ClusterSpec,
    nodes: Mapping[str, KubeNode],
    queues: QueueConfig,
    request_of: Callable[[Manifest], dict[str, int]],
    priorities: Mapping[str, tuple[int, str]],
) -> DesiredJob | None:
    """None if it has no pods. Raises InvalidInput, or msgspec's error for an odd template."""
    assert workload.object is not None
    meta, shapes, classes = workload.object.metadata, {}, []
    for each in (each for each in pod_sets if each.count):
        spec = msgspec.convert(each.spec, ExternalPodSpec)
        shape = pod_roles.shape(cluster, spec, request_of(each.spec), nodes, on_spot=True)
        name = workload.roles.name(each.name, shape)
        shapes[name] = shape.replace(replicas=ResolvedReplicas(min=each.count, max=each.count))
        workload.pod_sets[name] = each
        classes.append(priorities.get(each.spec.get("priorityClassName", ""), (0, "")))
    if not shapes:
        return None
    marks = msgspec.convert({"metadata": msgspec.to_builtins(meta)}, ExternalPod)
    priority, policy = max(classes)
    demand = {name: role.replicas.max for name, role in shapes.items()}
    fields = {
        "name": as_job_name(meta.name) or "pods",
        "queue": conventions.queue_of(marks, None, queues),
        "priority": priority,
        "grace": max(each.spec.get("terminationGracePeriodSeconds", 30) for each in pod_sets),
        "preemptible": conventions.is_preemptible(marks),
        "roles": {name: {"replicas": count} for name, count in demand.items()},
    }
    job = resolve(JobSpec.parse(fields, commands_optional=True)).replace(roles=shapes)
    external = ExternalWorkload(workload.origin, demand, preempts=policy != "Never", suspends=True)
    submitter = Submitter(conventions.user_of(marks), namespace=meta.namespace)
    return DesiredJob(job, submitter, external)
