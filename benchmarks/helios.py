"""Completion times on SenseTime's Helios trace (Venus, September 2020), beside their targets.

    MUSTER_TEST_DATA=DIR python benchmarks/helios.py [fifo apart shared] [--vcs vc8Gr] [--days 5]

fifo    Strict FIFO in each virtual cluster. It must reproduce the reference, which checks the
        simulator.
apart   Each virtual cluster keeps to its own nodes. Jobs checkpoint every ten minutes.
shared  The virtual clusters are guaranteed queues that lend and reclaim, with the same checkpoints.

The scheduler never knows a run time. A job's wait is its completion time less its duration, so it
includes time after a preemption and work done twice. Backfill and lending solve an easier problem
than the reference policies do. Exits 1 if a target is missed; a partial run has no targets.

Data: Hu et al., "Characterization and Prediction of Deep Learning Workloads in Large-Scale GPU
Datacenters", SC '21, in the window and cluster sizes of the Lucid artifact (ASPLOS '23).
"""

from __future__ import annotations

import argparse
import csv
import os
import sys
import time
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from operator import itemgetter
from pathlib import Path
from statistics import fmean, quantiles

from muster.formats.traces.helios import VirtualCluster, read_clusters, read_helios
from muster.model.job.resolved import ResolvedJob
from muster.model.queue.spec import QueueConfig
from muster.model.resources import GPU
from muster.model.simulation.workload import Workload
from muster.model.units import MILLI
from muster.simulation import JobResult, Result, simulate
from muster.simulation.summary import grouped, summarise

FIFO_COMPLETION = 65_720.5
FIFO_WAIT_P999 = 587_040
MAX_COMPLETION = {"apart": 15_500, "shared": 12_300}
MIN_PROMPT = 99  # percent of the jobs within their guarantee
PROMPT = 60
CHECKPOINTS = 600.0
SETTINGS = ("fifo", "apart", "shared")

Clusters = Mapping[str, VirtualCluster]


def strict_fifo(trace: Workload) -> Workload:
    """The reference's rules: the fullest node that fits, but the emptiest for a remainder."""

    def placed(spec: ResolvedJob) -> ResolvedJob:
        roles = {
            name: role.replace(placement="spread") if name == "remainder" else role
            for name, role in spec.roles.items()
        }
        return spec.replace(roles=roles, preemptible=False)

    policy = {"order": "fifo", "backfill": False, "placement": "best_fit"}
    return replace(trace.with_specs(placed), queues=trace.queues.model_copy(update=policy))


def arrange(setting: str, trace: Workload, clusters: Clusters, order: str) -> Workload:
    if setting == "fifo":
        return strict_fifo(trace)
    queues = trace.queues
    if setting == "shared":
        sizes = {name: vc.nodes * vc.gpus_per_node for name, vc in clusters.items()}
        entries = [{"name": name, "guaranteed": {GPU: size}} for name, size in sizes.items()]
        queues = QueueConfig.parse({"queues": entries})
    saving = trace.with_specs(lambda spec: spec.replace(checkpoints=CHECKPOINTS))
    return replace(saving, queues=queues.model_copy(update={"order": order}))


def within_guarantee(result: Result, clusters: Clusters) -> list[JobResult]:
    """Jobs that, on arrival, fit in their queue's guarantee with all its unfinished jobs."""
    changes = [(job.finished, -1, job) for job in result.jobs if job.finished is not None]
    changes += [(job.submitted, 1, job) for job in result.jobs]
    asked: Counter[str] = Counter()
    within = []
    for _, sign, job in sorted(changes, key=itemgetter(0, 1)):
        roles, vc = job.spec.roles.values(), clusters[job.queue]
        asked[job.queue] += sign * sum(role.resources[GPU] * role.replicas.min for role in roles)
        if sign > 0 and asked[job.queue] <= vc.nodes * vc.gpus_per_node * MILLI:
            within.append(job)
    return within


