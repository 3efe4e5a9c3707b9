"""The labels and annotations by which pods speak to Muster, Volcano, YuniKorn and coscheduling."""

from __future__ import annotations

import re
from typing import NamedTuple

import msgspec

from muster.backends.kubernetes.external.objects import ExternalPod, PodGroup, TaskGroup
from muster.backends.kubernetes.pods import names
from muster.model.errors import InvalidInput, quoted
from muster.model.job.naming import as_job_name
from muster.model.queue.spec import QueueConfig

SLOT = f"{names.PREFIX}seat"  # set with the binding, so it outlives any server
GROUP = f"{names.PREFIX}group"
MIN_MEMBERS = f"{names.PREFIX}min-members"
PREEMPTIBLE = f"{names.PREFIX}preemptible"
EXECUTORS = f"{names.PREFIX}executors"
EXECUTOR_RESOURCES = f"{names.PREFIX}executor-resources"

VOLCANO = "scheduling.volcano.sh/v1beta1"
COSCHEDULING = "scheduling.x-k8s.io/v1alpha1"
LABELLED, SINGLE = "label", "pod"
DRIVER, EXECUTOR = "driver", "executor"

_YUNIKORN = "yunikorn.apache.org/"
_TASK_GROUPS = f"{_YUNIKORN}task-groups"
_OLD_COSCHEDULING = "pod-group.scheduling.sigs.k8s.io/"
_APPLICATION = (f"{_YUNIKORN}app-id", "applicationId", "spark-app-selector")
_KUEUE = "kueue.x-k8s.io/"
QUEUE_LABELS = (names.QUEUE, f"{_KUEUE}queue-name")  # of what is to be admitted
QUEUE_SELECTORS = (QUEUE_LABELS[0], f"!{QUEUE_LABELS[0]},{QUEUE_LABELS[1]}")  # no object has both
_QUEUE = (*QUEUE_LABELS, "scheduling.volcano.sh/queue-name", f"{_YUNIKORN}queue")
_ROLE = (
    names.ROLE,
    "spark-role",
    "volcano.sh/task-spec",
    f"{_YUNIKORN}task-group-name",
    "training.kubeflow.org/replica-type",
)


class GroupKey(NamedTuple):
    namespace: str
    kind: str  # the API of its PodGroup, or else LABELLED or SINGLE
    name: str

    @property
    def has_object(self) -> bool:
        return self.kind in (VOLCANO, COSCHEDULING)


def group_of(pod: ExternalPod) -> GroupKey:
    namespace = pod.metadata.namespace
    if name := pod.mark("scheduling.k8s.io/group-name"):
        return GroupKey(namespace, VOLCANO, name)
    if name := pod.mark("scheduling.x-k8s.io/pod-group"):
        return GroupKey(namespace, COSCHEDULING, name)
    if name := pod.mark(GROUP, f"{_OLD_COSCHEDULING}name", f"{_KUEUE}pod-group-name"):
        return GroupKey(namespace, LABELLED, name)
    # An application's id alone promises no gang, so its pods must not count as elastic replicas.
    related = spark_role(pod) or pod.mark(_TASK_GROUPS, f"{_YUNIKORN}task-group-name")
    if related and (name := pod.mark(*_APPLICATION)):
        return GroupKey(namespace, LABELLED, name)
    return GroupKey(namespace, SINGLE, pod.metadata.uid)


def spark_role(pod: ExternalPod) -> str | None:
    role = pod.metadata.labels.get("spark-role")
    return role if role in (DRIVER, EXECUTOR) else None


def role_of(pod: ExternalPod) -> str:
    return pod.mark(*_ROLE) or "pod"


def task_group_of(pod: ExternalPod) -> str | None:
    return pod.mark(f"{_YUNIKORN}task-group-name")


def job_name(key: GroupKey, pod: ExternalPod) -> str:
    owner = next((o.name for o in pod.metadata.owner_references if o.controller), None)
    own = (owner or pod.metadata.name) if key.kind == SINGLE else key.name
    written = pod.mark(names.JOB_NAME, "spark-app-name") or own
    return as_job_name(written) or "pods"


def queue_of(pod: ExternalPod, group: PodGroup | None, queues: QueueConfig) -> str | None:
    """Volcano writes `default` where none is named, and YuniKorn's paths begin with `root`.

    YuniKorn also reads the label `queue`, which many a pod has for a purpose of its own.
    """
    of_group = group.spec.queue if group and group.spec.queue != "default" else None
    named = pod.mark(names.QUEUE) or of_group or pod.mark(*_QUEUE)
    if not named and (plain := pod.mark("queue")):
        named = plain if plain.startswith("root.") or queues.lists(queues.spelt_out(plain)) else ""
    path = (named or "").removeprefix("root.")
    is_meant = pod.mark(names.QUEUE) and queues.lists("default")
    return path if path and (path != "default" or is_meant) else None


def user_of(pod: ExternalPod) -> str:
    """A pod can claim any user, so the name counts only within its namespace."""
    user = pod.mark(names.USER, f"{_YUNIKORN}username")
    if user is None and (signed := pod.mark(f"{_YUNIKORN}user.info")):
        found = re.search(r'"user"\s*:\s*"([^"\\]+)"', signed)
        user = found[1] if found else None
    return f"{pod.metadata.namespace}:{user[:200]}" if user else pod.metadata.namespace


def is_preemptible(pod: ExternalPod) -> bool:
    """As in Volcano, a value that cannot be read protects the pod."""
    stated = pod.mark(PREEMPTIBLE, "volcano.sh/preemptable", f"{_YUNIKORN}allow-preemption")
    return spark_role(pod) != DRIVER if stated is None else stated.lower() in ("true", "t", "1")


def min_members(pod: ExternalPod) -> int | None:
    others = f"{_OLD_COSCHEDULING}min-available", f"{_KUEUE}pod-group-total-count"
    return count_in(pod, MIN_MEMBERS, *others)


def count_in(pod: ExternalPod, *keys: str) -> int | None:
    for key in keys:
        if (written := pod.mark(key)) is not None:
            if not re.fullmatch(r"[0-9]{1,5}", written):
                raise InvalidInput.at((key,), f"{quoted(written)} must be a whole number")
            return int(written)
    return None


def task_groups(pod: ExternalPod) -> tuple[TaskGroup, ...]:
    try:
        return msgspec.json.decode(pod.mark(_TASK_GROUPS) or "[]", type=tuple[TaskGroup, ...])
    except msgspec.DecodeError as error:
        raise InvalidInput.at((_TASK_GROUPS,), str(error)) from None


def placeholder_timeout(pod: ExternalPod) -> float | None:
    parameters = pod.mark(f"{_YUNIKORN}schedulingPolicyParameters") or ""
    found = re.search(r"placeholderTimeoutInSeconds=([0-9]{1,9})", parameters)
    return float(found[1]) if found else None
