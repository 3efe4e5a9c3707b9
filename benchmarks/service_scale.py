"""A large installation beside a tenth of it: memory, the time to fill it, and its rate of starts.

    python benchmarks/service_scale.py --nodes 50000 --waiting 1000000 --users 2000 --seconds 20

The nodes are in 50 clusters, and the jobs are gangs of 10, submitted through the API. Starts are
counted as in `service_rates.py`, with at least `--waiting` jobs still waiting at the end. Memory is
the server's peak. Exits 1 below 5,000 starts a second, above 4 GiB, or if ten times the size takes
over ten times the memory, the time to submit or the time for a start.
"""

from __future__ import annotations

import argparse
import asyncio
import sys
import time
from typing import NamedTuple

from service import Jobs, Site, parser_for, progress, served
from service_rates import GANG, TARGETS, backlog_for, flow, plug, run_time
from sqlalchemy import func, select

from muster.store.tables import jobs as stored

CLUSTERS = 50
MAX_MEMORY = 4 * 2**30
TARGET = TARGETS["gangs"]


class Costs(NamedTuple):
    memory: float
    submitting: float  # seconds, for all
    start: float  # seconds, for one


async def measure(database: str, part: int, options: argparse.Namespace) -> Costs:
    site = Site(options.nodes // part, CLUSTERS // part, options.users // part)
    jobs, runs = Jobs(), run_time(site, TARGET)
    count = options.waiting // part + backlog_for(site, GANG, TARGET, options.seconds)
    async with served(database, site) as service:
        await service.start()
        await service.sign_in()
        plugs = await plug(service)
        progress(f"submitting {count:,} jobs")
        began, spent = time.monotonic(), service.cpu_seconds()
        await service.pile_up(jobs, count, replicas=GANG, runs=runs)
        submitting, spent = time.monotonic() - began, service.cpu_seconds() - spent
        progress(f"that took {spent:.0f} s of CPU, and {service.peak_memory() / 2**20:,.0f} MiB")
        await service.ready(options)
        found = await flow(service, jobs, plugs, GANG, TARGET, options.seconds)
        memory = service.peak_memory()
        with service.reading() as connection:
            waiting = connection.scalar(select(func.count()).where(stored.c.state == "queued"))
    print(
        f"{database}, {site.nodes:,} nodes, {site.users:,} users: {count:,} jobs submitted in "
        f"{submitting:.0f} s; {found.starts:,.0f} starts a second on {found.cpu:.0%} of a core, "
        f"with {waiting:,} left waiting; {memory / 2**20:,.0f} MiB",
        flush=True,
    )
    return Costs(memory, submitting / count * options.waiting / part, 1 / found.starts)


def main() -> int:
    parser = parser_for(__doc__)
    parser.add_argument("--nodes", type=int, default=5000)
    parser.add_argument("--waiting", type=int, default=50_000)
    parser.add_argument("--seconds", type=float, default=5)
    options, met = parser.parse_args(), True
    for database in options.database:
        tenth, whole = (asyncio.run(measure(database, part, options)) for part in (10, 1))
        ratios = Costs(*(large / small for large, small in zip(whole, tenth, strict=True)))
        print("ratios:", ", ".join(f"{name} {it:.1f}" for name, it in ratios._asdict().items()))
        met &= whole.memory < MAX_MEMORY and 1 / whole.start >= TARGET and max(ratios) <= 10
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