def report(setting: str, trace: Workload, result: Result, clusters: Clusters, whole: bool) -> bool:
    """Print each figure beside its target, and return whether all are met."""
    durations = {arrival.name: arrival.runs or 0.0 for arrival in trace.arrivals}
    done = {job.name: job.completion for job in result.jobs if job.completion is not None}
    waits = [completion - durations[name] for name, completion in done.items()]
    longest = quantiles(waits, n=1000, method="inclusive")[-1]  # interpolated, as in the reference
    mean, left, summary = fmean(done.values()), len(durations) - len(done), summarise(result)
    rows = [("jobs that did not succeed", left, "none", left == 0)]
    if setting == "fifo":
        same = abs(mean - FIFO_COMPLETION) < 0.1
        rows.append(("mean completion time, s", mean, f"reference {FIFO_COMPLETION:,}", same))
    else:
        most = MAX_COMPLETION[setting]
        rows.append(("mean completion time, s", mean, f"at most {most:,}", mean <= most))
    no_worse = int(longest) <= FIFO_WAIT_P999
    rows.append(("99.9th-percentile wait, s", longest, f"FIFO {FIFO_WAIT_P999:,}", no_worse))
    if setting == "shared":
        within = within_guarantee(result, clusters)
        prompt = 100 * fmean(job.wait is not None and job.wait <= PROMPT for job in within)
        label = f"% of {len(within):,} jobs within guarantee that start in {PROMPT} s"
        rows.append((label, prompt, f"at least {MIN_PROMPT}", prompt >= MIN_PROMPT))
    for label, value, target, met in rows:
        verdict = f"   {'met' if met else 'MISSED'}: {target}" if whole else ""
        print(f"  {label:<54}{value:>12,.1f}{verdict}")
    print(
        f"  with no waiting it would be {fmean(durations.values()):,.0f} s; "
        f"{summary.preemptions:,} tasks preempted, {summary.work_lost_share:.2%} of work lost"
    )
    return not whole or all(met for *_, met in rows)


def report_by_cluster(result: Result, folder: Path) -> None:
    with (folder / "venus_reference_by_vc.csv").open(newline="") as file:
        known = {(r["policy"], r["vc"]): float(r["mean_jct_s"]) for r in csv.DictReader(file)}
    policies = list(dict.fromkeys(policy for policy, _ in known))
    print(f"  {'':<8}" + "".join(f"{name:>12}" for name in ("Muster", *policies)))
    for vc, jobs in grouped(result.jobs, "queue").items():
        means = [fmean(job.completion or 0.0 for job in jobs), *(known[p, vc] for p in policies)]
        print(f"  {vc:<8}" + "".join(f"{mean:>12,.1f}" for mean in means))


def load(folder: Path, vcs: list[str] | None, days: float | None) -> tuple[Workload, Clusters]:
    clusters = read_clusters(folder / "venus_vcs.csv")
    trace = read_helios(folder / "venus_2020_09.csv.gz", clusters)
    clusters = {name: clusters[name] for name in vcs or clusters}
    last = float("inf") if days is None else days * 86400
    queues = tuple(queue for queue in trace.queues.queues if queue.name in clusters)
    return replace(
        trace,
        nodes=[node for node in trace.nodes if node.label("vc") in clusters],
        queues=QueueConfig(queues=queues),
        arrivals=[a for a in trace.arrivals if a.spec.queue in clusters and a.at <= last],
    ), clusters


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("settings", nargs="*", help="any of fifo, apart and shared; default all")
    parser.add_argument("--vcs", nargs="+", help="only these virtual clusters")
    parser.add_argument("--days", type=float, help="only the jobs submitted in the first days")
    parser.add_argument("--order", choices=("shortest", "fair", "fifo"), default="shortest")
    parser.add_argument("--by-vc", action="store_true", help="compare each virtual cluster too")
    options = parser.parse_args()
    if unknown := set(options.settings) - set(SETTINGS):
        parser.error(f"unknown setting {unknown.pop()}; choose from {', '.join(SETTINGS)}")
    if not (data := os.environ.get("MUSTER_TEST_DATA")):
        print("skipped: set MUSTER_TEST_DATA to the directory that holds helios/")
        return 0
    folder, whole = Path(data, "helios"), options.vcs is None and options.days is None
    trace, clusters = load(folder, options.vcs, options.days)
    met = []
    for setting in options.settings or SETTINGS:
        began = time.process_time()
        result = simulate(arrange(setting, trace, clusters, options.order))
        print(f"{setting}: {len(result.jobs):,} jobs in {time.process_time() - began:.1f} s")
        met.append(report(setting, trace, result, clusters, whole))
        if options.by_vc:
            report_by_cluster(result, folder)
        sys.stdout.flush()
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
