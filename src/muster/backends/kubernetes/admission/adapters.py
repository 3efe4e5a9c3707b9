"""What each kind of object asks for, which pods are its own, and whether it is over."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

from muster.backends.kubernetes.api.kinds import Kind
from muster.backends.kubernetes.api.objects import Unstructured
from muster.backends.kubernetes.pods.patching import Manifest, merged
from muster.model.errors import Refused
from muster.model.job.pod_patch import at

_KUBEFLOW = "training.kubeflow.org/"
_JOB_SET = "jobset.sigs.k8s.io/"
_SPARK_SIZE = re.compile(r"(\d+)([kmgt]?)i?b?")
_LEAST_SPARK_OVERHEAD = 384  # MiB

RUNTIMES = [
    Kind("trainer.kubeflow.org/v1alpha1", name)
    for name in ("TrainingRuntime", "ClusterTrainingRuntime")
]

Label = tuple[str, str]
Runtimes = Callable[[str, str], Unstructured | None]  # by kind and key


@dataclass(frozen=True, slots=True)
class PodSet:
    name: str
    count: int
    spec: Manifest  # of each pod
    owner: Label  # which its pods have, and only the object's do
    role: Label | None = None  # which tells them from the object's other pods
    is_awaited: bool = True  # its pods are made at once, so the gang is not whole without them


@dataclass(frozen=True, slots=True)
class Adapter:
    kind: Kind
    pod_sets: Callable[[Unstructured, Runtimes], Iterator[PodSet]]
    result: Callable[[Unstructured], tuple[bool, str] | None]  # whether it succeeded, and why
    switch: tuple[str, ...] = ("suspend",)  # its path in `spec`

    def is_suspended(self, workload: Unstructured) -> bool:
        return bool(at(workload.spec, *self.switch))

    def patch(self, *, suspend: bool) -> Manifest:
        part: Any = suspend
        for field in reversed(("spec", *self.switch)):
            part = {field: part}
        return dict(part)


def _by_conditions(workload: Unstructured) -> tuple[bool, str] | None:
    for each in workload.status.get("conditions") or ():
        over = each.get("type") in ("Complete", "Completed", "Succeeded", "Failed")
        if over and each.get("status") == "True":
            return each["type"] != "Failed", each.get("message", "")
    return None


def _parallel(spec: Manifest, succeeded: int = 0) -> int:
    """How many of a Job's pods run at once."""
    width: int = spec.get("parallelism", 1)
    left = width if spec.get("completions") is None else spec["completions"] - succeeded
    return max(min(width, left), 0)


def _job(job: Unstructured, _: Runtimes) -> Iterator[PodSet]:
    owner = next(iter((at(job.spec, "selector", "matchLabels") or {"": ""}).items()))
    count = _parallel(job.spec, job.status.get("succeeded", 0))
    yield PodSet("pod", count, job.spec["template"]["spec"], owner)


def _replicated(spec: Manifest, name: str) -> Iterator[PodSet]:
    in_order = at(spec, "startupPolicy", "startupPolicyOrder") == "InOrder"
    for position, each in enumerate(spec.get("replicatedJobs") or ()):
        job = each["template"]["spec"]
        yield PodSet(
            each["name"],
            each.get("replicas", 1) * _parallel(job),
            job["template"]["spec"],
            (f"{_JOB_SET}jobset-name", name),
            (f"{_JOB_SET}replicatedjob-name", each["name"]),
            not (each.get("dependsOn") or (in_order and position)),
        )


def _job_set(job_set: Unstructured, _: Runtimes) -> Iterator[PodSet]:
    return _replicated(job_set.spec, job_set.metadata.name)


def _train_job(job: Unstructured, runtimes: Runtimes) -> Iterator[PodSet]:
    """Its controller makes a JobSet of the same name from the runtime."""
    reference, trainer = job.spec["runtimeRef"], job.spec.get("trainer") or {}
    kind, name = reference.get("kind", RUNTIMES[1].name), reference["name"]
    key = f"{job.metadata.namespace}/{name}" if kind == RUNTIMES[0].name else name
    if (runtime := runtimes(kind, key)) is None:
        raise Refused.at((), f"waits for {kind} {name}, which does not exist")
    nodes = trainer.get("numNodes") or at(runtime.spec, "mlPolicy", "numNodes") or 1
    launcher_works = bool(at(runtime.spec, "mlPolicy", "mpi", "runLauncherAsNode"))
    for each in _replicated(runtime.spec["template"]["spec"], job.metadata.name):
        count, spec = each.count, each.spec
        if each.name == "node":
            count = max(nodes - launcher_works, 1)
        works = each.name == "node" or (each.name == "launcher" and launcher_works)
        if works and (resources := trainer.get("resourcesPerNode")):
            sized = (_sized(c, resources) for c in spec["containers"])
            spec = spec | {"containers": [*sized]}
        yield PodSet(each.name, count, spec, each.owner, each.role, each.is_awaited)


def _sized(container: Manifest, resources: Manifest) -> Manifest:
    return merged(container, {"resources": resources}) if container["name"] == "node" else container


def _replicas(field: str, job: Unstructured, _: Runtimes) -> Iterator[PodSet]:
    owner = f"{_KUBEFLOW}job-name", job.metadata.name
    label = f"{_KUBEFLOW}{'job-role' if field == 'mpiReplicaSpecs' else 'replica-type'}"
    for role, each in job.spec[field].items():
        name = role.lower()
        yield PodSet(name, each.get("replicas", 1), each["template"]["spec"], owner, (label, name))


