"""GPU allocation on Alibaba's openb trace, beside the figures published for FGD and best fit.

    MUSTER_TEST_DATA=DIR python benchmarks/openb.py [--lists default] [--seeds 1]

Method and data: Weng et al., "Beware of Fragmentation: Scheduling GPU-Sharing Workloads with
Fragmentation Gradient Descent", USENIX ATC '23. Their seeds drive Go's generator, so the tasks come
in other orders here: compare means, not single seeds. Exits 1 if a mean at 130% is below FGD's.
"""

from __future__ import annotations

import argparse
import csv
import os
import sys
import time
from collections import defaultdict
from dataclasses import replace
from pathlib import Path
from statistics import fmean, pstdev

from muster.formats.traces import openb
from muster.model.queue.spec import QueueConfig
from muster.model.resources import GPU
from muster.simulation import Result, simulate

LISTS = ("default", "gpushare60", "gpuspec33", "cpu250")
POINTS = (100, 130)  # demand that has arrived, as a percentage of the GPUs


def allocation(result: Result) -> dict[int, float]:
    """The percentage of GPUs in use, averaged over the steps where demand rounds to each point."""
    capacity, arrived, placed = result.capacity[GPU], 0, 0
    steps = defaultdict(list)
    for job in result.jobs:
        demand = sum(role.resources.get(GPU, 0) for role in job.spec.roles.values())
        arrived += demand
        placed += demand if job.runs else 0
        steps[round(100 * arrived / capacity)].append(100 * placed / capacity)
    return {point: fmean(steps[point]) for point in POINTS}


def published(folder: Path, name: str, policy: str, point: int) -> float:
    with (folder / "published_allocation.csv").open(newline="") as file:
        return fmean(
            float(row[str(point)])
            for row in csv.DictReader(file)
            if row["workload"] == f"openb_pod_list_{name}" and row["sc_policy"].endswith(policy)
        )


def measure(folder: Path, name: str, seeds: int, queues: QueueConfig) -> bool:
    """Print one list's figures, and return whether it reaches FGD's at the end."""
    nodes = openb.read_nodes(folder / "openb_node_list_gpu_node.csv")
    tasks = openb.read_tasks(folder / f"openb_pod_list_{name}.csv")
    began, runs = time.process_time(), []
    for seed in range(openb.FIRST_SEED, openb.FIRST_SEED + seeds):
        study = replace(openb.packing_study(nodes, tasks, seed), queues=queues)
        runs.append(allocation(simulate(study, explain=False)))
    seconds = (time.process_time() - began) / seeds
    for point in POINTS:
        values = [run[point] for run in runs]
        fgd, best_fit = (published(folder, name, policy, point) for policy in ("FGD", "BestFit"))
        print(
            f"{name:<12}{point:>6}%{fmean(values):>9.2f}{pstdev(values):>7.2f}{fgd:>8.2f}"
            f"{fmean(values) - fgd:>+9.2f}{best_fit:>10.2f}{seconds:>8.1f}",
            flush=True,
        )
    return fmean(values) >= fgd


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument(
        "--lists", nargs="+", default=LISTS, help="the NAME of openb_pod_list_NAME.csv"
    )
    parser.add_argument("--seeds", type=int, choices=range(1, 11), default=10)
    parser.add_argument("--placement", choices=("pack", "best_fit", "spread"))
    options = parser.parse_args()
    if not (data := os.environ.get("MUSTER_TEST_DATA")):
        print("skipped: set MUSTER_TEST_DATA to the directory that holds openb/")
        return 0
    queues = QueueConfig(placement=options.placement)
    print(f"GPU allocation in percent, mean of {options.seeds} of the 10 seeds")
    print("list        arrived   Muster     sd     FGD   vs FGD   BestFit  s/seed")
    reached = [measure(Path(data, "openb"), name, options.seeds, queues) for name in options.lists]
    return 0 if all(reached) else 1


if __name__ == "__main__":
    sys.exit(main())
