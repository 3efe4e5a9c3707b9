"""A container's command, variables and resources."""

from __future__ import annotations

import re
from contextlib import suppress
from dataclasses import dataclass, field

from muster.formats.parsing.fields import Field, Fields
from muster.model.job.dialects import ENTRYPOINT
from muster.model.units import parse_bytes, parse_thousandths

_GPUS = ("nvidia.com/gpu", "volcano.sh/vgpu-number", "volcano.sh/gpu-number")
# Labels and annotations that other controllers put on a pod, and that its variables may read.
_MARKS = {
    "batch.kubernetes.io/job-completion-index": "$(JOB_COMPLETION_INDEX)",
    "batch.kubernetes.io/job-name": "$(MUSTER_JOB_NAME)",
    "job-name": "$(MUSTER_JOB_NAME)",
    "training.kubeflow.org/job-name": "$(MUSTER_JOB_NAME)",
    "training.kubeflow.org/replica-index": "$(MUSTER_INDEX)",
    "training.kubeflow.org/replica-type": "$(MUSTER_ROLE)",
    "volcano.sh/job-name": "$(MUSTER_JOB_NAME)",
    "volcano.sh/task-index": "$(MUSTER_INDEX)",
    "volcano.sh/task-spec": "$(MUSTER_ROLE)",
}


@dataclass(slots=True)
class Variables:
    plain: Fields = field(default_factory=dict)
    secrets: Fields = field(default_factory=dict)
    patched: list[Fields] = field(default_factory=list)  # only the kubelet knows their values


def command(container: Field) -> list[str]:
    program = [word.words() for word in container["command"].items()]
    arguments = [word.words() for word in container["args"].items()]
    return [*(program or [container.gives(ENTRYPOINT)]), *arguments]


def variables(env: Field) -> Variables:
    found, unknown = Variables(), set[str]()
    for entry in env.items():
        name, source = entry["name"].required().text(), entry["valueFrom"]
        secret = source["secretKeyRef"]
        value = _mark(source["fieldRef"]) if source else entry["value"].words()
        if secret and not secret["optional"].flag():
            reference = f"{secret['name'].required().text()}/{secret['key'].required().text()}"
            found.secrets[name] = secret.gives(reference)
            unknown.add(name)
        elif value is None or any(f"$({other})" in value for other in unknown):
            found.patched.append(entry.copy())
            unknown.add(name)
        elif name == "CUDA_VISIBLE_DEVICES":
            entry.ignore("Muster gives each task its own GPUs")
        else:
            found.plain[name] = value
    return found


def resources(written: Field) -> tuple[Fields, Fields]:
    """The role's `resources`, and the limits that lie above them."""
    requests, limits = written["requests"].entries(), written["limits"].entries()
    amounts, higher = {}, {}
    for name, stated in (limits | requests).items():  # a limit alone is also the request
        text = stated.text()
        if name in limits and not _same(name, text, limits[name].text()):
            higher[name] = limits[name].text()
        if text not in ("", "0"):
            amounts[name] = amount(stated)
    for name in _GPUS:
        if name in amounts:
            amounts["gpu"] = amounts.pop(name)
    if (cores := amounts.pop("volcano.sh/vgpu-cores", 100)) != 100 and amounts.get("gpu") == 1:
        amounts["gpu"] = written.gives(int(cores) / 100 if str(cores).isdigit() else cores)
    if megabytes := amounts.pop("volcano.sh/vgpu-memory", None):
        if isinstance(amounts.get("gpu"), float):
            written.warn("a share of a GPU is by its cores or by its memory; the cores are taken")
        else:
            amounts["gpu_memory"] = written.gives(f"{megabytes}Mi")
            if amounts.get("gpu") == 1:
                del amounts["gpu"]
    return amounts, higher


def amount(quantity: Field) -> str | int | float:
    """A number as a number, so that it is printed without quotes."""
    text = quantity.text()
    if not re.fullmatch(r"[0-9]{1,15}(\.[0-9]{1,3})?", text):
        return text
    return quantity.gives(float(text) if "." in text else int(text))


def _same(name: str, request: str, limit: str) -> bool:
    parse = parse_thousandths if name == "cpu" else parse_bytes
    with suppress(ValueError):
        return parse(request) == parse(limit)
    return request == limit


def _mark(reference: Field) -> str | None:
    path = reference["fieldPath"].text()
    mark = re.fullmatch(r"metadata\.(?:labels|annotations)\['(.*)'\]", path)
    if mark is None or mark[1] not in _MARKS:
        return None
    reference.skip()
    return reference.gives(_MARKS[mark[1]])
