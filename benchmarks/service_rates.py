"""How many jobs a server takes in a second, and how many tasks it starts.

    python benchmarks/service_rates.py --nodes 10000 --seconds 10 [--only singles batches ...]

singles, batches: 32 clients each submit one job at a time, or 4 clients 1,000 at a time, for users
in turn. The nodes are full, so the jobs are admitted, stored and queued, and none starts.

gangs, tasks: a backlog of gangs of 10, or of single tasks, waits behind jobs that fill the nodes.
Those are cancelled, and tasks then run for so short a time that the server is the limit. Users go
on submitting at the target's rate. Starts and ends are counted in the database, over a period that
begins once the first tasks have been replaced. Exits 1 on a missed target.
"""

from __future__ import annotations

import argparse
import asyncio
import itertools
import sys
import time
from dataclasses import dataclass

from service import GPUS, Jobs, Service, Site, parser_for, progress, queue_of, served
from sqlalchemy import func, select

from muster.model.job.batch import MAX_BATCH_SIZE
from muster.store.tables import attempts

TARGETS = {"singles": 500, "batches": 10_000, "gangs": 5000, "tasks": 1500}
GANG = 10
_MEAN_GPUS = 3.75
MAX_PLUG = 1000
_HEADROOM = 3  # the nodes could take this many times the target


@dataclass(frozen=True)
class Flow:
    """Each is for a second."""

    starts: float
    ends: float
    cpu: float  # of the server's process


async def plug(service: Service) -> list[str]:
    """Fill every node, with jobs that never end."""
    site = service.site
    size = min(site.nodes // site.clusters, MAX_PLUG)
    job = {"command": "hold", "queue": queue_of(0), "replicas": size, "resources": {"gpu": GPUS}}
    ids = await service.submit(0, [job] * (site.nodes // size))
    while (await service.call(0, "GET", "/jobs?state=queued&state=starting&limit=1"))["jobs"]:
        await asyncio.sleep(0.2)
    return ids


async def submit(service: Service, clients: int, size: int, seconds: float) -> tuple[float, float]:
    """Jobs a second, and the part of a core that the server took."""
    jobs, numbers, done = Jobs(), itertools.count(), 0

    async def client() -> None:
        nonlocal done
        while time.monotonic() < began + seconds:
            user = next(numbers) % service.site.users
            if size == 1:
                await service.call(user, "POST", "/jobs", {"job": jobs.draw(user)})
            else:
                await service.submit(user, [jobs.draw(user) for _ in range(size)])
            done += size

    began, spent = time.monotonic(), service.cpu_seconds()
    await asyncio.gather(*(client() for _ in range(clients)))
    took = time.monotonic() - began
    return done / took, (service.cpu_seconds() - spent) / took


def run_time(site: Site, target: int) -> float:
    return site.nodes * GPUS / _MEAN_GPUS / (target * _HEADROOM)


def backlog_for(site: Site, replicas: int, target: int, seconds: float) -> int:
    """Enough that the nodes never lack work while starts are counted."""
    return int(target * _HEADROOM * (seconds + 3 * run_time(site, target) + 2) / replicas)


async def flow(
    service: Service, jobs: Jobs, plugs: list[str], replicas: int, target: int, seconds: float
) -> Flow:
    runs = run_time(service.site, target)

    async def go_on_submitting() -> None:
        began = time.monotonic()
        for tenth in itertools.count(1):
            user = jobs.random.randrange(service.site.users)
            count = target // replicas // 10
            await service.submit(user, [jobs.draw(user, replicas, runs) for _ in range(count)])
            await asyncio.sleep(began + tenth / 10 - time.monotonic())

    await asyncio.gather(*(service.call(0, "POST", f"/jobs/{job}/cancel") for job in plugs))
    async with asyncio.TaskGroup() as group:
        submitting = group.create_task(go_on_submitting())
        while (await service.call(None, "GET", "/jobs?state=succeeded&limit=1"))["jobs"] == []:
            await asyncio.sleep(0.5)
        await asyncio.sleep(runs)
        before = await asyncio.to_thread(totals, service)
        await asyncio.sleep(seconds)
        after = await asyncio.to_thread(totals, service)
        submitting.cancel()
    took, *grown = (late - early for early, late in zip(before, after, strict=True))
    return Flow(*(each / took for each in grown))


def totals(service: Service) -> tuple[float, int, int, float]:
    """The time, and what `Flow` has the rates of."""
    counts = select(func.count(attempts.c.started_at), func.count(attempts.c.ended_at))
    with service.reading() as connection:
        now, spent = time.monotonic(), service.cpu_seconds()
        return now, *connection.execute(counts).one(), spent


async def measure(database: str, case: str, options: argparse.Namespace) -> bool:
    site, target, seconds = Site(options.nodes, users=options.users), TARGETS[case], options.seconds
    async with served(database, site) as service:
        await service.start()
        await service.sign_in()
        plugs = await plug(service)
        if case in ("singles", "batches"):
            await service.ready(options)
            clients, size = (32, 1) if case == "singles" else (4, MAX_BATCH_SIZE)
            rate, cpu = await submit(service, clients, size, seconds)
            figures = f"{rate:,.0f} jobs a second"
        else:
            jobs, replicas, runs = Jobs(), GANG if case == "gangs" else 1, run_time(site, target)
            backlog = backlog_for(site, replicas, target, seconds)
            progress(f"submitting {backlog:,} jobs that run for {runs:.1f} s")
            await service.pile_up(jobs, backlog, replicas=replicas, runs=runs)
            await service.ready(options)
            found = await flow(service, jobs, plugs, replicas, target, seconds)
            rate, cpu = found.starts, found.cpu
            figures = f"{rate:,.0f} starts and {found.ends:,.0f} ends a second"
    cost = f"{cpu:.0%} of a core, {cpu / rate * 1e6:,.0f} µs each"
    print(f"{database}, {case}: {figures} (target {target:,}); {cost}", flush=True)
    return rate >= target


def main() -> int:
    parser = parser_for(__doc__)
    parser.add_argument("--nodes", type=int, default=1000)
    parser.add_argument("--seconds", type=float, default=5)
    parser.add_argument("--only", nargs="+", choices=TARGETS, default=TARGETS)
    options = parser.parse_args()
    cases = itertools.product(options.database, options.only)
    met = [asyncio.run(measure(*each, options)) for each in cases]
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
