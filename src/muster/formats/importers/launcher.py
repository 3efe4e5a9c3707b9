"""FrameworkController's Framework, and the description of FrameworkLauncher before it.

The two systems share their retry and completion policies.
A task's retries come first. Then its role's completion policy says whether the run is over, and
then the framework's retries say whether there is another.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from muster.formats.importers import metadata
from muster.formats.importers.assembly import NO_LIMIT, Localizer, assemble, reaction
from muster.formats.importers.pods import Pod, job_with, read_pod
from muster.formats.parsing.fields import Field, Fields, compact
from muster.model.job.dialects import BARRIER_DIRECTORY
from muster.model.units import MIB, format_bytes

_CONTROLLER_EXIT_CODES = {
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
        if not (count := role["taskNumber"].integer(0)):
            role.ignore("it has no tasks")
            continue
        task = role["task"].required()
        known = {"FC_FRAMEWORK_NAME": job.get("name", ""), "FC_TASKROLE_NAME": name}
        known["FC_FRAMEWORK_NAMESPACE"] = job["pod"].get("namespace", "default")
        pods[name] = _pod(replace(task["pod"], value=_substituted(task["pod"], known)))
        pods[name].role["replicas"] = count
        completion = role["frameworkAttemptCompletionPolicy"]
        roles.append(_TaskRole(pods[name].role, task["retryPolicy"], completion))
        if task["podGracefulDeletionTimeoutSec"]:
            task["podGracefulDeletionTimeoutSec"].ignore(
                "the cluster's `stuck_timeout` holds instead"
            )
        else:
            job["pod"]["replace_when_silent"] = False
    if not pods:
        raise spec["taskRoles"].error("no role has a `taskNumber`, so there is nothing to run")
    job |= {"dialect": "frameworkcontroller"}
    return job_with(job | _apply_policies(spec["retryPolicy"], roles, _CONTROLLER_EXIT_CODES), pods)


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


def _substituted(field: Field, known: dict[str, str]) -> Any:
    """The template, with values or references in place of `{{FC_...}}`."""
    if isinstance(field.value, dict):
        return {child.path[-1]: _substituted(child, known) for child in field.children()}
    if isinstance(field.value, list):
        return [_substituted(child, known) for child in field.children()]

    def substitute(found: re.Match[str]) -> str:
        if found[1] not in known and not set(field.path) & {*_EXPANDED, *_REPLACED}:
            field.refuse(
                f"a role's pods are alike, so {found[0]} can only be in a command or variable"
            )
        return known.get(found[1], f"$({found[1]})")

    return (
        _PLACEHOLDER.sub(substitute, field.value) if isinstance(field.value, str) else field.value
    )


_LAUNCHER_EXIT_CODES = {
    "transient": [130, 137, 143, 154, 193],
    "permanent": [132, 135, 136, 139, 141, 194],
}
_MAX_PORTS = 64  # per role


def read_description(description: Field) -> Fields:
    """A description has no name and no image."""
    description["description"].ignore("a job has only its name")
    description["user"].ignore("a job runs as the one who submits it")
    description["parentFramework"].ignore("use a workflow to stop jobs together")
    if description["executionType"].choice("START", "STOP") == "STOP":
        description["executionType"].refuse("a job starts when it is submitted; write START")
    platform, localizer = description["platformSpecificParameters"], Localizer()
    platform.skip("gangAllocation")  # every job is a gang
    for key in ("amResource", "amNodeLabel"):
        platform[key].ignore("a job has no application master")
    roles: dict[str, Fields] = {}
    task_roles = []
    for name, role in description["taskRoles"].entries().items():
        if not role["taskNumber"].required().integer(0):
            role.ignore("it has no tasks")
            continue
        roles[name] = _role(role, platform, localizer)
        completion = role["applicationCompletionPolicy"]
        task_roles.append(_TaskRole(roles[name], role["taskRetryPolicy"], completion))
    if not roles:
        raise description["taskRoles"].error(
            "no role has a `taskNumber`, so there is nothing to run"
        )
    job = compact(
        queue=metadata.queue_path(platform["queue"]),
        dialect="launcher",
        env=compact(FRAMEWORK_VERSION=description["version"].text()),
        inputs=localizer.inputs,
        max_per={"node": 1} if platform["antiaffinityAllocation"].boolean() else None,
    )
    return assemble(
        job | _apply_policies(description["retryPolicy"], task_roles, _LAUNCHER_EXIT_CODES), roles
    )


def _role(role: Field, platform: Field, localizer: Localizer) -> Fields:
    service, own = role["taskService"].required(), role["platformSpecificParameters"]
    resource = service["resource"].required()
    for key in ("gpuAttribute", "diskMB"):
        if resource[key].integer(0, minimum=None):
            resource[key].ignore("Muster chooses a task's GPUs, and counts no disk on this machine")
    resource.skip("diskType")
    megabytes = resource["memoryMB"].required().integer(0, minimum=1)
    steps = [localizer.unpacked(source) for source in service["sourceLocations"].items()]
    label = (own["taskNodeLabel"] or platform["taskNodeLabel"]).text()
    models = (own["taskNodeGpuType"] or platform["taskNodeGpuType"]).text()
    return compact(
        command=localizer.before(service["entryPoint"].required(), steps),
        replicas=role["taskNumber"].integer(0),
        resources=compact(
            cpu=resource["cpuNumber"].required().integer(minimum=1),
            memory=resource["memoryMB"].located(format_bytes(megabytes * MIB)),
            gpu=resource["gpuNumber"].integer() or None,
        ),
        ports=_ports(resource["portDefinitions"]),
        env=compact(SERVICE_VERSION=service["version"].text()),
        select={label: "*"} if label else None,
        gpu_model=[model.strip() for model in models.split(",") if model.strip()],
    )


def _ports(definitions: Field) -> Fields:
    """The ports of one label are `http-0`, `http-1` and so on, or just `http`."""
    ports = {}
    for label, definition in definitions.entries().items():
        start, count = (
            definition["start"].integer(0),
            definition["count"].integer(0, maximum=_MAX_PORTS),
        )
        for offset in range(count):
            name = label if count == 1 else definition.located(f"{label}-{offset}")
            ports[name] = definition["start"].located(start and start + offset)
    return ports


_EVEN_AFTER_SUCCESS, _AFTER_ANY_FAILURE = -2, -1
_MAX_RETRIES = 10_000  # per job


@dataclass(frozen=True, slots=True)
class _TaskRole:
    fields: Fields
    retry: Field
    completion: Field


@dataclass(frozen=True, slots=True)
class _Retry:
    count: int
    fancy: bool  # transient failures are free, and permanent ones final

    @classmethod
    def read(cls, policy: Field) -> _Retry:
        count = policy["maxRetryCount"].integer(0, minimum=_EVEN_AFTER_SUCCESS)
        return cls(count, policy["fancyRetryPolicy"].boolean())


def _apply_policies(retry: Field, roles: Sequence[_TaskRole], exit_codes: Fields) -> Fields:
    """Gives the roles their rules, and returns the job's fields."""
    job_retry, each = _Retry.read(retry), [_Retry.read(role.retry) for role in roles]
    fancy = job_retry.fancy or any(task.fancy for task in each)
    for role, task in zip(roles, each, strict=True):
        if fancy and task.count and not task.fancy:
            role.retry.warn(
                "exit codes are transient or permanent for the whole job, this role too"
            )
        role.fields["on"] = _task_rules(task, job_retry)
        _complete(role)
    if fancy and job_retry.count and not job_retry.fancy:
        retry.warn("exit codes are transient or permanent for the whole job, as for its tasks")
    rules = []
    if job_retry.count == _EVEN_AFTER_SUCCESS and any(
        task.count != job_retry.count for task in each
    ):
        if sum(role.fields["replicas"] for role in roles) > 1:
            retry["maxRetryCount"].refuse(
                "a job that has succeeded ends; give the tasks -2 as well"
            )
        rules.append(reaction("succeeded", "restart_job", NO_LIMIT))
    if fancy and (job_retry.count or any(task.count for task in each)):
        for role in roles:
            role.fields["on"].insert(0, reaction("out_of_memory", "fail"))
    retries = _MAX_RETRIES if job_retry.count < 0 else job_retry.count
    return compact(retries=retries or None, on=rules, exit_codes=exit_codes if fancy else None)


def _task_rules(task: _Retry, job_retry: _Retry) -> list[Fields]:
    if not task.count and not task.fancy:
        return []
    events = ["failed", "lost", *(["succeeded"] if task.count == _EVEN_AFTER_SUCCESS else [])]
    if task.count < 0:
        return [reaction(events, "restart_task", NO_LIMIT)]
    rule = reaction(events, "restart_task", task.count)
    return [rule | {"then": "restart_job"} if job_retry.count else rule]


def _complete(role: _TaskRole) -> None:
    size, policy = role.fields["replicas"], role.completion
    is_null = isinstance(policy.value, dict) and policy.value.get("minFailedTaskCount", 1) is None
    failed = policy["minFailedTaskCount"].integer(-1 if is_null else 1, minimum=-1)
    succeeded = policy["minSucceededTaskCount"].integer(-1, minimum=-1)
    counts = compact(min_succeeded=succeeded if 0 < succeeded <= size else None)
    if not 0 < failed <= size and not role.fields["on"]:
        role.fields["on"] = [reaction("failed", "ignore")]
    elif failed != 1:
        counts["min_failed"] = failed if failed > 0 else size + 1
    role.fields["completion"] = counts
