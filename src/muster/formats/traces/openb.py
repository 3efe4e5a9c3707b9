"""Alibaba's openb GPU trace, and the packing study that was published with it."""

from __future__ import annotations

import random
from collections.abc import Sequence
from dataclasses import dataclass
from operator import attrgetter
from pathlib import Path

from muster.formats.traces.table import Row, read_rows
from muster.model.job.resolve import resolve
from muster.model.job.resolved import ResolvedJob
from muster.model.job.spec import JobSpec
from muster.model.node import GPU_MODEL_LABEL, Node
from muster.model.queue.spec import QueueConfig
from muster.model.resources import CPU, GPU, MEMORY, Resources
from muster.model.simulation.workload import MAX_JOBS, Arrival, Workload
from muster.model.state.job import Submitter
from muster.model.units import MIB, MILLI

NODE_COLUMNS = ("sn", "cpu_milli", "memory_mib", "gpu", "model")
TASK_COLUMNS = ("name", "cpu_milli", "memory_mib", "num_gpu", "gpu_milli")
DEMAND = 1.3  # of the cluster's GPUs
FIRST_SEED = 42
_MAX_GPUS = 1024  # of one node or task


@dataclass(frozen=True, slots=True)
class Task:
    name: str
    spec: ResolvedJob
    gpu: int  # thousandths


def read_nodes(path: Path) -> list[Node]:
    nodes: list[Node] = []
    seen: dict[str, int] = {}
    for row in read_rows(path, NODE_COLUMNS):
        amounts = {
            CPU: row.integer("cpu_milli", 1),
            MEMORY: row.integer("memory_mib") * MIB,
            GPU: row.integer("gpu", 0, _MAX_GPUS) * MILLI,
        }
        labels = {GPU_MODEL_LABEL: row.get("model")} if row.get("model") else {}
        nodes.append(Node(row.unique("sn", seen), Resources(amounts), labels))
    return nodes


def read_tasks(path: Path) -> list[Task]:
    tasks: list[Task] = []
    seen: dict[str, int] = {}
    specs: dict[tuple[Resources, tuple[str, ...]], ResolvedJob] = {}
    for row in read_rows(path, TASK_COLUMNS):
        request = _request(row)
        models = tuple(sorted({model.strip() for model in row.get("gpu_spec").split("|")} - {""}))
        if (request, models) not in specs:
            fields = {"name": "pod", "resources": request, "gpu_model": models}
            specs[request, models] = resolve(JobSpec.parse(fields, commands_optional=True))
        tasks.append(Task(row.unique("name", seen), specs[request, models], request.get(GPU, 0)))
    return tasks


def _request(row: Row) -> Resources:
    count, share = row.integer("num_gpu", 0, _MAX_GPUS), row.integer("gpu_milli", 0, MILLI)
    if count > 1 and share != MILLI:
        raise row.error("gpu_milli", f"must be {MILLI}, since only a single GPU can be shared")
    amounts = {
        CPU: max(row.integer("cpu_milli"), 1),  # every task needs some
        MEMORY: row.integer("memory_mib") * MIB,
        GPU: count * share,
    }
    return Resources({name: amount for name, amount in amounts.items() if amount})


def packing_study(
    nodes: Sequence[Node], tasks: Sequence[Task], seed: int = FIRST_SEED, demand: float = DEMAND
) -> Workload:
    """Offer the tasks a second apart. None ends, and one that does not fit is dropped."""
    target = demand * sum(node.resources[GPU] for node in nodes)
    submitter = Submitter("openb")
    arrivals = [
        Arrival(name, task.spec, submitter, float(second), None)
        for second, (name, task) in enumerate(_sample(tasks, target, random.Random(seed)))
    ]
    note = (
        f"a packing study with seed {seed}: tasks ask for {demand:.0%} of the GPUs, one each "
        "second; none ends, and one that does not fit is dropped"
    )
    return Workload(nodes, QueueConfig(), arrivals, drop_waiting=True, notes=[note])


def _sample(tasks: Sequence[Task], target: float, rng: random.Random) -> list[tuple[str, Task]]:
    """The tasks in random order, with copies added or some removed to meet a demand for GPUs."""
    originals = sorted(tasks, key=attrgetter("name"))
    sample = [(task.name, task) for task in originals]
    rng.shuffle(sample)
    total = sum(task.gpu for task in originals)
    if total > target:
        while total > target:
            total -= sample.pop(rng.randrange(len(sample)))[1].gpu
    elif total:
        while len(sample) < MAX_JOBS and total + (task := rng.choice(originals)).gpu <= target:
            sample.append((f"{task.name}#{len(sample)}", task))
            total += task.gpu
    return sample
