"""What a job may say about its pods, and what a queue lets it say."""

from __future__ import annotations

import math
from typing import Annotated, Any, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    PlainSerializer,
    PlainValidator,
    WithJsonSchema,
    model_validator,
)

from muster.model import units
from muster.model.base import Spec, Text, Whole, matching, one_or_many, parse_text
from muster.model.errors import quoted
from muster.model.job.placement import Texts

OWN_DIRECTORY = "/muster"  # Muster's, in every pod
# Seconds that a task waits for its peers, which may be pulling images. Short of the lifecycle's
# start timeout, which would start the gang again and again.
PEER_TIMEOUT_IN_PODS = 1500
_MAX_PATCH_DEPTH = 100  # as for a file; a request has no limit of its own

DnsLabel = Annotated[
    str,
    BeforeValidator(
        matching(r"[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?", "up to 63 of a-z, 0-9 and inner '-'")
    ),
]
ObjectName = Annotated[
    str,
    BeforeValidator(
        matching(r"[a-z0-9]([a-z0-9.-]{0,251}[a-z0-9])?", "a-z, 0-9, and inner '.' and '-'")
    ),
]
Size = Annotated[
    int,
    PlainValidator(units.parse_bytes),
    PlainSerializer(units.format_bytes, when_used="json"),
    WithJsonSchema({"title": "size", "type": ["string", "number"]}),
]


def _absolute(value: object) -> str:
    path = parse_text(value)
    if not path.startswith("/") or ".." in path.split("/"):
        raise ValueError(f"{quoted(path)} must be an absolute path without '..'")
    return path


def _mount_point(value: object) -> str:
    path = _absolute(value).rstrip("/")
    if not path or f"{path}/".startswith(f"{OWN_DIRECTORY}/"):
        raise ValueError(f"nothing can be mounted at {quoted(value)}; choose another directory")
    return path


def _json(value: Any, depth: int = 0) -> Any:
    """Refuse what JSON cannot carry, since the patch is stored and sent as JSON."""
    if depth > _MAX_PATCH_DEPTH:
        raise ValueError(f"is nested more than {_MAX_PATCH_DEPTH} levels deep")
    if isinstance(value, dict):
        return {parse_text(key): _json(inner, depth + 1) for key, inner in value.items()}
    if isinstance(value, list | tuple):
        return [_json(inner, depth + 1) for inner in value]
    if isinstance(value, float) and not math.isfinite(value):
        raise ValueError(f"{value} is not a number that Kubernetes takes; put it in quotes")
    return value if isinstance(value, int | float | None) else parse_text(value)


AbsolutePath = Annotated[str, BeforeValidator(_absolute)]
_Variable = Annotated[
    str, BeforeValidator(matching(r"[A-Za-z_][A-Za-z0-9_]{0,255}", "letters, digits and '_'"))
]
_SecretKey = Annotated[
    str, BeforeValidator(matching(r"[a-z0-9][a-z0-9.-]*/[A-Za-z0-9._-]+", "SECRET/KEY"))
]
_SOURCES = ("claim", "secret", "config_map", "scratch", "host_path")


class Volume(Spec):
    """Storage, from exactly one source."""

    claim: ObjectName | None = None
    """A PersistentVolumeClaim."""
    secret: ObjectName | None = None
    """A Secret, with a file for each key."""
    config_map: ObjectName | None = None
    """A ConfigMap, with a file for each key."""
    scratch: Size | None = None
    """An empty directory of at most this size, which ends with the pod."""
    host_path: AbsolutePath | None = None
    """A directory of the node."""
    read_only: bool = False
    """Tasks cannot write to it."""

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if sum(getattr(self, source) is not None for source in _SOURCES) != 1:
            raise ValueError(f"give exactly one of {', '.join(_SOURCES)}")
        return self


_Device = Annotated[
    str, BeforeValidator(matching(r"[a-z0-9.-]+/[\w.-]+", "a name such as rdma/hca_shared"))
]
_Attachment = Annotated[
    str, BeforeValidator(matching(r"([a-z0-9-]+/)?[a-z0-9.-]+", "NAME or NAMESPACE/NAME"))
]


class Network(Spec):
    """A fast network between pods. The queue must grant each part in `pods.networks`."""

    rdma: dict[_Device, Annotated[Whole, Field(ge=1, le=1024)]] = Field(
        default_factory=dict, max_length=32
    )
    """How many of each RDMA resource a pod gets. It may then lock memory."""
    host: bool = False
    """Pods use their node's own network."""
    attach: Annotated[tuple[_Attachment, ...], BeforeValidator(one_or_many)] = ()
    """Secondary networks, by the names of their NetworkAttachmentDefinitions."""


class RolePod(Spec):
    """Used on Kubernetes only. At the top of a job it holds for every role, and a role may add."""

    service_account: ObjectName | None = None
    """Without one, the pod gets no token for the API server."""
    pull_secrets: Annotated[tuple[ObjectName, ...], BeforeValidator(one_or_many)] = ()
    """Secrets that let the node pull the image."""
    volumes: dict[Annotated[str, BeforeValidator(_mount_point)], Volume] = Field(
        default_factory=dict, max_length=64
    )
    """Storage, by the directory where it is mounted."""
    secrets: dict[_Variable, _SecretKey] = Field(default_factory=dict, max_length=256)
    """Environment variables from Kubernetes Secrets, such as `{HF_TOKEN: hub/token}`."""
    shared_memory: Size | None = None
    """The size of /dev/shm, which counts towards `memory`. The default is all of `memory`."""
    network: Network | None = None
    """RDMA devices, the node's network or secondary networks."""
    patch: Annotated[dict[str, Any], AfterValidator(_json)] = Field(default_factory=dict)
    """Part of a Pod, merged into the one that Muster makes. Its container is named `main`."""


class JobPod(RolePod):
    namespace: DnsLabel | None = None
    """The default is the queue's, or else the cluster's."""
    ship_code: bool = True
    """Whether tasks start in a copy of the directory that the job was submitted from."""
    ssh_keys: Annotated[str, BeforeValidator(_mount_point)] | None = None
    """A directory, such as `/root/.ssh`, for a key pair with which tasks log in to each other."""
    replace_when_silent: bool = True
    """If false, a task on a silent node or cluster is waited for, and so never runs twice."""


class PodPolicy(Spec):
    """What the pods of a queue may use. In lists of names, `*` matches any text."""

    namespace: DnsLabel | None = None
    """Where its jobs' pods are made. The default is the cluster's."""
    namespaces: Texts = ()
    """More namespaces that its jobs may name. Pods in any of its namespaces may join it."""
    service_accounts: Texts = ()
    """Service accounts that pods may run as."""
    secrets: Texts = ("*",)
    """Secrets that pods may read."""
    claims: Texts = ("*",)
    """PersistentVolumeClaims that pods may mount."""
    host_paths: Annotated[tuple[AbsolutePath, ...], BeforeValidator(one_or_many)] = ()
    """Directories of the node that may be mounted, with all below them."""
    capabilities: Texts = ()
    """Linux capabilities that may be added, such as `IPC_LOCK`."""
    priority_classes: Texts = ()
    """PriorityClasses that pods may name."""
    networks: Texts = ()
    """What `pod.network` may name: RDMA resources, secondary networks, and `host`."""
    defaults: RolePod | None = None
    """Settings for the `pod` of each job that does not state them. They need granting too."""
    check: Text | None = Field(default=None, max_length=65536)
    """Replaces the cluster's `check` for the queue's jobs."""
    privileged: bool = False
    """Allows all that reaches the node: privilege, host namespaces and every kind of volume."""
