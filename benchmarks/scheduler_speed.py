"""Placements a second on a cluster that is 90% full, as jobs end and others start.

    MUSTER_TEST_DATA=DIR python benchmarks/scheduler_speed.py [gangs openb] [--nodes 10000 50000]

gangs  Gangs of 10 tasks in 20 whole-GPU shapes, on nodes of 8 GPUs.
openb  Single tasks drawn from the openb trace, on copies of its nodes.

Default policies, 1,000 queues, one core. At each step random jobs end until the next one fits, and
it is added and scheduled by itself. The time is the CPU time of all that the scheduler does for
it: `add_job`, `schedule`, `release` and `remove_job`. The baseline is a best-fit scan of all nodes
for each task, with no queues, in the same process. The garbage collector runs as it does in the
server. Exits 1 if a target is missed.
"""

from __future__ import annotations

import argparse
import gc
import os
import random
import sys
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import cycle
from pathlib import Path
from statistics import median

from muster.control.gc_tuning import collect_seldom
from muster.formats.traces import openb
from muster.model.job.resolve import resolve
from muster.model.job.resolved import ResolvedJob
from muster.model.job.spec import JobSpec
from muster.model.node import Node
from muster.model.queue.spec import QueueConfig
from muster.model.resources import CPU, GPU, MEMORY, Resources
from muster.model.state.job import Job, Placement, Submitter
from muster.scheduler import Scheduler, Start

QUEUES = 1000
FULL = 0.9
TARGETS = {"gangs": 50_000, "openb": 10_000}  # at 10,000 nodes; half of that at 50,000
PLACEMENTS = {"gangs": 30_000, "openb": 6000}  # in one round
ROUNDS = 5
LENGTHS = 1024


@dataclass(frozen=True, slots=True)
class Load:
    nodes: Sequence[Node]
    specs: Sequence[ResolvedJob]  # drawn at random


def gpu_nodes(count: int) -> list[Node]:
    resources = Resources.parse({CPU: 128, MEMORY: "1Ti", GPU: 8})
    return [Node(f"n{number}", resources) for number in range(count)]


def gangs(nodes: int) -> Load:
    requests = [
        {GPU: gpus, CPU: gpus * cpus, MEMORY: f"{gpus * cpus * 8}Gi"}
        for gpus in (1, 2, 4, 8)
        for cpus in (4, 6, 8, 12, 14)
    ]
    fields = [{"replicas": 10, "resources": request} for request in requests]
    return Load(
        gpu_nodes(nodes), [resolve(JobSpec.parse(f, commands_optional=True)) for f in fields]
    )


def traced(nodes: int, folder: Path) -> Load:
    kinds = cycle(openb.read_nodes(folder / "openb_node_list_gpu_node.csv"))
    tasks = openb.read_tasks(folder / "openb_pod_list_default.csv")
    copies = [replace(next(kinds), name=f"n{number}") for number in range(nodes)]
    return Load(copies, [task.spec for task in tasks])


def gpus_of(spec: ResolvedJob) -> int:
    return sum(role.resources.get(GPU, 0) * role.replicas.min for role in spec.roles.values())


