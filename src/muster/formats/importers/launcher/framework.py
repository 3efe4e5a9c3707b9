"""FrameworkController's Framework."""

from __future__ import annotations

import re
from dataclasses import replace
from typing import Any

from muster.formats.importers import metadata
from muster.formats.importers.launcher import policies
from muster.formats.importers.pods import Pod, job_with, read_pod
from muster.formats.parsing.fields import Field, Fields
from muster.model.job.dialects import BARRIER_DIRECTORY

_EXIT_CODES = {
    "transient": [130, 131, 137, 143, 200, 201],
    "permanent": [132, 135, 136, 139, 141, 210],
}
_BARRIER = "frameworkbarrier"
_PLACEHOLDER = re.compile(r"\{\{(FC_[A-Z_]+)\}\}")
_EXPANDED = ("command", "args", "env", "subPathExpr")  # where Kubernetes reads `$(NAME)`
_REPLACED = ("hostname", "subdomain")


def read_framework(manifest: Field) -> Fields:
    spec, job = manifest["spec"].required(), metadata.identity(manifest)
    spec["description"].ignore("a job has only its name")
    if spec["executionType"].choice("Start", "Create", "Stop") in ("Create", "Stop"):
        spec["executionType"].refuse("a job starts when it is submitted; write Start")
    pods: dict[str, Pod] = {}
    roles = []
    for role in spec["taskRoles"].required().items():
        if (name := role["name"].required().text()) in pods:
            raise role["name"].error(f"another role is called {name}; give each its own name")
        if not (count := role["taskNumber"].whole(0)):
            role.ignore("it has no tasks")
            continue
        task = role["task"].required()
        known = {"FC_FRAMEWORK_NAME": job.get("name", ""), "FC_TASKROLE_NAME": name}
        known["FC_FRAMEWORK_NAMESPACE"] = job["pod"].get("namespace", "default")
        pods[name] = _pod(replace(task["pod"], value=_filled(task["pod"], known)))
        pods[name].role["replicas"] = count
        completion = role["frameworkAttemptCompletionPolicy"]
        roles.append(policies.TaskRole(pods[name].role, task["retryPolicy"], completion))
        if task["podGracefulDeletionTimeoutSec"]:
            task["podGracefulDeletionTimeoutSec"].ignore(
                "the cluster's `stuck_timeout` holds instead"
            )
        else:
            job["pod"]["replace_when_silent"] = False
    if not pods:
        raise spec["taskRoles"].error("no role has a `taskNumber`, so there is nothing to run")
    job |= {"dialect": "frameworkcontroller"}
    return job_with(job | policies.apply(spec["retryPolicy"], roles, _EXIT_CODES), pods)


def _pod(template: Field) -> Pod:
    """Muster starts a gang together and writes injector.sh, so the barrier is left out."""
    inits = template["spec"]["initContainers"].items()
    barriers = [each for each in inits if _BARRIER in each["image"].text()]
    volumes = {mount["name"].text() for each in barriers for mount in each["volumeMounts"].items()}
    pod = read_pod(template, without=barriers, without_volumes=volumes)
    for barrier in barriers:
        barrier.skip()
    for mount in pod.main["volumeMounts"].items():
        if (
            mount["name"].text() in volumes
            and mount["mountPath"].text().rstrip("/") != BARRIER_DIRECTORY
        ):
            mount["mountPath"].refuse(f"Muster writes injector.sh in {BARRIER_DIRECTORY}; use that")
    if barriers and pod.role["pod"].get("service_account") == _BARRIER:
        del pod.role["pod"]["service_account"]
    if pod.restart_policy in ("Always", "OnFailure"):
        pod.spec["restartPolicy"].ignore("the task's retryPolicy decides")
    return pod


def _filled(field: Field, known: dict[str, str]) -> Any:
    """The template, with values or references in place of `{{FC_...}}`."""
    if isinstance(field.value, dict):
        return {child.path[-1]: _filled(child, known) for child in field.children()}
    if isinstance(field.value, list):
        return [_filled(child, known) for child in field.children()]

    def fill(found: re.Match[str]) -> str:
        if found[1] not in known and not set(field.path) & {*_EXPANDED, *_REPLACED}:
            field.refuse(
                f"a role's pods are alike, so {found[0]} can only be in a command or variable"
            )
        return known.get(found[1], f"$({found[1]})")

    return _PLACEHOLDER.sub(fill, field.value) if isinstance(field.value, str) else field.value
