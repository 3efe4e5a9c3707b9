"""What an event costs with 10,000 and with 1,000,000 jobs waiting, and the memory that takes.

    python benchmarks/scheduler_backlog.py [--shapes 20 5000] [--waiting 10000 1000000]

10,000 nodes of 8 GPUs, 1,000 queues, default policies, one core. The backlog keeps the cluster
full. An event is one job ending, one arriving, and the `schedule` call that follows; the backlog is
topped up to its size. Each case runs in a process of its own, whose peak resident memory includes
the interpreter and a record for each waiting job. The smallest backlog is the baseline. Exits 1 if
a larger one costs more than twice as much for each event, or takes more than 2 GiB.
"""

from __future__ import annotations

import argparse
import gc
import random
import resource
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from statistics import median

from scheduler_speed import Driver, Load, gpu_nodes

from muster.model.job.resolve import resolve
from muster.model.job.resolved import ResolvedJob
from muster.model.job.spec import JobSpec

NODES = 10_000
EVENTS = 500  # in one round
ROUNDS = 5
MAX_RATIO = 2.0
MAX_MEMORY = 2 * 2**30


def distinct_shapes(count: int) -> list[ResolvedJob]:
    """Mostly single tasks, and some gangs."""
    rng, found = random.Random(2), {}
    while len(found) < count:
        gpus, replicas = rng.choice((1, 1, 2, 4, 8)), rng.choice((1, 1, 1, 2, 4, 10))
        found[gpus, replicas, rng.randint(2 * gpus, 16 * gpus), rng.randint(8, 128) * gpus] = None
    return [
        resolve(
            JobSpec.parse(
                {
                    "replicas": replicas,
                    "resources": {"gpu": gpus, "cpu": cpus, "memory": f"{gib}Gi"},
                },
                commands_optional=True,
            )
        )
        for gpus, replicas, cpus, gib in found
    ]


def measure(shapes: int, waiting: int) -> tuple[float, float, int]:
    """Seconds and starts for each event, and the peak memory in bytes."""
    driver, records = Driver(Load(gpu_nodes(NODES), distinct_shapes(shapes))), []

    def top_up(size: int) -> None:
        while len(driver.waiting) < size:
            job, gpus = driver.draw()
            records.append(job)
            driver.add(job, gpus)

    def play(events: int) -> None:
        for _ in range(events):
            driver.end_one()
            top_up(waiting + 1)
            driver.schedule()

    while len(driver.waiting) < 1000:
        top_up(2000)
        driver.schedule()
    play(2 * EVENTS)
    gc.collect()
    costs, first = [], len(records)
    for _ in range(ROUNDS):
        began = time.process_time()
        play(EVENTS)
        costs.append((time.process_time() - began) / EVENTS)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    scale = 1 if sys.platform == "darwin" else 1024
    return median(costs), (len(records) - first) / (ROUNDS * EVENTS), peak * scale


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--shapes", type=int, nargs="+", default=[20, 5000])
    parser.add_argument("--waiting", type=int, nargs="+", default=[10_000, 1_000_000])
    options = parser.parse_args()
    met = True
    print("shapes    waiting   µs/event   ratio   starts/event   peak MiB")
    for shapes in options.shapes:
        baseline = None
        for waiting in sorted(options.waiting):
            with ProcessPoolExecutor(1) as pool:
                cost, starts, memory = pool.submit(measure, shapes, waiting).result()
            baseline = baseline or cost
            met &= cost <= MAX_RATIO * baseline and memory <= MAX_MEMORY
            print(
                f"{shapes:>6,}{waiting:>11,}{cost * 1e6:>11,.0f}{cost / baseline:>8.2f}"
                f"{starts:>15.2f}{memory / 2**20:>11,.0f}",
                flush=True,
            )
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
