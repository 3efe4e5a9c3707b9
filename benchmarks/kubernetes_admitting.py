"""How soon suspended batch Jobs are let run: by Muster, and by a client that decides nothing.

    python benchmarks/kubernetes_admitting.py [--jobs 1000] [--rounds 3]

Each trial has a new, real API server with 100 fake nodes and the Jobs, and lasts until a watch has
seen each of them resumed. Muster is timed from when their queue's quota is raised, and also from
when it first hears of them. Needs .ci/install-kubernetes. Exits 1 if the former is under 70%
of the bare client.
"""

from __future__ import annotations

import argparse
import asyncio
import json
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable
from functools import partial
from statistics import median

import aiohttp
from kubernetes_plane import TASK, Plane, control_plane, each

from muster.backends.kubernetes.api.client import MERGE, METADATA_ONLY

JOBS = "/apis/batch/v1/namespaces/default/jobs"


async def create(plane: Plane, number: int) -> None:
    container = {"name": "a", "image": TASK["image"], "resources": {"requests": TASK["resources"]}}
    pod = {"restartPolicy": "Never", "containers": [container]}
    metadata = {"name": f"job-{number}", "labels": {"muster.dev/queue": "default"}}
    spec = {"suspend": True, "template": {"spec": pod}}
    await plane.client.create(JOBS, {"metadata": metadata, "spec": spec})


async def timed(plane: Plane, jobs: int, begin: Callable[[], Awaitable[object]]) -> float:
    """Only resuming a Job raises its generation here."""
    access, resumed = await plane.credentials.get(), set[str]()
    version = (await plane.client.get(JOBS, {"limit": 1}))["metadata"]["resourceVersion"]
    request = {"headers": access.headers | {"Accept": METADATA_ONLY}, "ssl": access.tls}
    async with aiohttp.ClientSession() as session, asyncio.TaskGroup() as group:
        began = time.perf_counter()
        group.create_task(begin())
        while len(resumed) < jobs:
            query = {"watch": "true", "resourceVersion": version}
            async with session.get(access.server + JOBS, params=query, **request) as reply:
                while len(resumed) < jobs and (line := await reply.content.readline()):
                    metadata = json.loads(line)["object"]["metadata"]
                    version = metadata["resourceVersion"]
                    resumed.update([metadata["name"]] * (metadata["generation"] > 1))
        return time.perf_counter() - began


async def by_bare_client(plane: Plane, jobs: int) -> float:
    def resume(number: int) -> Awaitable[bytes]:
        patch, options = (
            {"spec": {"suspend": False}},
            {"content_type": MERGE, "accept": METADATA_ONLY},
        )
        return plane.client.call("PATCH", f"{JOBS}/job-{number}", patch, **options)

    return await timed(plane, jobs, lambda: each(resume, range(jobs)))


async def by_muster(plane: Plane, jobs: int, *, queued: bool) -> float:
    with plane.muster() as server:
        client, cluster = server.operator, {"name": "bench", "kubeconfig": plane.kubeconfig}
        client.apply_cluster(cluster)
        begin = partial(client.apply_cluster, cluster | {"admits": ["Job"]})
        if queued:
            client.apply_queues({"queues": [{"name": "default", "max_running": 1}]})
            begin()
            while client.queues()[0].waiting < jobs - 1:
                await asyncio.sleep(0.1)
            while len((await plane.client.get("/api/v1/events"))["items"]) < jobs - 1:
                await asyncio.sleep(0.5)  # each is told once why it waits
            begin, jobs = partial(client.apply_queues, {"queues": [{"name": "default"}]}), jobs - 1
        return await timed(plane, jobs, partial(asyncio.to_thread, begin))


async def main(jobs: int, rounds: int) -> bool:
    trials = {
        "bare client": by_bare_client,
        "Muster, from a raised quota": partial(by_muster, queued=True),
        "Muster, from first sight": partial(by_muster, queued=False),
    }
    rates: dict[str, list[float]] = defaultdict(list)
    for _ in range(rounds):
        for name, trial in trials.items():
            async with control_plane(100) as plane:
                await each(partial(create, plane), range(jobs))
                rates[name].append(jobs / await trial(plane, jobs))
    shares = {name: median(found) / median(rates["bare client"]) for name, found in rates.items()}
    for name, found in rates.items():
        spread = " ".join(f"{rate:.0f}" for rate in found)
        print(f"{name:30}{median(found):6.0f} Jobs/s {shares[name]:5.0%}   rounds: {spread}")
    return shares["Muster, from a raised quota"] >= 0.7


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    for flag, default in (("jobs", 1000), ("rounds", 3)):
        parser.add_argument(f"--{flag}", type=int, default=default)
    raise SystemExit(not asyncio.run(main(**vars(parser.parse_args()))))
