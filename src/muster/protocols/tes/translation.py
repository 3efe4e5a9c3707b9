"""A task as a job."""

from __future__ import annotations

import math
from collections.abc import Collection
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Any

from muster.model.errors import FieldPath, InvalidInput, Refused, quoted, suggestion
from muster.model.job.naming import as_job_name
from muster.model.job.spec import JobSpec
from muster.protocols.base import s3_secrets
from muster.protocols.tes import script
from muster.protocols.tes.task import TesTask, Transfers, normalize

PARAMETERS = ("gpu", "gpu_model", "priority", "queue", "retries", "secrets", "timeout")

_ZONE = "topology.kubernetes.io/zone"
_DISK = "ephemeral-storage"
_NO_LIMIT = "100Ti"
# An empty volume here would hide what an image needs.
_IMAGE_DIRECTORIES = frozenset({
    "app", "bin", "dev", "etc", "home", "lib", "lib64", "media", "mnt", "opt", "proc", "root",
    "run", "sbin", "srv", "sys", "tmp", "usr", "var",
})  # fmt: skip
_RESOURCES = {"cpu": "cpu_cores", "memory": "ram_gb", _DISK: "disk_gb"}


@dataclass(frozen=True, slots=True)
class Translation:
    job: JobSpec
    task: TesTask  # as the API shows it
    warnings: tuple[str, ...]


def translate(task: TesTask, *, runs_images: bool, secrets: Collection[str]) -> Translation:
    """`secrets` are the submitter's secret names."""
    task, warnings = _with_known_parameters(task)
    transfers = Transfers.of(task)
    fields = _settings(task, runs_images)
    if any(location.startswith("s3") for location in transfers.locations):
        fields["secrets"] = [*fields["secrets"], *s3_secrets(secrets)]
    inputs = {"inputs": {name: location for location, name in transfers.inputs.items()}}
    outputs = {"outputs": {name: location for location, name in transfers.outputs.items()}}
    if runs_images:
        fields["pod"] = {"volumes": _volumes(task, transfers)}
        stages = [fields | stage for stage in _stages(task, transfers)]
    else:
        stages = [fields | {"command": script.for_local(task, transfers)}]
        warnings.append("the server has no cluster, so its own programs ran, and no image")
    stages[0] |= inputs
    stages[-1] |= outputs
    whole = stages[0] if len(stages) == 1 else {"jobs": stages}
    job = JobSpec.parse(whole | {"name": as_job_name(task.name or "") or "task"})
    return Translation(job, task, tuple(warnings))


def at_task_fields(error: InvalidInput) -> InvalidInput:
    """A job's problems, at the fields of its task."""
    return type(error)(*(replace(each, path=_field_for(each.path)) for each in error.problems))


def _field_for(path: FieldPath) -> FieldPath:
    match path:
        case ("jobs" | "roles", _, *rest):
            return _field_for(tuple(rest))
        case ("inputs" | "outputs" as kind, str(name), *_):
            return kind, int(name.removeprefix("n")), "url"
        case ("resources", str(name)) if name in _RESOURCES:
            return "resources", _RESOURCES[name]
        case ("resources", name) | (name, *_) if name in PARAMETERS:
            return "resources", "backend_parameters", name
        case ("checkpoints_of" | "image" | "command", *_):
            return ("executors",)
    return path


def _with_known_parameters(task: TesTask) -> tuple[TesTask, list[str]]:
    known, warnings = {}, []
    for key, value in task.resources.backend_parameters.items():
        if key.lower() in PARAMETERS:
            known[key] = value
            continue
        problem = f"the backend parameter {quoted(key)} is unknown; {suggestion(key, PARAMETERS)}"
        if task.resources.backend_parameters_strict:
            raise Refused.at(("resources", "backend_parameters"), problem)
        warnings.append(problem)
    if warnings:
        resources = task.resources.model_copy(update={"backend_parameters": known})
        task = task.model_copy(update={"resources": resources})
    return task, warnings


def _settings(task: TesTask, runs_images: bool) -> dict[str, Any]:
    wanted = task.resources
    fields: dict[str, Any] = {key.lower(): text for key, text in wanted.backend_parameters.items()}
    fields["secrets"] = fields.get("secrets", "").replace(",", " ").split()
    amounts = {
        "cpu": wanted.cpu_cores,
        "memory": _size(wanted.ram_gb),
        _DISK: _size(wanted.disk_gb) if runs_images else None,
        "gpu": fields.pop("gpu", None),
    }
    return fields | {
        "resources": {name: amount for name, amount in amounts.items() if amount},
        "preemptible": wanted.preemptible,
        "select": {_ZONE: list(wanted.zones)} if runs_images and any(wanted.zones) else None,
    }


def _size(gigabytes: float) -> str | None:
    """Engines differ on what a gigabyte is, so it is the larger."""
    return f"{math.ceil(gigabytes * 1024)}Mi" if gigabytes else None


def _stages(task: TesTask, transfers: Transfers) -> list[dict[str, Any]]:
    """A pod has one image, so each change of image starts another job."""
    stages: list[dict[str, Any]] = []
    for image, run in groupby(range(len(task.executors)), lambda n: task.executors[n].image):
        numbers = list(run)
        command = script.for_pod(task, transfers, numbers)
        stage: dict[str, Any] = {"name": f"executor-{numbers[0]}", "image": image}
        if stages:
            before = stages[-1]["name"]
            stage |= {"after": before, "checkpoints_of": {script.PREVIOUS_STAGE: before}}
        stages.append(stage | {"command": command})
    return stages


def _volumes(task: TesTask, transfers: Transfers) -> dict[str, Any]:
    """An image's user need not be root, and then could make no directory in `/`."""
    mounted = {path.split("/")[1] for path in transfers.locations if path.startswith("/")}
    tops = {path.split("/")[1] for path in task.own_paths() if path.count("/") > 1}
    tops |= {each.directory.split("/")[1] for each in task.outputs if each.directory}
    directories = {f"/{top}" for top in tops - _IMAGE_DIRECTORIES - mounted} | {
        *map(normalize, task.volumes)
    }
    return {directory: {"scratch": _NO_LIMIT} for directory in sorted(directories)}