def _ray_job(job: Unstructured, _: Runtimes) -> Iterator[PodSet]:
    if (cluster := job.spec.get("rayClusterSpec")) is None:
        raise Refused.at((), "it runs on a Ray cluster that exists, so there is nothing to admit")
    owner = "ray.io/cluster", job.status.get("rayClusterName", "")
    head = cluster["headGroupSpec"]["template"]["spec"]
    yield PodSet("head", 1, head, owner, ("ray.io/group", "headgroup"))
    for each in cluster.get("workerGroupSpecs") or ():
        count = max(each.get("replicas", 0), each.get("minReplicas", 0)) * each.get("numOfHosts", 1)
        role = "ray.io/group", each["groupName"]
        yield PodSet(each["groupName"], count, each["template"]["spec"], owner, role)
    if job.spec.get("submissionMode", "K8sJobMode") == "K8sJobMode":
        usual = {"containers": [{"resources": {"requests": {"cpu": "500m", "memory": "200Mi"}}}]}
        spec = at(job.spec, "submitterPodTemplate", "spec") or usual
        made_by = "batch.kubernetes.io/job-name", job.metadata.name
        yield PodSet("submitter", 1, spec, made_by, is_awaited=False)


def _ray_result(job: Unstructured) -> tuple[bool, str] | None:
    if job.status.get("jobDeploymentStatus") not in ("Complete", "Failed", "ValidationFailed"):
        return None
    return job.status.get("jobStatus") == "SUCCEEDED", job.status.get("message", "")


def _spark(application: Unstructured, _: Runtimes) -> Iterator[PodSet]:
    spec, owner = application.spec, ("sparkoperator.k8s.io/app-name", application.metadata.name)
    dynamic = spec.get("dynamicAllocation") or {}
    stated = at(spec, "executor", "instances")
    count = 1 if stated is None else stated
    if dynamic.get("enabled"):
        count = max(stated or 0, dynamic.get("initialExecutors", 0), dynamic.get("minExecutors", 0))
    for role, size in (("driver", 1), ("executor", count)):
        is_awaited = role == "driver" or not dynamic.get("enabled")
        yield PodSet(role, size, _spark_pod(spec, role), owner, ("spark-role", role), is_awaited)


def _spark_pod(spec: Manifest, role: str) -> Manifest:
    """As Spark sizes it."""
    own, settings = spec.get(role) or {}, spec.get("sparkConf") or {}

    def setting(field: str, usual: object = None) -> Any:
        return own.get(field) or settings.get(f"spark.{role}.{field}") or usual

    heap, is_jvm = _mebibytes(setting("memory", "1g")), spec.get("type") in ("Java", "Scala")
    factor = float(spec.get("memoryOverheadFactor") or (0.1 if is_jvm else 0.4))
    overhead = max(int(heap * factor), _LEAST_SPARK_OVERHEAD)
    memory = heap + _mebibytes(setting("memoryOverhead", overhead))
    requests = {"cpu": own.get("coreRequest") or setting("cores", 1), "memory": f"{memory}Mi"}
    if gpu := own.get("gpu"):
        requests[gpu["name"]] = gpu["quantity"]
    placement = {key: own[key] for key in ("nodeSelector", "tolerations", "affinity") if key in own}
    containers = [{"resources": {"requests": requests}}, *(own.get("sidecars") or ())]
    common = {"nodeSelector": spec.get("nodeSelector") or {}}
    template = at(own, "template", "spec") or {}
    return merged(template, common, placement) | {"containers": containers}


def _mebibytes(written: object) -> int:
    if (size := _SPARK_SIZE.fullmatch(str(written).lower())) is None:
        raise Refused.at((), f"{written} is not a size of memory such as 512m or 2g")
    return math.ceil(int(size[1]) * 1024.0 ** ("kmgt".index(size[2] or "m") - 1))


def _spark_result(application: Unstructured) -> tuple[bool, str] | None:
    state: Mapping[str, str] = application.status.get("applicationState") or {}
    if state.get("state") not in ("COMPLETED", "FAILED"):
        return None
    return state["state"] == "COMPLETED", state.get("errorMessage", "")


def _kubeflow(name: str, version: str = "v1") -> Adapter:
    field = f"{name.removesuffix('Job').lower().replace('xgboost', 'xgb')}ReplicaSpecs"
    kind = Kind(f"kubeflow.org/{version}", name)
    return Adapter(kind, partial(_replicas, field), _by_conditions, ("runPolicy", "suspend"))


ADAPTERS = {
    adapter.kind.name: adapter
    for adapter in (
        Adapter(Kind("batch/v1", "Job"), _job, _by_conditions),
        Adapter(Kind("jobset.x-k8s.io/v1alpha2", "JobSet"), _job_set, _by_conditions),
        *map(_kubeflow, ("PyTorchJob", "TFJob", "XGBoostJob", "JAXJob", "PaddleJob")),
        _kubeflow("MPIJob", "v2beta1"),
        Adapter(Kind("trainer.kubeflow.org/v1alpha1", "TrainJob"), _train_job, _by_conditions),
        Adapter(Kind("ray.io/v1", "RayJob"), _ray_job, _ray_result),
        Adapter(Kind("sparkoperator.k8s.io/v1beta2", "SparkApplication"), _spark, _spark_result),
    )
}
