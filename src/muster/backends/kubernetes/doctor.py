"""Checks that a cluster answers, and that it allows what Muster will ask of it."""

from __future__ import annotations

import asyncio
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import msgspec

from muster.backends.kubernetes.admission.adapters import ADAPTERS
from muster.backends.kubernetes.api.client import Client
from muster.backends.kubernetes.api.errors import ApiError
from muster.backends.kubernetes.api.kinds import SERVED
from muster.backends.kubernetes.api.objects import pods_path
from muster.backends.kubernetes.pods.manifest import sample
from muster.backends.kubernetes.pods.namespace_rules import NamespaceRules
from muster.model.cluster import ClusterSpec
from muster.model.queue.spec import QueueConfig
from muster.model.views.jobs import Finding

MIN_VERSION = (1, 27)  # since then, a deleted pod always reaches a final phase
_TIMEOUT = 10.0
_REVIEWS = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews"


@dataclass(frozen=True, slots=True)
class Rule:
    resource: str  # such as pods/log or runtimeclasses.node.k8s.io
    verbs: tuple[str, ...]
    purpose: str
    required: bool = True


_WATCH = ("list", "watch")
EVERYWHERE = (
    Rule("nodes", _WATCH, "see the nodes"),
    Rule("pods", _WATCH, "count what runs on them"),
    Rule("services", _WATCH, "clean up after jobs"),
    Rule("events", _WATCH, "say why a volume cannot be mounted", required=False),
    Rule("runtimeclasses.node.k8s.io", _WATCH, "count a runtime's overhead", required=False),
    *(
        Rule(resource, _WATCH, purpose, required=False)
        for purpose, resources in {
            "count devices that are claimed": (
                "resourceslices.resource.k8s.io resourceclaims.resource.k8s.io "
                "resourceclaimtemplates.resource.k8s.io deviceclasses.resource.k8s.io"
            ),
            "meet namespaces' own rules": "namespaces limitranges resourcequotas",
            "preempt within disruption budgets": "poddisruptionbudgets.policy",
            "place pods where their volumes are": (
                "persistentvolumeclaims persistentvolumes storageclasses.storage.k8s.io "
                "csinodes.storage.k8s.io csidrivers.storage.k8s.io "
                "csistoragecapacities.storage.k8s.io"
            ),
        }.items()
        for resource in resources.split()
    ),
)
FOR_OTHER_PODS = tuple(
    Rule(resource, tuple(verbs.split()), "schedule other people's pods", required=False)
    for resource, verbs in {
        "pods": "get delete",
        "pods/binding": "create",
        "pods/eviction": "create",
        "events": "create",
        "persistentvolumeclaims": "get patch",
        "persistentvolumes": "patch",
        "podgroups.scheduling.volcano.sh": "list watch patch",
        "podgroups.scheduling.volcano.sh/status": "patch",
        "podgroups.scheduling.x-k8s.io": "list watch patch",
        "podgroups.scheduling.x-k8s.io/status": "patch",
    }.items()
)
IN_JOB_NAMESPACES = (
    Rule("pods", ("get", "create", "patch", "delete"), "run tasks"),
    Rule("pods/log", ("get",), "keep logs"),
    Rule("pods/exec", ("get", "create"), "ship code and run `muster exec`"),
    Rule("pods/portforward", ("get", "create"), "reach links and services", required=False),
    Rule("pods/eviction", ("create",), "preempt within disruption budgets"),
    Rule("pods/status", ("patch",), "show demand to an autoscaler", required=False),
    Rule("resourceclaimtemplates.resource.k8s.io", ("create",), "claim GPUs", required=False),
    Rule("services", ("create", "delete"), "let tasks find each other"),
)


