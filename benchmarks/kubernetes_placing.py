"""How soon pods are placed: by Muster, by kube-scheduler, and by a client that decides nothing.

    python benchmarks/kubernetes_placing.py [--nodes 1000] [--pods 5000] [--gang 1] [--rounds 3]
        [--sqlite] [--smallest]

Each trial has a new, real API server with fake nodes, and lasts from the first request until a
watch has seen every pod with a node. Muster runs as a shared server on PostgreSQL, and a signed-in
user submits. The peers get the pod that Muster makes and, with --smallest, also the smallest that
Kubernetes takes. Needs .ci/install-kubernetes and -postgres. Exits 1 on a missed target.
"""

from __future__ import annotations

import argparse
import asyncio
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable
from functools import partial
from statistics import median
from typing import Any, NamedTuple

import psutil
from kubernetes_plane import PODS, TASK, Plane, control_plane, cpu_of_family, cpu_seconds, each

from muster import frameworks
from muster.backends.kubernetes.api.client import Client
from muster.backends.kubernetes.pods import manifest, names
from muster.backends.kubernetes.pods.namespace_rules import NamespaceRules
from muster.model.cluster import ClusterSpec
from muster.model.job.resolve import resolve
from muster.model.job.spec import JobSpec
from muster.model.state import members
from muster.model.state.job import Attempt, Job, Submitter

_PER_NODE = 32
SMALLEST = {
    "metadata": {},
    "spec": {
        "containers": [
            {
                "name": "a",
                "image": TASK["image"],
                "resources": {"requests": {"cpu": 1, "memory": "1Gi"}},
            }
        ]
    },
}


class Result(NamedTuple):
    """In seconds. All but the first are of CPU."""

    elapsed: float
    placer: float
    postgres: float
    api_server: float
    etcd: float
    script: float  # its watch and, for the peers, its requests


async def timed(
    plane: Plane, pods: int, placer: psutil.Process | None, submit: Callable[[], Awaitable[object]]
) -> Result:
    def clocks() -> Result:
        own = cpu_seconds(placer) if placer else 0
        cluster = cpu_seconds(plane.api_server), cpu_seconds(plane.etcd)
        database = cpu_of_family(plane.postgres)
        return Result(time.perf_counter(), own, database, *cluster, time.process_time())

    watching = asyncio.Event()
    placed = asyncio.create_task(plane.until_placed(pods, watching))
    await watching.wait()
    before = clocks()
    await submit()
    await placed
    return Result(*(end - start for start, end in zip(before, clocks(), strict=True)))


async def by_muster(plane: Plane, pods: int, gang: int, sqlite: bool) -> Result:
    job = TASK | {"replicas": gang, "array": {"count": pods // gang}, "pod": {"ship_code": False}}
    if not sqlite:
        plane.use_postgres()
    with plane.muster() as server:
        server.operator.apply_cluster({"name": "bench", "kubeconfig": plane.kubeconfig})
        submit = partial(asyncio.to_thread, server.user.submit, job)
        return await timed(plane, pods, server.process, submit)


def musters_pod(gang: int) -> dict[str, Any]:
    spec = resolve(JobSpec.parse(TASK | {"replicas": gang, "array": {"count": 1}}))
    array = members.begin(Job("bcdfghjk", spec, Submitter("ann"), "ann", 0), ["ann"])
    job = members.array_member(array, 0)
    for index in range(gang):
        attempt = job.attempts["worker", index] = Attempt(job.id, "worker", index, 1, 1, "", (), 0)
        attempt.host = names.host(attempt)
    [launch] = frameworks.launches(job, [attempt])
    peers = [names.hostname(task) for task in job.attempts.values() if gang > 1]
    shared = manifest.template(
        ClusterSpec(name="a"), "0" * 12, job, "worker", NamespaceRules("default")
    )
    return manifest.pod(shared, launch, "", peers, ())


async def create(client: Client, pod: dict[str, Any], pods: int, with_node: bool) -> None:
    def numbered(number: int) -> dict[str, Any]:
        node = f"node-{number // _PER_NODE}" if with_node else None
        metadata = pod["metadata"] | {"name": f"pod-{number}"}
        return {"metadata": metadata, "spec": pod["spec"] | {"nodeName": node}}

    await each(lambda number: client.create(PODS, numbered(number)), range(pods))


async def by_bare_client(plane: Plane, pods: int, pod: dict[str, Any]) -> Result:
    return await timed(plane, pods, None, lambda: create(plane.client, pod, pods, True))


async def by_kube_scheduler(plane: Plane, pods: int, pod: dict[str, Any]) -> Result:
    scheduler = plane.start_kube_scheduler()
    await plane.client.create(PODS, SMALLEST | {"metadata": {"name": "warm-up"}})
    await plane.until_placed(1, asyncio.Event())
    return await timed(plane, pods + 1, scheduler, lambda: create(plane.client, pod, pods, False))


async def main(nodes: int, pods: int, gang: int, rounds: int, sqlite: bool, smallest: bool) -> bool:
    kinds = {"same pods": musters_pod(gang)} | ({"smallest pods": SMALLEST} if smallest else {})
    trials = {"Muster": partial(by_muster, gang=gang, sqlite=sqlite)}
    for kind, pod in kinds.items():
        trials[f"kube-scheduler, {kind}"] = partial(by_kube_scheduler, pod=pod)
        trials[f"bare client, {kind}"] = partial(by_bare_client, pod=pod)
    results: dict[str, list[Result]] = defaultdict(list)
    for _ in range(rounds):
        for name, trial in trials.items():
            async with control_plane(nodes) as plane:
                results[name].append(await trial(plane, pods))

    rates, costs = {}, Result._fields[1:]
    print(f"{'':30}{'pods/s':>7}  CPU s:{''.join(f'{c:>11}' for c in costs)}  pods/s in each round")
    for name, found in results.items():
        elapsed, *cpu = map(median, zip(*found, strict=True))
        rates[name] = pods / elapsed
        spread = " ".join(f"{pods / result.elapsed:.0f}" for result in found)
        print(f"{name:30}{rates[name]:7.0f}{'':8}{''.join(f'{s:11.1f}' for s in cpu)}  {spread}")
    speed_up = rates["Muster"] / rates["kube-scheduler, same pods"]
    of_ceiling = rates["Muster"] / rates["bare client, same pods"]
    print(f"Muster: {speed_up:.2f} times kube-scheduler (target 2), ", end="")
    print(f"{of_ceiling:.0%} of the bare client (target 85%)")
    return speed_up >= 2 and of_ceiling >= 0.85


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    for flag, default in (("nodes", 1000), ("pods", 5000), ("gang", 1), ("rounds", 3)):
        parser.add_argument(f"--{flag}", type=int, default=default)
    for flag in ("sqlite", "smallest"):
        parser.add_argument(f"--{flag}", action="store_true")
    raise SystemExit(not asyncio.run(main(**vars(parser.parse_args()))))
