"""What a server takes to adopt a full cluster after it was killed.

    python benchmarks/kubernetes_restart.py [--nodes 5000] [--pods 50000] [--gang 10]

The API server is real. The nodes are fake, so this script writes each pod's running status. All
the pods are Muster's own, which is the costlier case. The cluster needs about 8 GiB.
Exits 1 on a missed target.
"""

from __future__ import annotations

import argparse
import asyncio
import re
import sys
import time
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Any

from kubernetes_plane import PODS, TASK, Plane, Server, control_plane, cpu_seconds, each

from muster.backends.kubernetes.api.client import MERGE, METADATA_ONLY
from muster.backends.kubernetes.api.errors import ApiError, ObjectNotFound

_TARGET_MEMORY = 2**30
_WAVE = 500  # jobs


def progress(step: str) -> None:
    print(time.strftime("%X"), step, file=sys.stderr)


def running() -> dict[str, Any]:
    now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
    kinds = ("PodReadyToStartContainers", "Initialized", "Ready", "ContainersReady", "PodScheduled")
    common = {
        "image": TASK["image"],
        "imageID": "sha256:" + "0" * 64,
        "restartCount": 0,
        "ready": True,
    }
    ended = {"exitCode": 0, "reason": "Completed", "startedAt": now, "finishedAt": now}
    granted = {
        "resources": {"requests": {"cpu": "1", "memory": "1Gi"}, "limits": {"memory": "1Gi"}}
    }
    return {
        "phase": "Running",
        "startTime": now,
        "conditions": [{"type": k, "status": "True", "lastTransitionTime": now} for k in kinds],
        "initContainerStatuses": [
            {"name": "muster-prepare", "state": {"terminated": ended}, **common, **granted}
        ],
        "containerStatuses": [
            {"name": "main", "state": {"running": {"startedAt": now}}, **common, **granted}
        ],
    }


async def live_pods(plane: Plane) -> dict[str, str]:
    found = (pod["metadata"] async for pod in plane.pods())
    return {each["name"]: each["uid"] async for each in found if "deletionTimestamp" not in each}


async def mark_running(plane: Plane, name: str) -> None:
    """Waits for the pod to exist, and outlasts an API server that is short of CPU."""
    path, status = f"{PODS}/{name}/status?fieldValidation=Ignore", {"status": running()}
    while True:
        try:
            await plane.client.call("PATCH", path, status, content_type=MERGE, accept=METADATA_ONLY)
            return
        except ApiError as error:
            if not (error.transient or isinstance(error, ObjectNotFound)):
                raise
        await asyncio.sleep(2)


async def fill(plane: Plane, server: Server, pods: int, gang: int) -> dict[str, str]:
    """In waves, so that no job waits so long to run that it is rolled back."""
    server.operator.apply_cluster({"name": "bench", "kubeconfig": plane.kubeconfig})
    job = TASK | {"replicas": gang, "pod": {"ship_code": False}}
    for made in range(0, pods, _WAVE * gang):
        wave = [job] * min(_WAVE, (pods - made) // gang)
        jobs = await asyncio.to_thread(server.user.submit_many, wave)
        names = [f"{job_id}-worker-{index}-1" for job_id in jobs for index in range(gang)]
        await each(partial(mark_running, plane), names)
        progress(f"{made + len(names):,} pods run")
    while next(server.user.jobs(state="starting", limit=1), None):
        await asyncio.sleep(1)
    return await live_pods(plane)


async def main(nodes: int, pods: int, gang: int) -> bool:
    async with control_plane(nodes, durable=False) as plane:
        progress("the nodes exist; submitting")
        with plane.muster() as server:
            before = await fill(plane, server, pods, gang)

        progress("killed the server; starting another")
        began = time.perf_counter()
        with plane.muster() as server:
            serving, client = time.perf_counter() - began, server.operator
            while client.clusters()[0].state != "ready":
                await asyncio.sleep(0.1)
            # A new job's pod is made behind all the work of adopting the others.
            probe = client.submit(TASK | {"pod": {"ship_code": False}})
            while not (
                await plane.client.get(PODS, {"labelSelector": f"muster.dev/job={probe.id}"})
            )["items"]:
                await asyncio.sleep(1)
            adopted, cpu = time.perf_counter() - began, cpu_seconds(server.process)
            kept = len(before.items() & (await live_pods(plane)).items())
            still_running = sum(1 for _ in client.jobs(state="running"))
            status = Path(f"/proc/{server.process.pid}/status").read_text()
            peak = int(re.findall(r"VmHWM:\s*(\d+)", status)[0]) * 1024

    print(f"{nodes:,} nodes, and {pods:,} pods in jobs of {gang}")
    print(f"serving after {serving:.1f} s")
    print(f"a new job has its pod after {adopted:.1f} s, and {cpu:.1f} s of the server's CPU")
    print(f"peak memory {peak / 2**20:.0f} MiB (target: under 1,024)")
    print(f"{kept:,} pods untouched, {still_running:,} jobs still running")
    return peak < _TARGET_MEMORY and kept == pods and still_running == pods // gang


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    for flag, default in (("nodes", 5000), ("pods", 50_000), ("gang", 10)):
        parser.add_argument(f"--{flag}", type=int, default=default)
    raise SystemExit(not asyncio.run(main(**vars(parser.parse_args()))))
