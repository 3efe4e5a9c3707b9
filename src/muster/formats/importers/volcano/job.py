"""Volcano's Job, CronJob and JobFlow. Volcano's task is a role here, and its pod is a task."""

from __future__ import annotations

import re
from itertools import cycle

from muster.formats.importers import cron, metadata
from muster.formats.importers.assembly import RETENTION, ordered
from muster.formats.importers.pods import job_with, read_pod
from muster.formats.importers.pods.template import refuse_second_worker
from muster.formats.importers.volcano import plugins, policies
from muster.formats.importers.volcano.policies import VolcanoTask
from muster.formats.parsing.fields import Field, Fields, compact
from muster.model.errors import quoted
from muster.model.job.spec import MAX_TASKS


def read_job(manifest: Field) -> Fields:
    return _from_spec(manifest, metadata.identity(manifest))


def read_cron_job(manifest: Field) -> Fields:
    return cron.cron_job(manifest, _from_spec)


def _from_spec(owner: Field, job: Fields) -> Fields:
    spec = owner["spec"].required()
    spec.skip("schedulerName")
    spec["ttlSecondsAfterFinished"].ignore(RETENTION)
    spec["runningEstimate"].ignore("Muster learns run times, or takes a job's `timeout`")
    job = job | metadata.priority(spec["priorityClassName"])
    _topology(spec["networkTopology"])
    tasks = _tasks(spec["tasks"].required())
    total = sum(task.replicas for task in tasks)
    gang = spec["minAvailable"].integer(0) or sum(task.min_available for task in tasks) or 1
    if gang > total:
        raise spec["minAvailable"].error(f"is {gang}, but the tasks have only {total} replicas")
    _mount_volumes(spec["volumes"], tasks)
    job = job | compact(queue=metadata.queue_path(spec["queue"]), dialect="volcano")
    job |= policies.apply(spec, tasks, gang)
    is_one_world = plugins.apply(spec["plugins"], tasks, job)
    if is_one_world and gang < total and not any(task.spec["dependsOn"] for task in tasks):
        spec["minAvailable"].warn(f"is taken as {total}, since every rank needs all the others")
    _size(tasks, total if is_one_world else gang, has_framework="framework" in job)
    if not any(task.completes_job for task in tasks):
        for task in tasks:
            refuse_second_worker(task.pod)
    name = re.escape(job.get("name", ""))
    hosts = {task.name: rf"{name}-{re.escape(task.name)}-(\d+)(?:\.{name})?" for task in tasks}
    return job_with(job, {task.name: task.pod for task in tasks}, hosts)


def _tasks(written: Field) -> list[VolcanoTask]:
    tasks: dict[str, VolcanoTask] = {}
    for position, spec in enumerate(written.items()):
        name = spec["name"].text(f"default{position}")
        if name in tasks:
            raise spec["name"].error(f"another task is called {name}; give each its own name")
        if not (count := spec["replicas"].integer(0, maximum=MAX_TASKS)):
            spec.ignore("it has no replicas")
            continue
        partitions = spec["partitionPolicy"]
        minimum = partitions["minPartitions"].integer(0) * partitions["partitionSize"].integer(0)
        partitions.ignore("the role's tasks are placed as one group")
        minimum = spec["minAvailable"].integer(minimum or count)
        if minimum > count:
            raise spec["minAvailable"].error(f"is more than the task's {count} replicas")
        if spec["topologyPolicy"].text("none") != "none":
            spec["topologyPolicy"].ignore("Muster does not place by NUMA node")
        tasks[name] = VolcanoTask(name, spec, read_pod(spec["template"]), count, minimum)
    if not tasks:
        raise written.error("no task has any `replicas`, so there is nothing to run")
    return list(tasks.values())


