"""Checks and completes a job at submission, so that the scheduler sees what Kubernetes will."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import PurePosixPath

import msgspec

from muster.backends.kubernetes.api.objects import PodSpec
from muster.backends.kubernetes.nodes.pod_requests import Amounts, add, excess, pod_request
from muster.backends.kubernetes.pods import devices, manifest
from muster.backends.kubernetes.pods.namespace_rules import NO_RULES, NamespaceRules, quota_use
from muster.backends.kubernetes.pods.parts import main_of
from muster.backends.kubernetes.pods.patching import Manifest
from muster.backends.kubernetes.pods.user_spec import user_parts
from muster.backends.protocol import StorageProbe
from muster.model.cluster import CHECKPOINTS_LABEL, ClusterSpec
from muster.model.errors import Refused
from muster.model.job import pod_patch
from muster.model.job.dialects import SCRIPT
from muster.model.job.resolved import ResolvedJob, ResolvedRole
from muster.model.node import NODE_LABEL
from muster.model.resources import CPU, GPU, GPU_MEMORY, MEMORY, Resources, wants_share
from muster.model.units import MILLI
from muster.staging.plan import is_url
from muster.staging.protocol import Fault

NEEDS_IMAGE = "needs-image"  # a taint on every node of a cluster, which keeps local jobs off it
SPOT = "spot"  # a taint on the nodes of spot pools

_MAX_TASKS = 4096  # of one job: its peers' addresses must fit in one variable
_MAX_SCRIPT_LENGTH = 200 * 1024  # it travels in an annotation
_NATIVE = (CPU, MEMORY, GPU, GPU_MEMORY, "ephemeral-storage")


@dataclass(frozen=True, slots=True)
class Destination:
    """A cluster that may get a job, and what there adds to the requests of its pods."""

    cluster: ClusterSpec
    runtimes: Mapping[str, Amounts] = field(default_factory=dict)  # their overheads, by name
    rules: NamespaceRules = NO_RULES
    claimed: Callable[[Sequence[Manifest]], Amounts] = lambda claims: {}


_KEYS = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY")
# Other variables could make the server read its own files, or run a program, for a pod's owner.
_S3_VARIABLES = (*_KEYS, "AWS_SESSION_TOKEN", "AWS_ENDPOINT_URL", "AWS_DEFAULT_REGION")
_NOTHING_OF_THE_SERVERS = (
    *((name, os.devnull) for name in ("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "HOME")),
    ("BOTO_CONFIG", os.devnull),
    ("AWS_EC2_METADATA_DISABLED", "true"),
)
_AMAZON = "https://s3.amazonaws.com"
_IN_A_BUCKET = re.compile(r"s3://[\w.-]+(/(?!.*::).*)?")  # `::` would chain another kind of storage


def admit(spec: ResolvedJob, destinations: Sequence[Destination]) -> ResolvedJob:
    if spec.image is None:
        raise Refused.at(("image",), "a job on Kubernetes needs one; give `image` or --image")
    if spec.max_tasks > _MAX_TASKS:
        largest = max(spec.roles, key=lambda name: spec.roles[name].replicas.max)
        limit = f"a job on Kubernetes may have at most {_MAX_TASKS:,} tasks"
        raise Refused.at(("roles", largest, "replicas"), f"{limit}, not {spec.max_tasks:,}")
    for name, role in spec.roles.items():
        command = role.command or ()
        if command[:1] == (SCRIPT,) and len(command[1].encode()) > _MAX_SCRIPT_LENGTH:
            message = "a pod's script may have at most 200Ki; have a short one run the rest"
            raise Refused.at(("roles", name, "command"), message)
    roles = {name: _complete(spec, name, destinations) for name in spec.roles}
    if all(shortfalls := [_over_quota(spec, each) for each in destinations]):
        raise Refused.at(("resources",), f"the job {shortfalls[0]}; ask for less")
    tolerate = (*spec.tolerate, NEEDS_IMAGE, *([SPOT] if spec.preemptible else []))
    spec = spec.replace(roles=roles, tolerate=tuple(dict.fromkeys(tolerate)))
    return _with_lasting_storage(spec, [each.cluster for each in destinations])


def _over_quota(spec: ResolvedJob, at: Destination) -> str | None:
    need: Amounts = {}
    for name, role in spec.roles.items() if at.rules.quotas else ():
        add(need, quota_use(manifest.sized(at.cluster, spec, name, at.rules)), role.replicas.min)
    return at.rules.shortfall(need, now=False)


def _with_lasting_storage(spec: ResolvedJob, clusters: Sequence[ClusterSpec]) -> ResolvedJob:
    """A notebook, or a job that states `checkpoints`, runs only where its files outlive a pod."""
    is_notebook = any(link.app == "jupyter" for link in spec.links.values())
    if spec.checkpoint_store or not (spec.checkpoints or is_notebook):
        return spec
    if all(cluster.checkpoints for cluster in clusters):
        return spec
    for pod in filter(None, (spec.pod, *(role.pod for role in spec.roles.values()))):
        for directory, volume in pod.volumes.items():
            if (volume.claim or volume.host_path) and not volume.read_only:
                root = {"JUPYTER_ROOT_DIR": directory} if is_notebook else {}
                return spec.replace(env=root | spec.env)
    if any(cluster.checkpoints for cluster in clusters):
        return spec.replace(select={CHECKPOINTS_LABEL: "*"} | spec.select)
    lost = "the notebook's files" if is_notebook else "its checkpoints"
    fix = "give a `checkpoint_store` or a claim in `pod.volumes`"
    raise Refused.at(
        ("image",) if is_notebook else ("checkpoints",),
        f"{lost} would be deleted with the pod, since no cluster has `checkpoints` storage; "
        f"{fix}, or ask an operator for that storage",
    )


def check_staging(spec: ResolvedJob, cluster: ClusterSpec) -> None:
    """Raise Refused unless the job's pods could move its data."""
    if spec.container:
        raise Refused.at(("container",), "this server runs jobs only in pods; leave the field out")
    for role in spec.roles if spec.stages_data else ():
        pod = manifest.sized(cluster, spec, role)
        mounts = [mount["mountPath"] for mount in main_of(pod).get("volumeMounts", ())]
        for at, location in spec.locations():
            if cluster.staging is None:
                fix = "an operator can set `staging.image` to Muster's image"
                raise Refused.at(at, f"cluster {cluster.name} cannot move data; {fix}")
            if pod["spec"].get("shareProcessNamespace") or pod["spec"].get("hostPID"):
                raise Refused.at(at, "data cannot be moved in a pod that shares its processes")
            in_code = at[0] == "inputs" and not location.startswith("/")
            on_volume = any(map(PurePosixPath(location).is_relative_to, mounts))
            if not (is_url(location) or in_code or on_volume or location.startswith("$")):
                fix = "give a URL, or a path on one of `pod.volumes`"
                raise Refused.at(at, f"is on the pod's own disk, which ends with it; {fix}")


