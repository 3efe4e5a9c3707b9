"""Kubernetes' own Job and CronJob."""

from __future__ import annotations

import re

from muster.formats.importers import cron, metadata
from muster.formats.importers.assembly import RETENTION, reaction, replicas
from muster.formats.importers.metadata import KUEUE
from muster.formats.importers.pods import Pod, downward, job_with, read_pod
from muster.formats.importers.pods.template import refuse_second_worker, seconds
from muster.formats.parsing.fields import Field, Fields, compact
from muster.model.job.array import write_ranges
from muster.model.job.dialects import POD_NAME

_BACKOFF_LIMIT = 6


def read_job(manifest: Field) -> Fields:
    return _job(manifest, metadata.identity(manifest))


def read_cron_job(manifest: Field) -> Fields:
    return cron.cron_job(manifest, _job)


def _job(owner: Field, job: Fields) -> Fields:
    spec = owner["spec"].required()
    # Muster finds its pods by labels of its own, and replaces one only when it is gone.
    spec.skip("selector", "manualSelector", "podReplacementPolicy", "managedBy")
    spec["ttlSecondsAfterFinished"].ignore(RETENTION)
    metadata.refuse_suspended(owner, spec["suspend"])
    is_indexed = spec["completionMode"].choice("Indexed", "NonIndexed") == "Indexed"
    tasks, array = _size(spec, owner["metadata"]["annotations"])
    index = "$(MUSTER_ARRAY_INDEX)" if array else "$(MUSTER_INDEX)"
    own = {
        # Kubernetes ends the name with letters that are new for each pod.
        downward.NAME: f"$({POD_NAME})-$(MUSTER_JOB)" if is_indexed else None,
        downward.COMPLETION_INDEX: index if is_indexed else "",
    }
    pod = read_pod(spec["template"], known={**downward.USUAL, **own})
    pod.role["replicas"] = tasks
    refuse_second_worker(pod)
    if pod.restart_policy == "Always":
        raise pod.spec["restartPolicy"].error("a Job's pods end, so this is Never or OnFailure")
    job = job | {"dialect": "kubernetes"} | compact(timeout=seconds(spec["activeDeadlineSeconds"]))
    job |= compact(array=array)
    is_gang = tasks != 1
    job |= _retries(spec, pod, is_gang) | _success(spec["successPolicy"], is_gang)
    hosts = {}
    if is_indexed:
        pod.add_env(JOB_COMPLETION_INDEX=index)
        if (domain := pod.spec["subdomain"].text()) and not array:
            hosts["worker"] = rf"{re.escape(job.get('name', ''))}-(\d+)\.{re.escape(domain)}"
    return job_with(job, {"worker": pod}, hosts)


def _size(spec: Field, annotations: Field) -> tuple[object, Fields]:
    """The `replicas` and the `array`. Pods that all run at once are a gang."""
    parallel = spec["parallelism"].integer(1, minimum=1)
    completions = spec["completions"].integer(parallel, minimum=1)
    min_parallelism = annotations[f"{KUEUE}job-min-parallelism"]
    shrinks = annotations[f"{KUEUE}job-completions-equal-parallelism"].boolean()
    shrinks |= not spec["completions"]
    if completions <= parallel and (shrinks or not min_parallelism):
        return replicas(min_parallelism.integer(completions, minimum=1), completions), {}
    min_parallelism.ignore(
        f"each of the {completions} completions starts as soon as there is capacity for it"
    )
    return 1, compact(count=completions, parallel=parallel if parallel < completions else None)


def _retries(spec: Field, pod: Pod, is_gang: bool) -> Fields:
    limit, per_index = spec["backoffLimit"], spec["backoffLimitPerIndex"]
    retries = per_index.integer(limit.integer(_BACKOFF_LIMIT))
    if per_index:
        limit.ignore("backoffLimitPerIndex is taken")
    elif (
        limit
        and retries
        and max(spec["completions"].integer(1), spec["parallelism"].integer(1)) > 1
    ):
        limit.warn("is counted for each task, not for all of them together")
    job = compact(retries=retries or None)
    rules = []
    restart = "restart_task" if is_gang else "restart_job"
    for rule in spec["podFailurePolicy"]["rules"].items():
        action = rule["action"].required().choice("FailJob", "FailIndex", "Ignore", "Count")
        if rule["onPodConditions"]:
            _on_conditions(rule["onPodConditions"], action)
        elif action == "Ignore":
            transient = job.setdefault("exit_codes", {"transient": [], "permanent": []})[
                "transient"
            ]
            transient += _exit_codes(rule["onExitCodes"].required())
        else:
            then = reaction("", restart, retries) if action == "Count" else reaction("", "fail")
            rules.append({"exit_codes": _exit_codes(rule["onExitCodes"].required())} | then)
    if is_gang:
        rules.append(reaction(["failed", "lost"], restart, None if retries else 0))
        if per_index:  # the other indexes run to their end
            size = spec["completions"].integer(1)
            tolerated = min(spec["maxFailedIndexes"].integer(size), size)
            pod.role["completion"] = {"min_failed": tolerated + 1, "min_succeeded": size}
    pod.role["on"] = rules
    return job


def _on_conditions(conditions: Field, action: str) -> None:
    for condition in conditions.items():
        condition.skip("status")
        if condition["type"].text() != "DisruptionTarget" or action != "Ignore":
            condition.ignore("a disrupted pod restarts at no cost, and one that cannot start fails")


def _exit_codes(rule: Field) -> list[int | str]:
    rule.skip("containerName")  # the task is the pod's one container
    codes = {value.integer(0) for value in rule["values"].required().items()}
    if rule["operator"].required().choice("In", "NotIn") == "NotIn":
        codes = set(range(256)) - codes
    spans = write_ranges(sorted(codes - {0})).split(",")
    return [rule.located(int(span) if span.isdigit() else span) for span in spans]


def _success(policy: Field, is_gang: bool) -> Fields:
    counts = []
    for rule in policy["rules"].items():
        rule["succeededIndexes"].refuse("Muster counts tasks; make those a role of their own")
        if not is_gang:
            rule.refuse("an array runs all its members")
        counts.append(rule["succeededCount"].required().integer(1, minimum=1))
    return {"completion": {"min_succeeded": min(counts)}} if counts else {}
