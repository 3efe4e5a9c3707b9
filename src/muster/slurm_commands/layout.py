"""Which nodes, CPUs and GPUs of the job a step gets, as Slurm chooses them. No I/O."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import Sequence

from . import syntax
from .request import Request


@dataclass(frozen=True)
class Share:
    """Resources on one node: the job's, a step's, or those that are free."""

    node: str
    cpus: int
    gpus: list[int]  # positions among the job's GPUs there


@dataclass(frozen=True)
class Task:
    rank: int
    node: int  # its position in the step
    local: int
    gpus: list[int]


@dataclass(frozen=True)
class Layout:
    shares: list[Share]
    tasks: list[Task]  # in rank order

    def ranks_on(self, node: int) -> list[int]:
        return [task.rank for task in self.tasks if task.node == node]


def plan(request: Request, job: Sequence[Share], taken: Sequence[Share]) -> Layout | None:
    """None while other steps hold what it needs. Raises ValueError if it could never start."""
    required, allowed = _candidates(request, job)
    nodes, tasks = _size(request, len(job), len(required), len(allowed))
    if _fit(request, allowed, required, nodes, tasks) is None:
        cpus, gpus = sum(each.cpus for each in job), sum(len(each.gpus) for each in job)
        raise ValueError(
            f"the step asks for more than its nodes have: {tasks} task(s) on {nodes} node(s), "
            f"in a job of {len(job)} node(s), {cpus} CPU(s) and {gpus} GPU(s)"
        )
    free = [_free(share, () if overlaps(request) else taken) for share in allowed]
    if _gpus_wanted(request, 1, nodes) is None:  # it takes all of a node's GPUs
        free = [left for left, share in zip(free, allowed) if left.gpus == share.gpus]
    return _fit(request, free, required, nodes, tasks)


def overlaps(request: Request) -> bool:
    return request.flag("overlap") or "oversubscribe" in request.typed


def _free(share: Share, taken: Sequence[Share]) -> Share:
    here = [each for each in taken if each.node == share.node]
    gpus = [gpu for gpu in share.gpus if not any(gpu in each.gpus for each in here)]
    return Share(share.node, share.cpus - sum(each.cpus for each in here), gpus)


def _candidates(request: Request, job: Sequence[Share]) -> tuple[list[str], list[Share]]:
    """The nodes that the step names, and all that it may use."""

    def named(option: str) -> list[str]:
        hosts = syntax.hosts(request.options.get(option, ""))
        return [by_name.get(host, host) for host in hosts]

    by_name = {share.node.partition(".")[0]: share.node for share in job}  # as `hostname` prints
    required, excluded = [*dict.fromkeys(named("nodelist"))], named("exclude")
    for host in set(required) - {share.node for share in job}:
        raise ValueError(f"{host} is none of the job's nodes, which are in $SLURM_JOB_NODELIST")
    rest = job[request.number("relative", 0) or 0 :]
    allowed = [share for share in rest if share.node not in excluded]
    if len(required) >= (request.number("nodes") or len(job)):
        allowed = [share for share in allowed if share.node in required]
    return required, allowed


def _size(request: Request, in_job: int, required: int, allowed: int) -> tuple[int, int]:
    """How many nodes and tasks."""
    nodes, tasks = request.number("nodes"), request.number("ntasks")
    if nodes and nodes > in_job:
        raise ValueError(f"the step asks for {nodes} nodes, and the job has {in_job}")
    nodes = nodes or max(allowed, required, 1)
    per_gpu, gpus = request.number("ntasks-per-gpu"), request.gpus("gpus")
    if per_gpu and gpus and "ntasks" not in request.typed:
        tasks = per_gpu * gpus
    tasks = tasks or nodes * (request.number("ntasks-per-node") or 1)
    return min(nodes, tasks), tasks


def _fit(
    request: Request, free: Sequence[Share], required: Sequence[str], nodes: int, tasks: int
) -> Layout | None:
    least = tasks // nodes
    usable = [share for share in free if _slots(request, share, tasks, nodes) > 0]
    ranked = sorted(
        usable, key=lambda s: (s.node not in required, _slots(request, s, tasks, nodes) < least)
    )
    chosen = sorted(ranked[:nodes], key=usable.index)
    slots = [_slots(request, share, tasks, nodes) for share in chosen]
    has_required = sum(share.node in required for share in chosen) >= min(len(required), nodes)
    if len(chosen) < nodes or sum(slots) < tasks or not has_required:
        return None
    dealt = [node for turn in range(tasks) for node in range(nodes) if turn < slots[node]][:tasks]
    counts = [dealt.count(node) for node in range(nodes)]
    shares = [_take(request, s, count, nodes) for s, count in zip(chosen, counts)]
    placed, seen = [], [0] * nodes
    for rank, node in enumerate(dealt if request.is_cyclic else sorted(dealt)):
        gpus = _bound(request, shares[node].gpus, seen[node])
        placed.append(Task(rank, node, seen[node], gpus))
        seen[node] += 1
    return Layout(shares, placed)


def _gpus_wanted(request: Request, tasks: int, nodes: int) -> int | None:
    """On one node that has this many of its tasks. None is all that the job has there."""
    per_task, total = request.gpus("gpus-per-task"), request.gpus("gpus")
    if per_task is not None:
        return per_task * tasks
    if total is not None:
        return -(-total // nodes)
    per_node = request.gpus("gpus-per-node")
    return request.gpus("gres") if per_node is None else per_node


def _cpus_wanted(request: Request, tasks: int, gpus: int) -> int:
    per_gpu = request.number("cpus-per-gpu")
    if per_gpu and gpus:
        return per_gpu * gpus
    return tasks * (request.number("cpus-per-task") or 1)


def _slots(request: Request, share: Share, tasks: int, nodes: int) -> int:
    """How many of the step's tasks fit."""

    def fits(count: int) -> bool:
        gpus = _gpus_wanted(request, count, nodes) or 0
        cpus = _cpus_wanted(request, count, gpus)
        is_bound = request.is_exact or "ntasks" not in request.typed
        cpus = 1 if request.flag("overcommit") else cpus if is_bound else count
        return cpus <= share.cpus and gpus <= len(share.gpus)

    return next((count - 1 for count in range(1, tasks + 1) if not fits(count)), tasks)