def check_claims(spec: ResolvedJob, asks_for_gpus: Callable[[Manifest], bool]) -> None:
    for role in spec.roles:
        for at, part in user_parts(spec, role):
            if any(map(asks_for_gpus, part.get("spec", {}).get("resourceClaims", ()))):
                raise Refused.at(at, "no quota would count the GPUs of this claim; ask with `gpu`")


def _complete(spec: ResolvedJob, name: str, destinations: Sequence[Destination]) -> ResolvedRole:
    role = spec.roles[name]
    for resource in role.resources:
        if resource not in _NATIVE and "/" not in resource and "hugepages-" not in resource:
            hint = "ephemeral-storage" if resource in ("disk", "storage") else "example.com/name"
            message = f"Kubernetes has no such resource; use the name that nodes give, like {hint}"
            raise Refused.at(("roles", name, "resources", resource), message)
    overhead: Amounts = {}
    for each in destinations:
        add(overhead, excess(_overhead(spec, name, each), overhead))
    role = role.replace(overhead=Resources(overhead))
    stated = (pod_patch.at(p, "spec", "containers") or () for p in pod_patch.patches(spec, name))
    ports = (port for some in stated for each in some for port in each.get("ports", ()))
    if any(port.get("hostPort") for port in ports):
        role = role.replace(max_per=role.max_per | {NODE_LABEL: 1})
    if role.resources.get(GPU) or role.resources.get(GPU_MEMORY):
        role = _with_gpu_rules(role, name, [each.cluster for each in destinations])
    elif any(map(devices.is_mig, role.request)):
        role = role.replace(tolerate=tuple(dict.fromkeys((*role.tolerate, "nvidia.com/gpu"))))
    return role


