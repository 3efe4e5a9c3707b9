"""A Kubernetes, Slurm or YARN cluster, as the operator describes it."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from muster.model.backend import LOCAL_BACKEND
from muster.model.base import (
    Duration,
    FieldError,
    LabelKey,
    PositiveDuration,
    Spec,
    Text,
    Whole,
    matching,
)
from muster.model.job.pod import AbsolutePath, DnsLabel, ObjectName, Volume
from muster.model.node import Taint
from muster.model.resources import CPU, MEMORY, Resources
from muster.model.units import MIB

# Labels that Muster puts on nodes.
POOL_LABEL = "pool"
POSSIBLE_LABEL = "possible"  # on a node that its pool could add, and that does not exist
CHECKPOINTS_LABEL = "checkpoints"  # names the storage that its tasks' checkpoints go to

_OF_ANY_CLUSTER = {"name", "labels", "drained"}


class Pool(Spec):
    """A node pool: identical nodes that an autoscaler may add or a provider may reclaim."""

    name: DnsLabel
    """Its name in Muster."""
    labels: dict[LabelKey, Text] = Field(min_length=1)
    """The node labels that identify its nodes."""
    max: Whole = Field(default=0, ge=0, le=10_000)
    """The maximum number of nodes that it can scale up to."""
    resources: Resources = Field(default_factory=Resources)
    """The allocatable resources of a new node, less the requests of its system pods."""
    taints: tuple[Taint, ...] = ()
    """The taints that a new node has."""
    spot: bool = False
    """Its nodes can be reclaimed, so drivers and non-preemptible jobs are not placed on them."""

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
    """The sidecar container that transfers a task's inputs, outputs and checkpoints."""

    image: Text
    """Muster's own image, or any whose `python` has Muster and the libraries for your storage."""
    resources: Resources = Field(default_factory=lambda: Resources({CPU: 100, MEMORY: 512 * MIB}))
    """Its resource requests. The default is 0.1 CPU and 512Mi."""
    patch: dict[str, Any] = Field(default_factory=dict)
    """A partial Pod, merged into pods that stage data. The init container is `muster-stage`."""


class OnDemand(Spec):
    """How clusters are created and deleted. `pools` says what each can offer."""

    hook: AbsolutePath
    """A program on the server. It gets `create NAME` or `delete NAME`, perhaps more than once."""
    max: Whole = Field(default=1, ge=1, le=100)
    """How many such clusters there may be."""
    idle: PositiveDuration = 600.0
    """How long one may have no task before it is deleted."""
    timeout: PositiveDuration = 3600.0
    """How long the hook may take."""


_Line = Annotated[str, Field(pattern=r"^[^\n\x00]+$", max_length=1000)]


class SlurmSettings(Spec):
    """A Slurm cluster, which Muster uses through one account and the ordinary commands."""

    ssh: _Line | None = None
    """The login node, as `ssh` on the server names it. Without it, the server is on one."""
    user: Text | None = None
    """On a shared server, whose account that is. Only their jobs run. Default: the operator's."""
    directory: _Line = ".muster-slurm"
    """For code, logs and checkpoints, from the account's home. The nodes must share it."""
    partition: _Line | None = None
    """A job can name another with SBATCH_PARTITION in its `env`."""
    account: _Line | None = None
    """Likewise, SBATCH_ACCOUNT."""
    qos: _Line | None = None
    """Likewise, SBATCH_QOS."""
    options: tuple[_Line, ...] = ()
    """More options for sbatch, such as `--constraint=ib`."""
    setup: Text | None = None
    """Shell text that each task runs first, such as `module load cuda`."""
    max_submitted: Whole = Field(default=1000, ge=1, le=1_000_000)
    """How many jobs Muster keeps in Slurm at once."""
    ask_every: PositiveDuration = 30.0
    """How often `squeue` is run while no job is about to start or to end."""