async def diagnose(
    client: Client,
    spec: ClusterSpec,
    queues: QueueConfig,
    rules_of: Callable[[str], NamespaceRules],
) -> list[Finding]:
    try:
        findings = [_version(spec, await client.probe(_TIMEOUT))]
        everywhere = (*EVERYWHERE, *FOR_OTHER_PODS, *_for_objects(spec))
        findings += [await _access(client, spec, rule, "") for rule in everywhere]
        for namespace in sorted({spec.namespace} | _namespaces(queues)):
            findings += [await _access(client, spec, rule, namespace) for rule in IN_JOB_NAMESPACES]
            findings.append(await _trial_pod(client, spec, rules_of(namespace)))
    except ApiError as error:
        remedy = "check its kubeconfig with `kubectl get nodes`, as the server's user"
        return [Finding(cluster=spec.name, check="answers", problem=str(error), remedy=remedy)]
    if spec.checkpoints is None:
        no_storage = Finding(
            cluster=spec.name,
            check="keeps checkpoints",
            problem="MUSTER_CHECKPOINT_DIR ends with each pod",
            remedy="name shared storage in the cluster's `checkpoints`",
            required=False,
        )
        findings.append(no_storage)
    return findings


def _for_objects(spec: ClusterSpec) -> Iterator[Rule]:
    for kind in spec.admits:
        resource = ADAPTERS[kind].kind.resource if kind in ADAPTERS else "pods"
        yield Rule(resource, (*_WATCH, "patch"), f"admit each {kind}")
    for served in spec.serves:
        yield Rule(SERVED[served].resource, _WATCH, f"serve each {served}")
        yield Rule(f"{SERVED[served].resource}/status", ("patch",), f"serve each {served}")


def _namespaces(config: QueueConfig) -> set[str]:
    queues = [queue for _, _, queue in config.walk()]
    owners = (config, config.template, *queues, *(queue.template for queue in queues))
    policies = [owner.pods for owner in owners if owner and owner.pods]
    named = {name for policy in policies for name in (policy.namespace, *policy.namespaces)}
    return {name for name in named if name and "*" not in name}


def _version(spec: ClusterSpec, version: str) -> Finding:
    old = version and tuple(map(int, re.findall(r"\d+", version)[:2])) < MIN_VERSION
    return Finding(
        cluster=spec.name,
        check=f"answers, as Kubernetes {version}",
        problem=f"Kubernetes {version} is too old" if old else None,
        remedy="upgrade it to {}.{} or later".format(*MIN_VERSION),
    )


async def _access(client: Client, spec: ClusterSpec, rule: Rule, namespace: str) -> Finding:
    """An empty `namespace` is the whole cluster."""
    where = f"in namespace {namespace}" if namespace else "in the whole cluster"
    answers = await asyncio.gather(*(_may(client, rule, v, namespace) for v in rule.verbs))
    denied = ", ".join(v for v, yes in zip(rule.verbs, answers, strict=True) if not yes)
    return Finding(
        cluster=spec.name,
        check=f"may {', '.join(rule.verbs)} {rule.resource} {where}",
        problem=f"may not {denied} {rule.resource} {where}" if denied else None,
        remedy=f"grant it in a {'Role' if namespace else 'ClusterRole'}, to {rule.purpose}",
        required=rule.required,
    )


async def _may(client: Client, rule: Rule, verb: str, namespace: str) -> bool:
    resource, _, subresource = rule.resource.partition("/")
    resource, _, group = resource.partition(".")
    attributes = {"verb": verb, "group": group, "resource": resource, "subresource": subresource}
    review = {"spec": {"resourceAttributes": attributes | {"namespace": namespace}}}
    reply = msgspec.json.decode(await client.call("POST", _REVIEWS, review))
    return bool(reply["status"]["allowed"])


async def _trial_pod(client: Client, spec: ClusterSpec, rules: NamespaceRules) -> Finding:
    """A dry run finds a missing namespace, and a policy that would refuse every job."""
    pod, namespace, problem = sample(spec, rules), rules.name, None
    try:
        await client.call("POST", pods_path(namespace), pod, query={"dryRun": "All"})
    except ApiError as error:
        if error.transient:
            raise
        problem = f"a plain job's pod would be refused in namespace {namespace}: {error}"
    return Finding(
        cluster=spec.name,
        check=f"takes a plain job's pod in namespace {namespace}",
        problem=problem,
        remedy="create the namespace, or meet its rules in the cluster's `patch`",
    )