def _size(tasks: list[VolcanoTask], gang: int, *, has_framework: bool) -> None:
    """Tasks above the gang's are owed, as Volcano's pending pods are."""
    for task in tasks:
        order = task.spec["dependsOn"]
        if has_framework:
            order.ignore("all ranks start together, and wait for each other")
        elif names := order["name"].texts():
            if order["iteration"].choice("any", "all") == "any" and len(names) > 1:
                order["iteration"].refuse("a role waits for all that it names; name one")
            task.pod.role |= {"replicas": task.replicas, "starts_after": names}
    awaited = {name for task in tasks for name in task.pod.role.get("starts_after", ())}
    first = [task for task in tasks if "starts_after" not in task.pod.role]
    shares = _split_gang(min(gang, sum(task.replicas for task in first)), first)
    for task, share in zip(first, shares, strict=True):
        share = max(share, task.min_available if task.name in awaited else 0)
        in_turn = {"min": share, "max": task.replicas, "run_all": True}
        task.pod.role["replicas"] = in_turn if share < task.replicas else task.replicas


def _split_gang(gang: int, tasks: list[VolcanoTask]) -> list[int]:
    """Each role's minimum. Volcano ignores the tasks' `minAvailable` if they exceed the job's."""
    shares = [task.min_available for task in tasks]
    if sum(shares) > gang:
        shares = [0] * len(tasks)
    round_robin = cycle(sorted(range(len(tasks)), key=lambda at: not tasks[at].completes_job))
    missing = gang - sum(shares)
    while missing:
        if shares[at := next(round_robin)] < tasks[at].replicas:
            shares[at] += 1
            missing -= 1
    return shares


def _mount_volumes(volumes: Field, tasks: list[VolcanoTask]) -> None:
    for volume in volumes.items():
        volume["volumeClaim"].refuse("create the claim first, and give its `volumeClaimName`")
        mount_path, claim = (
            volume["mountPath"].required().text(),
            volume["volumeClaimName"].required(),
        )
        for task in tasks:
            task.pod.role["pod"].setdefault("volumes", {})[mount_path] = {"claim": claim.text()}


def _topology(topology: Field) -> None:
    if topology and topology["mode"].choice("hard", "soft", default="hard") == "hard":
        topology.refuse("Muster has no HyperNodes; convert without it, then add `within: LABEL`")
    topology.ignore("Muster has no HyperNodes; use `prefer_within: LABEL`")


def read_flows(flows: list[Field], templates: list[Field]) -> list[tuple[Field, Fields]]:
    """With no flow, each template is taken as a job."""
    if not flows:
        for template in templates:
            template["kind"].warn("no JobFlow here names this template, so it is taken as a job")
        return [(template, read_job(template)) for template in templates]
    by_name = {template["metadata"]["name"].required().text(): template for template in templates}
    workflows = [(flow, _workflow(flow, by_name)) for flow in flows]
    named = {step["name"].text() for flow in flows for step in flow["spec"]["flows"].items()}
    for name in by_name.keys() - named:
        by_name[name].ignore(f"no flow names the template {name}")
    return workflows


def _workflow(flow: Field, templates: dict[str, Field]) -> Fields:
    spec, name = flow["spec"].required(), metadata.name_of(flow)
    flow["metadata"].skip("namespace")  # its templates have the same
    spec["jobRetainPolicy"].ignore(RETENTION)
    jobs = []
    for step in spec["flows"].required().items():
        if (template := templates.get(wanted := step["name"].required().text())) is None:
            raise step["name"].error(
                f"the JobTemplate {quoted(wanted)} is not in this file, and Muster stores none; "
                "join the files: muster convert TEMPLATES FLOW | muster run -"
            )
        step["patch"].ignore("Volcano ignores it too")
        step["dependsOn"]["probe"].ignore("Volcano ignores it too")
        after = [
            target.located(f"{name}-{target.text()}")
            for target in step["dependsOn"]["targets"].items()
        ]
        own = compact(name=step["name"].located(f"{name}-{wanted}"), after=after)
        jobs.append(ordered(_from_spec(template, metadata.identity(template) | own)))
    return compact(name=name, jobs=jobs)