_URL = r"https?://([\w.-]+|\[[0-9a-fA-F:]+\])(:[0-9]{1,5})?(/[\w./-]*)?"
_Urls = Annotated[
    str, BeforeValidator(matching(f"{_URL}(,{_URL})*", "a URL such as http://example.org:8088"))
]
_HdfsPath = Annotated[
    str, BeforeValidator(matching(r"[\w./@+=-]{1,1000}", "a path in HDFS, without hdfs://"))
]


class YarnSettings(Spec):
    """A Hadoop cluster, which Muster uses as one user, through the REST APIs of YARN and HDFS."""

    url: _Urls
    """The ResourceManager's web address, such as http://rm:8088. A standby follows a comma."""
    hdfs: _Urls | None = None
    """Likewise the NameNode's. By default the ResourceManager is asked for it."""
    user: Text | None = None
    """Hadoop's user. On a shared server, only their jobs run. Default: the server's account."""
    directory: _HdfsPath = ".muster"
    """For code, logs and checkpoints, from the user's home in HDFS."""
    queue: _Line | None = None
    """YARN's queue. A job can name another with YARN_QUEUE in its `env`."""
    environment: _HdfsPath | None = None
    """An archive in HDFS, as conda-pack makes, whose `bin` comes first on each task's PATH."""
    setup: Text | None = None
    """Shell text that each task runs first, such as `. /opt/ml/bin/activate`."""
    principal: _Line | None = None
    """With Kerberos: what YARN's application master logs in as, such as `ann/_HOST@EXAMPLE.ORG`."""
    keytab: _Line | None = None
    """That principal's keytab, as an `hdfs://` URL, or a `file://` one that each node has."""
    gang_timeout: PositiveDuration = 300.0
    """How long a job's first containers wait for the rest before all are given back."""


Admitted = Literal[
    "Job", "JobSet", "PyTorchJob", "TFJob", "XGBoostJob", "JAXJob", "PaddleJob", "MPIJob",
    "TrainJob", "RayJob", "SparkApplication", "Pod",
]  # fmt: skip
Served = Literal["MusterJob", "MusterQueue", "VolcanoJob", "VolcanoQueue"]


