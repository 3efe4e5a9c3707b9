"""Writes the pods and the Service of a job."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from muster.backends.kubernetes.api.objects import NodeTaint
from muster.backends.kubernetes.pods import (
    devices,
    dialects,
    hooks,
    init_containers,
    names,
    parts,
    service,
    timeouts,
)
from muster.backends.kubernetes.pods.namespace_rules import NO_RULES, NamespaceRules, confined
from muster.backends.kubernetes.pods.parts import BUSYBOX, literal
from muster.backends.kubernetes.pods.patching import Manifest, merged, typed
from muster.backends.kubernetes.pods.user_spec import (
    checkpoint_mounts,
    in_main,
    mounted,
    network_of,
    networked,
    user_parts,
)
from muster.model.cluster import ClusterSpec
from muster.model.job.pod import OWN_DIRECTORY, PEER_TIMEOUT_IN_PODS
from muster.model.job.resolve import resolve
from muster.model.job.resolved import ResolvedJob
from muster.model.job.spec import DEFAULT_ROLE, JobSpec
from muster.model.launch import Launch
from muster.model.resources import CPU, MEMORY
from muster.model.state.job import Attempt, Job, Submitter
from muster.model.units import MILLI

# Muster decides when a node is lost. While no server runs, nobody does.
_OUTLAST_SILENCE = [
    {"key": f"node.kubernetes.io/{state}", "operator": "Exists", "effect": "NoExecute"}
    for state in ("not-ready", "unreachable")
]
_HELPER_RESOURCES = (CPU, MEMORY, "ephemeral-storage")
_PREPARE, _RUN = literal(parts.script("prepare.sh")), literal(parts.script("run.sh"))


def sized(
    cluster: ClusterSpec, spec: ResolvedJob, role: str, rules: NamespaceRules = NO_RULES
) -> Manifest:
    """A role's pod with its resources, and all that the job and the cluster's patch ask for."""
    resources = {CPU: MILLI} | dict(spec.roles[role].resources.items())
    amounts = parts.requirements(devices.to_kubernetes(cluster, resources), spec.best_effort)
    main = in_main(image=spec.roles[role].image or spec.image, resources=amounts)
    pod = merged(main, init_containers.sidecar(cluster, spec), networked(network_of(spec, role)))
    from_user = merged({}, *(part for _, part in user_parts(spec, role)))
    pod = merged(pod, from_user, typed(cluster.patch, ("patch",)))
    asked = parts.main_of(pod)["resources"]
    if lifted := [name for name, amount in asked["limits"].items() if amount == "0"]:
        asked["limits"] = {n: amount for n, amount in asked["limits"].items() if n not in lifted}
    return rules.sized(pod)


@dataclass(frozen=True, slots=True)
class Template:
    """What all pods of one role share."""

    metadata: Manifest
    spec: Manifest
    main: Manifest
    helper: Manifest
    defaults: Mapping[str, str]  # variables that the job's own replace
    needs_scheduler: bool  # it has something that only kube-scheduler or HAMi can allocate
    security: Manifest  # what its namespace insists on


def template(
    cluster: ClusterSpec,
    installation: str,
    job: Job,
    role: str,
    rules: NamespaceRules,
    has_code: bool = False,
    check: str | None = None,
) -> Template:
    spec, namespace = job.spec, rules.name
    pod = merged(_frame(cluster, job, role, namespace, has_code), sized(cluster, spec, role, rules))
    if pod["spec"].get("hostNetwork"):  # with the usual policy, it would not find its peers' names
        pod["spec"].setdefault("dnsPolicy", "ClusterFirstWithHostNet")
    hooks.add_stop_hook(parts.main_of(pod), _leaving_notice(spec, role))
    pod = merged(pod, {"metadata": _metadata(installation, job, role, namespace)})
    pod = timeouts.limited(pod, cluster, spec, role)
    main = parts.main_of(pod)
    pod["spec"].setdefault("automountServiceAccountToken", "serviceAccountName" in pod["spec"])
    has_gpu = any(name.startswith(cluster.gpu_resource) for name in main["resources"]["limits"])
    by_hami = has_gpu and devices.uses_hami(cluster)
    if by_hami:
        pod["spec"].setdefault("schedulerName", devices.HAMI_SCHEDULER)
        pod["metadata"]["annotations"].setdefault(*devices.HAMI_PACKING)
    has_gpu = has_gpu or any(map(devices.is_mig, main["resources"]["limits"]))
    threads = str(max(spec.roles[role].resources.get(CPU, MILLI) // MILLI, 1))
    defaults = {"OMP_NUM_THREADS": threads, "PYTHONUNBUFFERED": "1"}
    if rules.security:  # the image knows nothing of the user that it then runs as
        defaults |= {"HOME": "/tmp", "USER": "muster"}
    if has_gpu:
        defaults["MUSTER_NODE_CHECK"] = check or cluster.check or ":"
    elif "resourceClaims" not in pod["spec"]:
        defaults["NVIDIA_VISIBLE_DEVICES"] = "void"  # CUDA images would otherwise see them all
    claims = "resourceClaims" in pod["spec"] or any(
        "persistentVolumeClaim" in volume or "ephemeral" in volume
        for volume in pod["spec"]["volumes"]
    )
    helper = _helper(cluster, job, role, main, namespace, has_code)
    needs_scheduler = claims or by_hami or "affinity" in pod["spec"]
    shared = pod["metadata"], pod["spec"], main, helper
    return Template(*shared, defaults, needs_scheduler, rules.security)


def pod(
    shared: Template, launch: Launch, node: str, peers: Sequence[str], taints: Iterable[NodeTaint]
) -> Manifest:
    """`peers` are the hostnames to wait for, and `taints` those that the node had when chosen."""
    attempt = launch.attempt
    stated = shared.main.get("env", [])
    variables = {**shared.defaults, **launch.env}
    for name in launch.job.spec.env_secrets:  # they are delivered once the pod exists
        del variables[name]
    variables |= {"MUSTER_ATTEMPT_ID": attempt.name, "MUSTER_CHECKPOINT_DIR": parts.CHECKPOINT_DIR}
    for variable in stated:
        variables.pop(variable.get("name"), None)
    main = shared.main | {
        "command": [BUSYBOX, "sh", f"{OWN_DIRECTORY}/run", *map(literal, launch.argv)],
        "env": parts.env_list(variables) + stated,
    }
    if service.takes_requests(role := launch.job.spec.roles[attempt.role]):
        main = service.probed(main, attempt, role)
    helper = shared.helper | {"args": [*shared.helper["args"], *peers]}
    spec = shared.spec | {
        "hostname": names.hostname(attempt),
        "containers": [main if c is shared.main else c for c in shared.spec["containers"]],
        "initContainers": [*shared.spec.get("initContainers", ()), helper],
        "tolerations": shared.spec["tolerations"] + tolerations_of(taints),
    }
    affinity = shared.spec.get("affinity", {}) | _pinned_to(node)
    spec |= {"affinity": affinity} if shared.needs_scheduler else {"nodeName": node}
    if not needs_service(launch):
        itself = {"ip": "127.0.0.1", "hostnames": [attempt.host]}
        spec["hostAliases"] = [*spec.get("hostAliases", ()), itself]
    labels = {names.INDEX: str(attempt.index), names.ATTEMPT: str(attempt.number)}
    metadata = merged(shared.metadata, {"name": names.pod_name(attempt), "labels": labels})
    whole = {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}
    whole = dialects.adapted(init_containers.completed(whole, launch), launch)
    return confined(whole, shared.security) if shared.security else whole


def sample(cluster: ClusterSpec, rules: NamespaceRules) -> Manifest:
    """The pod of a small job that asks for nothing special."""
    resources = {CPU: "0.001", MEMORY: "16Mi"}
    fields = {"image": cluster.helper_image, "command": "true", "resources": resources}
    spec = resolve(JobSpec.parse(fields))
    job = Job("sample", spec, Submitter("muster"), "sample", 0)
    attempt = Attempt(job.id, DEFAULT_ROLE, 0, 1, 1, "sample", (), 0, host="sample")
    launch = Launch(job, attempt, ("true",), {}, spec.roles[DEFAULT_ROLE].request, None, spec.grace)
    shared = template(cluster, "sample", job, DEFAULT_ROLE, rules)
    return pod(shared, launch, "sample", (), ())


def beside_task(argv: Sequence[str]) -> list[str]:
    """For `exec`. Started by a shell, a missing program ends with 127, as it does locally."""
    return [BUSYBOX, "sh", "-c", parts.RUN_PROGRAM, "muster", *argv]


def needs_service(launch: Launch) -> bool:
    return bool(launch.attempt.ports) or launch.job.spec.max_tasks > 1


def services(installation: str, job: Job) -> list[Manifest]:
    """The one by which tasks find each other, and one for each role that takes requests."""
    labels = {names.INSTALLATION: installation, names.JOB: job.id}
    headless = {"clusterIP": "None", "publishNotReadyAddresses": True, "selector": labels}
    return [
        {"metadata": {"name": job.id, "labels": labels}, "spec": headless},
        *(
            service.cluster_service(labels | {names.ROLE: _label_value(name)}, name, role)
            for name, role in job.spec.roles.items()
            if service.takes_requests(role)
        ),
    ]


def tolerations_of(taints: Iterable[NodeTaint]) -> list[Manifest]:
    return [
        {"key": taint.key, "value": taint.value, "effect": taint.effect}
        for taint in taints
        if not taint.key.startswith("node.kubernetes.io/")
    ]


def _frame(cluster: ClusterSpec, job: Job, role: str, namespace: str, has_code: bool) -> Manifest:
    """What Muster adds, and a patch may change."""
    spec = job.spec
    sizes = [pod.shared_memory for pod in (spec.roles[role].pod, spec.pod) if pod]
    size = next(filter(None, (*sizes, spec.roles[role].resources.get(MEMORY))), None)
    shared_memory = {"medium": "Memory"} | ({"sizeLimit": str(size)} if size else {})
    frame = in_main(
        volumeMounts=[
            {"name": "muster", "mountPath": OWN_DIRECTORY},
            {"name": "muster-shm", "mountPath": "/dev/shm"},
        ],
        **({"workingDir": parts.CODE_DIR} if has_code else {}),
    )
    frame["spec"] |= {
        "restartPolicy": "Never",
        "enableServiceLinks": False,
        "subdomain": job.id,
        "terminationGracePeriodSeconds": max(math.ceil(spec.grace), 1)
        + _leaving_notice(spec, role),
        "tolerations": _OUTLAST_SILENCE,
        "volumes": [
            {"name": "muster", "emptyDir": {}},
            {"name": "muster-shm", "emptyDir": shared_memory},
        ],
    }
    if spec.max_tasks > 1:  # frameworks send their bare hostnames to each other
        frame["spec"]["dnsConfig"] = {"searches": [_domain(cluster, job, namespace)]}
    if cluster.checkpoints:
        mount = {"mountPath": parts.CHECKPOINT_DIR, "subPath": job.id}
        frame = merged(frame, mounted("muster-checkpoints", cluster.checkpoints, **mount))
        if spec.checkpoints_of:
            frame = merged(frame, checkpoint_mounts(spec, "muster-checkpoints"))
    return merged(frame, init_containers.storage(cluster, job))


def _leaving_notice(spec: ResolvedJob, role: str) -> int:
    return service.LEAVING_NOTICE if service.takes_requests(spec.roles[role]) else 0


def _metadata(installation: str, job: Job, role: str, namespace: str) -> Manifest:
    return {
        "namespace": namespace,
        "finalizers": [names.FINALIZER],
        "labels": {
            names.INSTALLATION: installation,
            names.JOB: job.id,
            names.JOB_NAME: _label_value(job.spec.name),
            names.ROLE: _label_value(role),
        },
        "annotations": {
            names.QUEUE: job.queue,
            names.USER: job.submitter.user,
            "kubectl.kubernetes.io/default-container": names.MAIN,
            # An autoscaler may remove a node once it is empty, but may not empty it.
            "cluster-autoscaler.kubernetes.io/safe-to-evict": "false",
            "karpenter.sh/do-not-disrupt": "true",
        },
    }


def _helper(
    cluster: ClusterSpec, job: Job, role: str, main: Manifest, namespace: str, has_code: bool
) -> Manifest:
    grace = str(math.ceil(job.spec.grace))
    return {
        "name": names.HELPER,
        "image": cluster.helper_image,
        "command": ["/bin/busybox", "sh", "-c", _PREPARE, "prepare"],
        "args": [_RUN, grace, _peer_timeout(job.spec, role), _domain(cluster, job, namespace)],
        "env": [{"name": "WAIT_FOR_CODE", "value": "1"}] if has_code else [],
        # The same as the main container's: it adds nothing to the pod, and quotas accept it.
        "resources": {
            kind: {name: amounts[name] for name in _HELPER_RESOURCES if name in amounts}
            for kind, amounts in main["resources"].items()
            if kind != "claims"
        },
        "volumeMounts": [{"name": "muster", "mountPath": OWN_DIRECTORY}],
        "terminationMessagePolicy": "FallbackToLogsOnError",
        "securityContext": parts.UNPRIVILEGED,
    }


def _peer_timeout(spec: ResolvedJob, role: str) -> str:
    """Seconds to wait for the peers' names."""
    stated = (spec.env | spec.roles[role].env).get("MUSTER_START_TIMEOUT", "")
    return str(int(stated) if re.fullmatch(r"[0-9]{1,9}", stated) else PEER_TIMEOUT_IN_PODS)


def _domain(cluster: ClusterSpec, job: Job, namespace: str) -> str:
    return f"{job.id}.{namespace}.svc.{cluster.domain}"


def _pinned_to(node: str) -> Manifest:
    term = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]}
    required = {"nodeSelectorTerms": [term]}
    return {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": required}}


def _label_value(text: str) -> str:
    return re.sub(r"[._-]+$", "", text)
