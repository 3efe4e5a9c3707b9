"""An object's `metadata`, with the labels and annotations that schedulers read."""

from __future__ import annotations

from muster.formats.importers.assembly import SUSPENDED, job_name
from muster.formats.parsing.fields import Field, Fields, compact
from muster.model.units import format_duration

KUEUE = "kueue.x-k8s.io/"
_QUEUES = (
    f"{KUEUE}queue-name",
    "scheduling.volcano.sh/queue-name",
    "yunikorn.apache.org/queue",
    "queue",
)
_PREEMPTIBLE = ("volcano.sh/preemptable", "yunikorn.apache.org/allow-preemption")
_TOPOLOGIES = {
    f"{KUEUE}podset-required-topology": "within",
    f"{KUEUE}podset-preferred-topology": "prefer_within",
}
# What the API server and kubectl add, as in the output of `kubectl get -o yaml`.
_SERVER_FIELDS = (
    "creationTimestamp", "generation", "managedFields", "resourceVersion", "selfLink", "uid",
)  # fmt: skip
_LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"
HOSTNAME_LABEL = "kubernetes.io/hostname"


def name_of(manifest: Field) -> str:
    metadata = manifest["metadata"]
    metadata.skip(*_SERVER_FIELDS)
    metadata["annotations"].skip(_LAST_APPLIED)
    field = metadata["name"] or metadata["generateName"]
    return job_name(field, field.text().rstrip("-")) if field else ""


def refuse_suspended(manifest: Field, suspend: Field) -> None:
    """For Kueue, that is only how a job waits in its queue."""
    if suspend.boolean() and not manifest["metadata"]["labels"][f"{KUEUE}queue-name"]:
        suspend.refuse(SUSPENDED)


def identity(manifest: Field) -> Fields:
    """The fields of a job that come from its object's metadata."""
    metadata = manifest["metadata"]
    job = compact(name=name_of(manifest)) | scheduling(metadata)
    job |= priority(metadata["labels"][f"{KUEUE}priority-class"])
    if limit := metadata["labels"][f"{KUEUE}max-exec-time-seconds"].integer():
        job["timeout"] = format_duration(limit)
    namespace = metadata["namespace"].text()
    # The image's working directory is where such a job expects to start.
    job["pod"] = compact(namespace=None if namespace == "default" else namespace, ship_code=False)
    return job


def scheduling(metadata: Field) -> Fields:
    job: Fields = {}
    for entries in (metadata["annotations"], metadata["labels"]):
        for key in reversed(_QUEUES):
            if entries[key]:
                job["queue"] = queue_path(entries[key])
        if not all(entries[key].boolean(True) for key in _PREEMPTIBLE):
            job["preemptible"] = False
        for key, field in _TOPOLOGIES.items():
            if entries[key]:
                job[field] = topology_key(entries[key])
    return compact(**job)


def queue_path(field: Field) -> str | None:
    """None for `default`, so that Muster's queue rules choose."""
    path = field.text().removeprefix("root.")
    return None if path in ("", "default") else field.located(path)


def topology_key(field: Field) -> str:
    return "node" if field.text() == HOSTNAME_LABEL else field.text()


def priority(field: Field) -> Fields:
    if field.text() in field.reader.priorities:
        return {"priority": field.located(int(field.reader.priorities[field.text()]))}
    field.ignore("its PriorityClass is not in this file; add it, or give its value with --priority")
    return {}