def _take(request: Request, free: Share, tasks: int, nodes: int) -> Share:
    gpus = free.gpus[: _gpus_wanted(request, tasks, nodes)]
    cpus = min(_cpus_wanted(request, tasks, len(gpus)), free.cpus)
    return Share(free.node, cpus if request.is_exact else free.cpus, gpus)


def _bound(request: Request, gpus: list[int], local: int) -> list[int]:
    """Those of the step's GPUs on a node that one task sees."""
    per_task, per_gpu = request.gpus("gpus-per-task"), request.number("ntasks-per-gpu")
    implied = f"per_task:{per_task}" if per_task else f"single:{per_gpu}" if per_gpu else "none"
    binding = re.sub("^verbose,", "", request.options.get("gpu-bind", implied))
    kind, _, value = binding.partition(":")
    if kind in ("none", "closest", "verbose") or not gpus:
        return gpus
    if not re.fullmatch(r"(per_task|single):[1-9][0-9]{0,3}|map_gpu:[0-9]+(,[0-9]+)*", binding):
        raise ValueError(f"--gpu-bind is none, closest, per_task, single or map_gpu, not {kind!r}")
    numbers = [int(number) for number in value.split(",")]
    if kind == "per_task":
        return [gpus[(local * numbers[0] + step) % len(gpus)] for step in range(numbers[0])]
    position = local // numbers[0] if kind == "single" else numbers[local % len(numbers)]
    return [gpus[position % len(gpus)]]