class ClusterSpec(Spec):
    name: DnsLabel
    """Its name in Muster."""
    slurm: SlurmSettings | None = None
    """Makes it a Slurm cluster, which of the other fields has only `labels` and `drained`."""
    yarn: YarnSettings | None = None
    """Makes it a YARN cluster, likewise."""
    kubeconfig: Text | None = None
    """A file on the server. Without one, Muster uses the service account of its own pod."""
    context: Text | None = None
    """The kubeconfig context. The default is the current context."""
    namespace: DnsLabel = "default"
    """The namespace for the pods of queues that do not set one."""
    weight: float = Field(default=1, gt=0, le=1_000_000, allow_inf_nan=False)
    """Its relative share of the jobs that fit in more than one cluster."""
    labels: dict[LabelKey, Text] = Field(default_factory=dict)
    """Labels that Muster adds to each of its nodes."""
    drained: bool = False
    """If true, running tasks continue and no new ones are placed on it."""
    pools: tuple[Pool, ...] = Field(default=(), max_length=256)
    """Node pools that autoscale or that have spot nodes."""

    helper_image: Text = "busybox:1.37.0-musl"
    """An image with a statically linked /bin/busybox, which prepares each pod."""
    checkpoints: Volume | None = None
    """Storage for MUSTER_CHECKPOINT_DIR that every node can mount. Each job gets a directory."""
    code_store: Text | None = None
    """An S3 prefix from which pods fetch their code. By default it goes via the API server."""
    staging: Staging | None = None
    """Needed by jobs with `inputs`, `outputs` or a `checkpoint_store`."""
    patch: dict[str, Any] = Field(default_factory=dict)
    """A partial Pod, merged last into every pod that Muster creates."""
    domain: ObjectName = "cluster.local"
    """The suffix of the cluster's DNS names."""
    gpu_resource: LabelKey = "nvidia.com/gpu"
    """The extended resource that `gpu` maps to."""
    gpu_driver: ObjectName = "gpu.nvidia.com"
    """The driver and DeviceClass of GPUs that nodes offer only by Dynamic Resource Allocation."""
    gpu_sharing: GpuSharing | None = None
    """Needed by jobs that request a fractional GPU."""
    check: Text | None = Field(default=None, max_length=65536)
    """A shell command that each pod with GPUs runs first. If it fails, the node is quarantined."""
    scheduler_name: ObjectName = "muster"
    """Pods that others create with this `schedulerName` join Muster's queues."""
    admits: tuple[Admitted, ...] = ()
    """Kinds of object that wait suspended, with a queue's label, until Muster admits them."""
    serves: tuple[Served, ...] = ()
    """Custom resources that Muster is the controller of. Volcano's need Volcano not to run."""
    on_demand: OnDemand | None = None
    """Makes this the pattern of clusters that a hook creates when jobs need them."""
    pod_groups: bool = True
    """Whether to write the status of PodGroups. Turn it off where Volcano runs too."""

    measure_every: Duration = 30.0
    """How often each task's CPU, memory and GPU usage is sampled. 0 turns sampling off."""
    start_timeout: PositiveDuration = 240.0
    """How long a pod may fail to start, as with an image pull error, before its task ends."""
    node_timeout: PositiveDuration = 300.0
    """How long a node may be down before its tasks are replaced."""
    stuck_timeout: PositiveDuration = 120.0
    """How long a deleted pod may stay Terminating after its grace period before it is lost."""
    budget_timeout: Duration | None = None
    """How long a PodDisruptionBudget may delay a preemption. By default it is never overridden."""
    loss_timeout: PositiveDuration | None = None
    """How long the cluster may be unreachable before its jobs start elsewhere. Default: never."""

    @property
    def account(self) -> SlurmSettings | YarnSettings | None:
        """For a cluster that is used through one account, and places tasks itself."""
        return self.slurm or self.yarn

    @property
    def storage(self) -> str | None:
        """Clusters that mount the same checkpoints say so by giving this label one value."""
        has_some = self.checkpoints or self.account
        return self.labels.get(CHECKPOINTS_LABEL, self.name) if has_some else None

    @property
    def authority(self) -> tuple[object, ...]:
        """What lets it read the server's files, or run programs as the server's user."""
        return self.access, self.on_demand and self.on_demand.hook, self.account

    @property
    def serves_queues(self) -> bool:
        return any(kind.endswith("Queue") for kind in self.serves)

    @property
    def access(self) -> tuple[str | None, str | None]:
        return self.kubeconfig, self.context

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.name == LOCAL_BACKEND:
            raise FieldError(("name",), "`local` stands for the server's machine; choose another")
        kind = "slurm" if self.slurm else "yarn"
        for field in self.dump().keys() - {kind, *_OF_ANY_CLUSTER} if self.account else ():
            raise FieldError((field,), f"is for another kind of cluster; leave out it or `{kind}`")
        if self.on_demand and not any(pool.max for pool in self.pools):
            raise FieldError(("pools",), "say what a new cluster offers, in a pool with a `max`")
        if self.on_demand and (self.kubeconfig or len(self.name) > 58):
            problem = "its hook gives each cluster a kubeconfig, and its name has room for a number"
            raise FieldError(("on_demand",), f"{problem}; leave out the one, or shorten the other")
        if {"MusterQueue", "VolcanoQueue"} <= set(self.serves):
            raise FieldError(("serves",), "queues have one owner; keep MusterQueue or VolcanoQueue")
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
    shares: int = 0  # how many of the tasks ask for a part of a GPU


def node_name(cluster: str, node: str) -> str:
    """Unique across clusters."""
    return f"{node}@{cluster}"


def split_node_name(name: str) -> tuple[str, str]:
    """The cluster, which is empty for the server's own machine, and the node's name there."""
    node, _, cluster = name.partition("@")
    return cluster, node