class Driver:
    """Plays the engine's part, with as little work of its own as it can."""

    def __init__(self, load: Load) -> None:
        self.scheduler = Scheduler()
        self.random = random.Random(1)
        self.now = 0.0
        self.running: list[tuple[str, list[Placement], int]] = []
        self.waiting: dict[str, int] = {}
        self.used = self.placed = 0
        self.capacity = sum(node.resources[GPU] for node in load.nodes)
        self._specs = [(spec, gpus_of(spec)) for spec in load.specs]
        self._owners = [(f"q{number}", Submitter(f"u{number}")) for number in range(QUEUES)]
        self._jobs = 0
        draw = random.Random(2).lognormvariate
        self._lengths = [draw(7, 1) for _ in range(LENGTHS)]  # in seconds
        queues = [{"name": name} for name, _ in self._owners]
        self.scheduler.set_queues(QueueConfig.parse({"queues": queues}), self.now)
        for node in load.nodes:
            self.scheduler.set_node(node, self.now)

    def draw(self) -> tuple[Job, int]:
        spec, gpus = self.random.choice(self._specs)
        queue, submitter = self.random.choice(self._owners)
        self._jobs += 1
        return Job(f"j{self._jobs}", spec, submitter, queue, self.now), gpus

    def add(self, job: Job, gpus: int) -> None:
        self.waiting[job.id] = gpus
        self.scheduler.add_job(job, self.now)

    def schedule(self) -> None:
        self.now += 0.001
        for start in self.scheduler.schedule(self.now):
            assert isinstance(start, Start)
            gpus = self.waiting.pop(start.job)
            self.running.append((start.job, start.placements, gpus))
            self.used += gpus
            self.placed += len(start.placements)

    def end_one(self) -> None:
        running, position = self.running, int(self.random.random() * len(self.running))
        running[position], running[-1] = running[-1], running[position]
        job, placements, gpus = running.pop()
        for placement in placements:
            self.scheduler.release(job, placement.role, placement.index, self.now, done=True)
        self.scheduler.remove_job(job, self.now, ran=self._lengths[position % LENGTHS])
        self.used -= gpus

    def step(self, job: Job, gpus: int) -> None:
        while self.used + gpus > FULL * self.capacity:
            self.end_one()
        self.add(job, gpus)
        self.schedule()


def measure(load: Load, placements: int) -> tuple[list[float], Driver]:
    driver, jobs = Driver(load), placements // load.specs[0].min_tasks
    while driver.used < (FULL - 0.001) * driver.capacity:
        driver.step(*driver.draw())
    for _ in range(2 * jobs):  # so that the holes are those that ended jobs leave
        driver.step(*driver.draw())
    gc.collect()
    collect_seldom(len(driver.running))
    rates = []
    for _ in range(ROUNDS):
        arrivals = [driver.draw() for _ in range(jobs)]
        placed, began = driver.placed, time.process_time()
        for job, gpus in arrivals:
            driver.step(job, gpus)
        rates.append((driver.placed - placed) / (time.process_time() - began))
    return rates, driver


def scan(load: Load, tasks: int = 200) -> float:
    """Tasks a second, when each is put on the fullest node by looking at every node."""
    free = [[n.resources[GPU], n.resources[CPU], n.resources[MEMORY]] for n in load.nodes]
    requests = [role.request for spec in load.specs[:tasks] for role in spec.roles.values()]
    began = time.process_time()
    for request, _ in zip(cycle(requests), range(tasks)):
        gpu, cpu, memory = (request.get(name, 0) for name in (GPU, CPU, MEMORY))
        best = min(n for n in free if n[0] >= gpu and n[1] >= cpu and n[2] >= memory)
        best[:] = best[0] - gpu, best[1] - cpu, best[2] - memory
    return tasks / (time.process_time() - began)


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("loads", nargs="*", help="gangs, openb or both; default both")
    parser.add_argument("--nodes", type=int, nargs="+", default=[10_000, 50_000])
    options = parser.parse_args()
    if unknown := set(options.loads) - set(TARGETS):
        parser.error(f"unknown load {unknown.pop()}; choose from {', '.join(TARGETS)}")
    data, met = os.environ.get("MUSTER_TEST_DATA"), True
    print("load      nodes   placements/s  (slowest round)   target   scan/s   full  waiting")
    for name in options.loads or TARGETS:
        if name == "openb" and not data:
            print("openb skipped: set MUSTER_TEST_DATA to the directory that holds openb/")
            continue
        for nodes in options.nodes:
            load = gangs(nodes) if name == "gangs" else traced(nodes, Path(data or "", "openb"))
            rates, driver = measure(load, PLACEMENTS[name])
            target = TARGETS[name] if nodes <= 10_000 else TARGETS[name] // 2
            full = driver.used / driver.capacity
            met &= median(rates) >= target
            print(
                f"{name:<7}{nodes:>8,}{median(rates):>15,.0f}{min(rates):>17,.0f}{target:>9,}"
                f"{scan(load):>9,.0f}{full:>7.0%}{len(driver.waiting):>9,}",
                flush=True,
            )
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
