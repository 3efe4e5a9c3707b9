"""The downward API: what a pod reads of its own fields, where Muster's pod would have others."""

from __future__ import annotations

import re
from collections.abc import Mapping

from muster.formats.parsing.fields import Field, Fields
from muster.model.errors import InvalidInput
from muster.model.job.dialects import POD_NAME
from muster.model.job.pod_patch import in_units
from muster.model.resources import Resources

NAME = "metadata.name"
COMPLETION_INDEX = "batch.kubernetes.io/job-completion-index"
# By a field's path, or by the key of a label or annotation that another controller puts on a pod.
USUAL: Mapping[str, str | None] = {
    NAME: f"$({POD_NAME})",
    COMPLETION_INDEX: "$(MUSTER_INDEX)",
    "batch.kubernetes.io/job-name": "$(MUSTER_JOB_NAME)",
    "job-name": "$(MUSTER_JOB_NAME)",
    "training.kubeflow.org/job-name": "$(MUSTER_JOB_NAME)",
    "training.kubeflow.org/replica-index": "$(MUSTER_INDEX)",
    "training.kubeflow.org/replica-type": "$(MUSTER_ROLE)",
    "volcano.sh/job-name": "$(MUSTER_JOB_NAME)",
    "volcano.sh/task-index": "$(MUSTER_INDEX)",
    "volcano.sh/task-spec": "$(MUSTER_ROLE)",
    **dict.fromkeys(
        ("replica-index", "pytorch-replica-index", "tf-replica-index"), "$(MUSTER_INDEX)"
    ),
    **dict.fromkeys(("controller-uid", "batch.kubernetes.io/controller-uid"), "$(MUSTER_JOB)"),
}
_CONTROLLERS = re.compile(r"[\w.-]*(volcano\.sh|kubeflow\.org|sigs\.k8s\.io|x-k8s\.io|ray\.io)/.*")


def value_of(source: Field, container: Field, known: Mapping[str, str | None]) -> str | None:
    """None where only the kubelet can tell."""
    if reference := source["resourceFieldRef"]:
        return _resource(reference, container)
    path = source["fieldRef"]["fieldPath"]
    found = re.fullmatch(r"metadata\.(?:labels|annotations)\['(.*)'\]", path.text())
    key = found[1] if found else path.text()
    if (value := known.get(key)) is None:
        if _CONTROLLERS.fullmatch(key):
            path.refuse("another controller sets this, and Muster's pods lack it")
        return None
    source.skip()
    return path.located(value)


def rewritten(container: Field, known: Mapping[str, str | None]) -> Fields:
    """A copy of a container that runs beside the task's own."""
    copy: Fields = container.copy()
    for position, entry in enumerate(container["env"].items()):
        if (source := entry["valueFrom"])["fieldRef"] and (
            value := value_of(source, container, known)
        ):
            copy["env"][position] = {"name": entry["name"].text(), "value": value}
    return copy


def _resource(reference: Field, container: Field) -> str | None:
    if reference["containerName"].text(own := container["name"].text()) != own:
        reference["containerName"].refuse("a task reads only its own container's resources")
    kind, _, name = reference["resource"].required().text().partition(".")
    stated = container["resources"][kind][name] or container["resources"]["limits"][name]
    if not stated:
        return "0" if kind == "requests" else None
    try:
        return in_units(Resources.parse({name: stated.text()}), reference.copy())
    except (InvalidInput, ValueError) as error:
        raise reference.error(str(error)) from None