def _overhead(spec: ResolvedJob, name: str, destination: Destination) -> Amounts:
    cluster = destination.cluster
    try:
        sized = manifest.sized(cluster, spec, name, destination.rules)
        pod = msgspec.convert(sized["spec"], PodSpec)
        request = pod_request(pod)
    except ValueError as error:
        raise Refused.at(("pod", "patch"), str(error)) from None
    if pod.overhead is None:
        add(request, destination.runtimes.get(pod.runtime_class_name, {}))
    add(request, destination.claimed(pod.resource_claims))
    stated = {CPU: MILLI} | dict(spec.roles[name].resources.items())
    return devices.from_kubernetes(cluster, excess(request, devices.to_kubernetes(cluster, stated)))


def _with_gpu_rules(role: ResolvedRole, name: str, clusters: Sequence[ClusterSpec]) -> ResolvedRole:
    # Providers taint GPU nodes with the resource's name, and let the pods that ask for it in.
    tolerate = tuple(dict.fromkeys((*role.tolerate, *(c.gpu_resource for c in clusters))))
    role = role.replace(tolerate=tolerate)
    plugins = [cluster.gpu_sharing for cluster in clusters if cluster.gpu_sharing]
    if not wants_share(role.resources):
        sliced = {devices.SHARING_LABEL: "time-slicing"} if plugins else {}
        return role.replace(avoid=role.avoid | sliced)
    at = ("roles", name, "resources", GPU if GPU in role.resources else GPU_MEMORY)
    if not plugins:
        message = "no cluster shares GPUs; ask for a whole one, or set a cluster's `gpu_sharing`"
        raise Refused.at(at, message)
    slices = min(plugin.slices for plugin in plugins)
    if 0 < role.resources.get(GPU, 0) < (smallest := -(-MILLI // slices)):
        message = f"a GPU is split in at most {slices}; ask for {smallest / MILLI} or more"
        raise Refused.at(at, message)
    return role.replace(select={devices.SHARING_LABEL: "*"} | role.select)


def storage_probe(
    cluster: ClusterSpec, job: ResolvedJob, env: Mapping[str, str], may_call: Callable[[str], bool]
) -> StorageProbe | None:
    """How the server may check a job's inputs before its pods exist.

    Pods have a network and an identity of their own, so only a clear "no such key" counts.
    Even that needs the job's own keys, and no pod setting that could lead to another server.
    """
    patched = cluster.patch or (cluster.staging and cluster.staging.patch)
    has_pod = job.pod or any(role.pod for role in job.roles.values())
    if patched or has_pod or not all(map(env.get, _KEYS)):
        return None
    if not may_call(env.get("AWS_ENDPOINT_URL") or _AMAZON):
        return None
    own = tuple((name, env[name]) for name in _S3_VARIABLES if name in env)
    return StorageProbe((*own, *_NOTHING_OF_THE_SERVERS), (Fault.MISSING,), _IN_A_BUCKET)
