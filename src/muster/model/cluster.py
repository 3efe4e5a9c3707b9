"""A Kubernetes cluster, as the operator describes it."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from muster.model.backend import LOCAL_BACKEND
from muster.model.base import Duration, FieldError, LabelKey, PositiveDuration, Spec, Text, Whole
from muster.model.job.pod import DnsLabel, ObjectName, Volume
from muster.model.node import Taint
from muster.model.resources import CPU, MEMORY, Resources
from muster.model.units import MIB

# Labels that Muster puts on nodes.
POOL_LABEL = "pool"
POSSIBLE_LABEL = "possible"  # on a node that its pool could add, and that does not exist
CHECKPOINTS_LABEL = "checkpoints"  # names the storage that its tasks' checkpoints go to


class Pool(Spec):
    """Nodes that are alike, which an autoscaler may add to and a provider may take away."""

    name: DnsLabel
    """What Muster calls it."""
    labels: dict[LabelKey, Text] = Field(min_length=1)
    """The labels that its nodes have, and by which they are known."""
    max: Whole = Field(default=0, ge=0, le=10_000)
    """How many nodes it can grow to."""
    resources: Resources = Field(default_factory=Resources)
    """What one new node offers to jobs, once its system pods have had theirs."""
    taints: tuple[Taint, ...] = ()
    """The taints that a new node has."""
    spot: bool = False
    """Its nodes can be taken away, so drivers and jobs that are not preemptible keep off them."""

    @model_validator(mode="after")
    def _sized(self) -> Self:
        if self.max and CPU not in self.resources:
            raise FieldError(("resources",), "say what a new node offers, such as {cpu: 64}")
        return self


class GpuSharing(Spec):
    """How the cluster's device plugin splits a GPU."""

    plugin: Literal["hami", "time-slicing"]
    """HAMi, or the time-slicing of NVIDIA's device plugin."""
    slices: Annotated[Whole, Field(ge=2, le=1000)]
    """How many times the plugin advertises each device."""


class Staging(Spec):
    """The container that moves the inputs, outputs and checkpoints of the task beside it."""

    image: Text
    """Muster's own image, or any whose `python` has Muster and the libraries for your storage."""
    resources: Resources = Field(default_factory=lambda: Resources({CPU: 100, MEMORY: 512 * MIB}))
    """What it asks for. The default is 0.1 CPU and 512Mi."""
    patch: dict[str, Any] = Field(default_factory=dict)
    """Part of a Pod, merged into those that move data. The init container is `muster-stage`."""


class ClusterSpec(Spec):
    name: DnsLabel
    """What Muster calls it."""
    kubeconfig: Text | None = None
    """A file on the server. Without one, Muster uses the service account of its own pod."""
    context: Text | None = None
    """The default is the kubeconfig's current one."""
    namespace: DnsLabel = "default"
    """Where pods are made for queues that name no namespace."""
    weight: float = Field(default=1, gt=0, le=1_000_000, allow_inf_nan=False)
    """Its share of the jobs that several clusters have room for."""
    labels: dict[LabelKey, Text] = Field(default_factory=dict)
    """Added to those of each of its nodes."""
    drained: bool = False
    """It keeps its tasks and takes no new ones."""
    pools: tuple[Pool, ...] = Field(default=(), max_length=256)
    """Groups of nodes that can grow, or are spot."""

    helper_image: Text = "busybox:1.37.0-musl"
    """An image with a statically linked /bin/busybox, which prepares each pod."""
    checkpoints: Volume | None = None
    """Storage for MUSTER_CHECKPOINT_DIR that every node can mount. Each job gets a folder."""
    code_store: Text | None = None
    """A folder in S3 from which pods fetch their code. Without one, the API server carries it."""
    staging: Staging | None = None
    """Needed by jobs with `inputs`, `outputs` or a `checkpoint_store`."""
    patch: dict[str, Any] = Field(default_factory=dict)
    """Part of a Pod, merged last into each one that Muster makes."""
    domain: ObjectName = "cluster.local"
    """The suffix of the cluster's DNS names."""
    gpu_resource: LabelKey = "nvidia.com/gpu"
    """The resource that `gpu` stands for."""
    gpu_sharing: GpuSharing | None = None
    """Needed by jobs that ask for a share of a GPU."""
    scheduler_name: ObjectName = "muster"
    """Pods that others create with this `schedulerName` join Muster's queues."""
    pod_groups: bool = True
    """Whether to write the status of PodGroups. Turn it off where Volcano runs too."""

    measure_every: Duration = 30.0
    """How often each task's use of CPU, memory and GPUs is read. 0 is never."""
    start_timeout: PositiveDuration = 240.0
    """How long a pod may be in trouble, such as with its image, before it is given up."""
    node_timeout: PositiveDuration = 300.0
    """How long a node may be down before its tasks are replaced."""
    stuck_timeout: PositiveDuration = 120.0
    """How long a deleted pod may outstay its grace period before it counts as gone."""
    budget_timeout: Duration = 600.0
    """How long a disruption budget may hold off a preemption."""
    loss_timeout: PositiveDuration | None = None
    """How long the cluster may be unreachable before its jobs start elsewhere. Default: never."""

    @property
    def storage(self) -> str | None:
        """Clusters that mount the same checkpoints say so by giving this label one value."""
        return self.labels.get(CHECKPOINTS_LABEL, self.name) if self.checkpoints else None

    @property
    def access(self) -> tuple[str | None, str | None]:
        return self.kubeconfig, self.context

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.name == LOCAL_BACKEND:
            raise FieldError(("name",), "`local` stands for the server's machine; choose another")
        names = [pool.name for pool in self.pools]
        for position, name in enumerate(names):
            if name in names[:position]:
                raise FieldError(("pools", position, "name"), f"pool {name} appears twice")
        if self.checkpoints and not (self.checkpoints.claim or self.checkpoints.host_path):
            raise FieldError(("checkpoints",), "must outlive a pod; give a `claim` or `host_path`")
        if self.code_store and not re.fullmatch(r"s3://[^/@$\s]+(/[^$\s]*)?", self.code_store):
            raise FieldError(("code_store",), "give a directory in S3, such as s3://bucket/code")
        return self


@dataclass(frozen=True, slots=True)
class Demand:
    """What waiting jobs would take of one node of a pool, if the pool grew."""

    cluster: str
    pool: str
    resources: Resources
    jobs: tuple[str, ...]
    new: bool  # the node does not exist yet


def node_name(cluster: str, node: str) -> str:
    """Unique across clusters."""
    return f"{node}@{cluster}"


def split_node_name(name: str) -> tuple[str, str]:
    """The cluster, which is empty for the server's own machine, and the node's name there."""
    node, _, cluster = name.partition("@")
    return cluster, node
