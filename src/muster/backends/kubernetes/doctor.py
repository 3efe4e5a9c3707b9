"""Checks that a cluster answers, and that it allows what Muster will ask of it."""

from __future__ import annotations

import asyncio
import re
from collections.abc import Iterable
from dataclasses import dataclass

import msgspec

from muster.backends.kubernetes.api.client import Client
from muster.backends.kubernetes.api.credentials import Credentials
from muster.backends.kubernetes.api.errors import ApiError
from muster.backends.kubernetes.api.objects import pods_path
from muster.backends.kubernetes.pods.manifest import sample
from muster.model.cluster import ClusterSpec
from muster.model.queue.spec import QueueConfig
from muster.model.views.jobs import Finding

OLDEST_VERSION = (1, 27)  # since then, a deleted pod always reaches a final phase
_TIMEOUT = 10.0
_REVIEWS = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews"


@dataclass(frozen=True, slots=True)
class Need:
    resource: str  # such as pods/log or runtimeclasses.node.k8s.io
    verbs: tuple[str, ...]
    purpose: str
    required: bool = True


_WATCH = ("list", "watch")
EVERYWHERE = (
    Need("nodes", _WATCH, "see the nodes"),
    Need("pods", _WATCH, "count what runs on them"),
    Need("services", _WATCH, "clean up after jobs"),
    Need("events", _WATCH, "say why a volume cannot be mounted", required=False),
    Need("runtimeclasses.node.k8s.io", _WATCH, "count a runtime's overhead", required=False),
)
FOR_OTHER_PODS = tuple(
    Need(resource, tuple(verbs.split()), "schedule other people's pods", required=False)
    for resource, verbs in {
        "pods": "get delete",
        "pods/binding": "create",
        "pods/eviction": "create",
        "events": "create",
        "persistentvolumeclaims": "get patch",
        "persistentvolumes": "get",
        "storageclasses.storage.k8s.io": "get",
        "podgroups.scheduling.volcano.sh": "list watch patch",
        "podgroups.scheduling.volcano.sh/status": "patch",
        "podgroups.scheduling.x-k8s.io": "list watch patch",
        "podgroups.scheduling.x-k8s.io/status": "patch",
    }.items()
)
IN_JOB_NAMESPACES = (
    Need("pods", ("get", "create", "patch", "delete"), "run tasks"),
    Need("pods/log", ("get",), "keep logs"),
    Need("pods/exec", ("get", "create"), "ship code and run `muster exec`"),
    Need("pods/portforward", ("get", "create"), "reach links and services", required=False),
    Need("pods/eviction", ("create",), "preempt within disruption budgets"),
    Need("pods/status", ("patch",), "show demand to an autoscaler", required=False),
    Need("services", ("create", "delete"), "let tasks find each other"),
)


async def examine(spec: ClusterSpec, queues: QueueConfig) -> list[Finding]:
    async with Client(Credentials(spec.kubeconfig, spec.context)) as client:
        try:
            findings = [_version(spec, await client.probe(_TIMEOUT))]
            findings += await _permissions(client, spec, EVERYWHERE + FOR_OTHER_PODS, None)
            for namespace in sorted({spec.namespace} | _namespaces(queues)):
                findings += await _permissions(client, spec, IN_JOB_NAMESPACES, namespace)
                findings += await _trial_pod(client, spec, namespace)
        except ApiError as error:
            remedy = "check its kubeconfig with `kubectl get nodes`, as the server's user"
            return [Finding(cluster=spec.name, check="answers", problem=str(error), remedy=remedy)]
    if spec.checkpoints is None:
        findings.append(
            Finding(
                cluster=spec.name,
                check="keeps checkpoints",
                problem="MUSTER_CHECKPOINT_DIR ends with each pod",
                remedy="name shared storage in the cluster's `checkpoints`",
                required=False,
            )
        )
    return findings


def _namespaces(config: QueueConfig) -> set[str]:
    queues = [queue for _, _, queue in config.walk()]
    owners = (config, config.template, *queues, *(queue.template for queue in queues))
    policies = [owner.pods for owner in owners if owner and owner.pods]
    named = {name for policy in policies for name in (policy.namespace, *policy.namespaces)}
    return {name for name in named if name and "*" not in name}


def _version(spec: ClusterSpec, version: str) -> Finding:
    old = version and tuple(map(int, re.findall(r"\d+", version)[:2])) < OLDEST_VERSION
    return Finding(
        cluster=spec.name,
        check=f"answers, as Kubernetes {version}",
        problem=f"Kubernetes {version} is too old" if old else None,
        remedy="upgrade it to {}.{} or later".format(*OLDEST_VERSION),
    )


async def _permissions(
    client: Client, spec: ClusterSpec, needs: Iterable[Need], namespace: str | None
) -> list[Finding]:
    where = f"in namespace {namespace}" if namespace else "in the whole cluster"
    findings = []
    for need in needs:
        answers = await asyncio.gather(*(_may(client, need, v, namespace) for v in need.verbs))
        denied = ", ".join(v for v, yes in zip(need.verbs, answers, strict=True) if not yes)
        findings.append(
            Finding(
                cluster=spec.name,
                check=f"may {', '.join(need.verbs)} {need.resource} {where}",
                problem=f"may not {denied} {need.resource} {where}" if denied else None,
                remedy=f"grant it in a {'Role' if namespace else 'ClusterRole'}, to {need.purpose}",
                required=need.required,
            )
        )
    return findings


async def _may(client: Client, need: Need, verb: str, namespace: str | None) -> bool:
    resource, _, subresource = need.resource.partition("/")
    resource, _, group = resource.partition(".")
    attributes = {"verb": verb, "group": group, "resource": resource, "subresource": subresource}
    review = {"spec": {"resourceAttributes": attributes | {"namespace": namespace or ""}}}
    reply = msgspec.json.decode(await client.call("POST", _REVIEWS, review))
    return bool(reply["status"]["allowed"])


async def _trial_pod(client: Client, spec: ClusterSpec, namespace: str) -> list[Finding]:
    """A dry run finds a missing namespace, and a policy that would refuse every job."""
    problem = None
    try:
        await client.call(
            "POST", pods_path(namespace), sample(spec, namespace), query={"dryRun": "All"}
        )
    except ApiError as error:
        if error.passing:
            raise
        problem = f"a plain job's pod would be refused in namespace {namespace}: {error}"
    return [
        Finding(
            cluster=spec.name,
            check=f"takes a plain job's pod in namespace {namespace}",
            problem=problem,
            remedy="create the namespace, or meet its rules in the cluster's `patch`",
        )
    ]
