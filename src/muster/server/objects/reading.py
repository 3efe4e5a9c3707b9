"""Reads objects as jobs and queues, by the same rules as files."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from typing import Any

from muster.backends.kubernetes.api.kinds import SERVED
from muster.backends.kubernetes.api.objects import Unstructured
from muster.formats import files
from muster.formats.parsed_file import ParsedFile
from muster.frameworks import resolve_job
from muster.model.errors import InvalidInput, Problem, Refused
from muster.model.job.naming import as_job_name
from muster.model.job.resolved import ResolvedJob, ResolvedJobPod
from muster.model.job.spec import JobSpec
from muster.model.node import CLUSTER_LABEL
from muster.model.queue.spec import QueueConfig
from muster.model.state.job import Submitter

ROOT = "root"  # the queue object that has the settings of the whole tree

_NOT_IN_OBJECTS = ("container", "after", "after_end", "after_failure")


def submitter_of(served: str, namespace: str) -> Submitter:
    """The API server does not say who made an object."""
    return Submitter(f"{namespace}:{served.lower()}", namespace=namespace)


def job_of(
    served: str, found: Unstructured, cluster: str, priorities: Mapping[str, int]
) -> ResolvedJob:
    """Raises InvalidInput."""
    if served == "MusterJob":
        data = {"name": as_job_name(found.metadata.name) or "job"} | found.spec
        for field in data.keys() & _NOT_IN_OBJECTS:
            raise Refused.at((field,), "an object cannot have it; use `jobs` for a workflow")
        spec = JobSpec.parse(data)
    else:
        name = found.spec.get("priorityClassName")
        kind = {"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass"}
        classes = [
            kind | {"metadata": {"name": n}, "value": v} for n, v in priorities.items() if n == name
        ]
        document = _convert([_manifest(served, found), *classes]).only_job()
        with document.locating():
            spec = JobSpec.parse(document.data)
    job, namespace = resolve_job(spec), found.metadata.namespace
    parts = tuple(_confined(part, cluster, namespace) for part in job.parts)
    return job.replace(jobs=parts, select={CLUSTER_LABEL: cluster}) if job.jobs else parts[0]


def queues_of(served: str, objects: Sequence[Unstructured]) -> QueueConfig:
    """Raises InvalidInput."""
    if served == "VolcanoQueue":
        document = _convert([_manifest(served, each) for each in objects]).only_queues()
        with document.locating():
            return QueueConfig.parse(document.data)
    root = next((each.spec for each in objects if each.key == ROOT), {})
    queues = [each.spec | {"name": each.key} for each in objects if each.key != ROOT]
    return QueueConfig.parse(root | {"queues": [*queues, *root.get("queues", ())]})


def in_words(error: Exception, objects: Sequence[Unstructured] = ()) -> str:
    """With the path of each field, but no line: an object has none."""

    def placed(problem: Problem) -> str:
        path, names = problem.path, [each.key for each in objects if each.key != ROOT]
        if path[:1] == ("queues",) and path[1:2] and isinstance(at := path[1], int) and names[at:]:
            path = (names[at], *path[2:])
        return str(Problem(problem.message, path))

    return "; ".join(map(placed, error.problems)) if isinstance(error, InvalidInput) else str(error)


def _confined(job: ResolvedJob, cluster: str, namespace: str) -> ResolvedJob:
    """To the object's own cluster and namespace."""
    if job.image is None or job.container:
        raise Refused.at(("image",), "a job that is an object runs in pods, and needs one")
    pod = job.pod or ResolvedJobPod(ship_code=False, replace_when_silent=True)
    if pod.namespace not in (None, namespace):
        raise Refused.at(("pod", "namespace"), "its pods run in the object's own; leave it out")
    pod = pod.replace(namespace=namespace, ship_code=False)
    return job.replace(pod=pod, select=job.select | {CLUSTER_LABEL: cluster})


def _manifest(served: str, found: Unstructured) -> dict[str, Any]:
    meta, kind = found.metadata, SERVED[served]
    metadata = {"name": meta.name, "annotations": meta.annotations, "labels": meta.labels}
    fields = {"metadata": metadata, "spec": found.spec, "status": found.status}
    return {"apiVersion": kind.api, "kind": kind.name, **fields}


def _convert(manifests: list[dict[str, Any]]) -> ParsedFile:
    return files.parse(json.dumps(manifests, ensure_ascii=False), "object")
