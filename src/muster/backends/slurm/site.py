"""What a cluster says of itself: its nodes, its limits, and where its commands are."""

from __future__ import annotations

import re
import shlex
from dataclasses import dataclass

from muster.backends.slurm.shell import Shell
from muster.model.cluster import CHECKPOINTS_LABEL, ClusterSpec, node_name
from muster.model.errors import Unavailable
from muster.model.node import CLUSTER_LABEL, GPU_MODEL_LABEL, Node, Taint
from muster.model.resources import CPU, GPU, MEMORY, Resources
from muster.model.units import MIB, MILLI

_ASK = """set -e
command -v sbatch >/dev/null || { echo 'sbatch is not on the PATH there' >&2; exit 1; }
cd; mkdir -p -m 700 -- @DIRECTORY; cd -- @DIRECTORY
echo "site|$PWD"; echo "path|$PATH"; echo "conf|$SLURM_CONF"
echo "images|$(set +e; cd; eval @SETUP &>/dev/null; command -v apptainer singularity)"
echo "version|$(sbatch --version)"
scontrol show config | sed -n 's/^MaxArraySize *= */array|/p'
sinfo --all --noheader --Node --format 'node|%N|%P|%l|%c|%m|%t|%G'"""
_GPUS = re.compile(r"\bgpu:(?:([^:,()]+):)?(\d+)")
_DOWN = re.compile(r"down|fail|inval|unk|futr|\*")  # nodes that are powered off come up on demand


@dataclass(frozen=True, slots=True)
class Site:
    directory: str  # Muster's, on a file system that the nodes share
    exports: str  # a line that lets any shell find Slurm as a login shell does
    version: str
    max_array: int
    limits: dict[str | None, float]  # seconds, by partition; None stands for the default one
    nodes: tuple[Node, ...]
    runs_images: bool


async def look(shell: Shell, cluster: ClusterSpec) -> Site:
    assert cluster.slurm is not None
    directory = shlex.quote(cluster.slurm.directory.removeprefix("~/"))
    given = {"@DIRECTORY": directory, "@SETUP": shlex.quote(cluster.slurm.setup or "")}
    printed = await shell.run(re.sub("|".join(given), lambda m: given[m[0]], _ASK), login=True)
    lines = [line.partition("|") for line in printed.decode(errors="replace").splitlines()]
    facts = {kind: rest for kind, _, rest in lines}
    limits: dict[str | None, float] = {}
    nodes: dict[str, Node] = {}
    for row in (rest.split("|", 6) for kind, _, rest in lines if kind == "node"):
        name, partition, limit, *shape = row
        for key in (partition.rstrip("*"), *([None] * partition.endswith("*"))):
            limits[key] = seconds(limit)
        if cluster.slurm.partition in (None, partition.rstrip("*")):
            nodes[name] = _node(cluster, name, *shape)
    if not nodes:
        raise Unavailable(f"it has no node in partition {cluster.slurm.partition or 'at all'}")
    exports = f"export PATH={shlex.quote(facts['path'])}"
    exports += f" SLURM_CONF={shlex.quote(facts['conf'])}" * bool(facts["conf"])
    version, max_array = facts["version"].split()[-1], int(facts.get("array") or 1)
    offers = limits, (*nodes.values(),), bool(facts["images"])
    return Site(facts["site"], exports, f"Slurm {version}", max_array, *offers)


def seconds(written: str) -> float:
    """Of a time limit as sinfo writes it, such as `2-00:00:00`, `30:00` or `infinite`."""
    if not written[:1].isdecimal():
        return float("inf")
    days, _, clock = written.rpartition("-")
    parts = reversed(clock.split(":"))
    return float(int(days or 0) * 86400 + sum(int(n) * 60**at for at, n in enumerate(parts)))


def _node(cluster: ClusterSpec, name: str, cpus: str, memory: str, state: str, gres: str) -> Node:
    offer = {CPU: int(cpus.rstrip("+")) * MILLI, MEMORY: int(memory.rstrip("+")) * MIB}
    labels = cluster.labels | {CLUSTER_LABEL: cluster.name, CHECKPOINTS_LABEL: str(cluster.storage)}
    if gpus := _GPUS.findall(gres):
        offer[GPU] = sum(int(count) for _, count in gpus) * MILLI
        labels |= {GPU_MODEL_LABEL: gpus[0][0]} if gpus[0][0] else {}
    return Node(
        node_name(cluster.name, name),
        Resources(offer),
        labels,
        cluster.name,
        cordoned=cluster.drained or state.startswith(("drain", "drng")),
        ready=not _DOWN.search(state),
        taints=(Taint(key="slurm"),),
        backend=cluster.name,
    )
