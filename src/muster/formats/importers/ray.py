"""KubeRay's RayJob and RayCluster, as jobs with a Ray cluster of their own."""

from __future__ import annotations

import json
import math
import re
import shlex

import yaml

from muster.formats.importers import metadata
from muster.formats.importers.assembly import replicas
from muster.formats.importers.pods import Pod, container, downward, job_with, read_pod
from muster.formats.importers.pods.template import drop_probes, seconds
from muster.formats.parsing.fields import Field, Fields, compact
from muster.model.job.dialects import ENTRYPOINT, RAY_OPTIONS
from muster.model.units import MILLI, parse_thousandths

_CHOSEN_BY_MUSTER = re.compile(r"block|address|no-monitor|node-ip-address|dashboard-host|.*port")
_ONLY_STARTS_RAY = re.compile(
    r"\S*sh -l?c (-- )?(ulimit -n \d+ ?(;|&&) ?)?\$KUBERAY_GEN_RAY_START_CMD"
)
_OWN_RESOURCES = {"CPU": "num-cpus", "cpu": "num-cpus", "GPU": "num-gpus", "gpu": "num-gpus"}
_IDLE = "while sleep 3600; do :; done"
_FOR_THE_DRIVER = {
    "entrypointNumCpus": "--entrypoint-num-cpus",
    "entrypointNumGpus": "--entrypoint-num-gpus",
    "entrypointResources": "--entrypoint-resources",
}


def read_job(manifest: Field) -> Fields:
    spec = manifest["spec"].required()
    spec["clusterSelector"].refuse("a job has its own cluster; put it in `rayClusterSpec`")
    spec.skip("managedBy", "metadata", "shutdownAfterJobFinishes")
    spec["submissionMode"].choice("K8sJobMode", "HTTPMode", "SidecarMode")
    metadata.refuse_suspended(manifest, spec["suspend"])
    limits = compact(
        retries=spec["backoffLimit"].integer() or None,
        timeout=seconds(spec["activeDeadlineSeconds"]),
    )
    return _cluster(
        spec["rayClusterSpec"].required(), metadata.identity(manifest) | limits, _driver(spec)
    )


def read_cluster(manifest: Field) -> Fields:
    spec = manifest["spec"].required()
    metadata.refuse_suspended(manifest, spec["suspend"])
    manifest["kind"].warn("runs until it is cancelled; `muster exec JOB -- COMMAND` uses it")
    return _cluster(spec, metadata.identity(manifest), _IDLE)


def _driver(spec: Field) -> str:
    entrypoint = spec["entrypoint"].required().raw_text()
    options = [
        w
        for key, flag in _FOR_THE_DRIVER.items()
        if spec[key]
        for w in (flag, spec[key].raw_text())
    ]
    if text := spec["runtimeEnvYAML"].raw_text().strip():
        try:
            options += "--runtime-env-json", json.dumps(yaml.safe_load(text), default=str)
        except (yaml.YAMLError, RecursionError):
            raise spec["runtimeEnvYAML"].error("is not valid YAML") from None
    if not options:
        return entrypoint
    submit = "ray job submit --address http://127.0.0.1:$MUSTER_PORT_DASHBOARD"
    return spec.located(f"{submit} {shlex.join(options)} -- sh -c {shlex.quote(entrypoint)}")


def _cluster(spec: Field, job: Fields, command: str) -> Fields:
    spec.skip("rayVersion", "managedBy")
    spec["authOptions"].ignore("only the job's own tasks have the token of its cluster")
    grows = spec["enableInTreeAutoscaling"].boolean()
    head = spec["headGroupSpec"].required()
    head.skip("replicas", "groupName")  # of early versions
    pods = {"head": _node(head, "head", "headgroup")}
    pods["head"].role["command"] = command
    for group in spec["workerGroupSpecs"].items():
        name = group["groupName"].required().text()
        low, high = group["minReplicas"].integer(0), group["maxReplicas"].integer(2**31 - 1)
        count, hosts = (
            min(max(group["replicas"].integer(0), low), high),
            group["numOfHosts"].integer(1, minimum=1),
        )
        if grows and not group["maxReplicas"]:
            raise group["maxReplicas"].error("is required, since the job grows into idle capacity")
        if group["suspend"].boolean() or not (high if grows else count):
            group.ignore("it has no replicas")
            continue
        pods[name] = _node(group, "worker", name)
        pods[name].role["replicas"] = replicas(count * hosts, (high if grows else count) * hosts)
    if grows:
        spec["enableInTreeAutoscaling"].warn("workers grow into idle capacity, whatever their load")
    job |= {"framework": "ray", "dialect": "kubernetes"}
    return job_with(job, pods if len(pods) > 1 else {"worker": pods["head"]})


def _node(group: Field, kind: str, name: str) -> Pod:
    known = {**downward.USUAL, "ray.io/cluster": "$(MUSTER_JOB_NAME)", "ray.io/node-type": kind}
    pod = read_pod(group["template"], known=known | {"ray.io/group": name})
    pod.spec.skip("restartPolicy")
    own = pod.role.pop("command")
    if own != [ENTRYPOINT] and not _ONLY_STARTS_RAY.fullmatch(" ".join(own)):
        (pod.main["command"] or pod.main["args"]).refuse(
            "Muster starts Ray itself; move any preparation to an init container"
        )
    drop_probes(pod, "Muster chooses Ray's ports")
    amounts = pod.main["resources"]
    options = compact(
        **{"num-cpus": _whole_cpus(amounts["limits"]["cpu"] or amounts["requests"]["cpu"])}
    )
    for key, value in group["rayStartParams"].entries().items():
        text = value.raw_text()
        if not _CHOSEN_BY_MUSTER.fullmatch(key):
            options[key] = text
    group["resources"].skip("memory")  # Muster gives Ray the pod's
    custom = {key: value.text() for key, value in group["resources"].entries().items()}
    for key, option in _OWN_RESOURCES.items():
        options |= (
            {option: str(container.amount(group["resources"][key]))}
            if custom.pop(key, None)
            else {}
        )
    custom.pop("memory", None)
    if custom:
        options["resources"] = shlex.quote(
            json.dumps({key: container.amount(group["resources"][key]) for key in custom})
        )
    if labels := [f"{key}={value.text()}" for key, value in group["labels"].entries().items()]:
        options["labels"] = shlex.quote(",".join(labels))
    # KubeRay puts these on a shell's command line as they are, so users quote them for one.
    words = (
        f"--{key}" if text == "true" and key != "include-dashboard" else f"--{key}={text}"
        for key, text in options.items()
        if text != "false" or key == "include-dashboard"
    )
    pod.add_env(**compact(**{RAY_OPTIONS: " ".join(words)}))
    return pod


def _whole_cpus(amount: Field) -> str | None:
    try:
        return str(math.ceil(parse_thousandths(amount.text()) / MILLI)) if amount else None
    except ValueError as error:
        raise amount.error(str(error)) from None
