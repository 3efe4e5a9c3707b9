"""Whether a server grows under steady churn: its memory, descriptors, threads and database.

    python benchmarks/service_churn.py [--minutes 2] [--rate 10] [--retention 30]

Every three seconds, one of 20 users submits a batch, and one job of the next kind in turn: a gang,
one that fails and is retried, one that times out, an array, a workflow, or one to cancel. They also
list, search and ask for a status, on a connection that is then closed. Jobs and the audit trail
expire after `--retention` seconds. The queues' history and the sums of usage outlive jobs, and are
shown apart. The databases run side by side, each with a server of its own.

It compares the medians of the second and the last quarter of its samples, and exits 1 if anything
grew by more than 5%. Give it over 100,000 jobs: caches fill for the first 50,000.
"""

from __future__ import annotations

import asyncio
import itertools
import sys
import time
from statistics import median
from typing import Any

from service import Jobs, Service, Site, parser_for, progress, served
from sqlalchemy import func, select, text

from muster.store.tables import metadata

USERS = 20
SAMPLES = 60
EVERY = 3  # seconds
MAX_GROWTH = 1.05
_SIZE = {
    "sqlite": "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size",
    "postgresql": "SELECT pg_database_size(current_database())",
}
_SIZE_OF_HISTORY = {
    "sqlite": """SELECT sum(pgsize) FROM dbstat JOIN sqlite_schema USING (name)
        WHERE tbl_name IN ('queue_history', 'usage')""",
    "postgresql": """SELECT pg_total_relation_size('queue_history')
        + pg_total_relation_size('usage')""",
}

Sample = dict[str, float]


def unusual(job: dict[str, Any], number: int) -> dict[str, Any]:
    steps = [{"name": "first", "command": "a"}, {"name": "then", "command": "b", "after": "first"}]
    kinds = (
        job | {"replicas": 10},
        job | {"retries": 1, "env": job["env"] | {"SIMULATE_EXIT_CODE": "1"}},
        job | {"timeout": "1s"},
        job | {"array": 5},
        {field: job[field] for field in ("name", "queue", "env")} | {"jobs": steps},
        job | {"env": {}},
    )
    return kinds[number % len(kinds)]


async def churn(service: Service, rate: int) -> None:
    jobs, began = Jobs(), time.monotonic()
    for turn in itertools.count():
        user = jobs.random.randrange(USERS)
        script = {"env": {"SIMULATE_RUNS": "3s"}}
        await service.submit(user, [jobs.draw(user) | script for _ in range(rate * EVERY - 1)])
        job = unusual(jobs.draw(user, runs=3), turn)
        made = await service.call(user, "POST", "/jobs", {"job": job})
        await service.call(user, "GET", f"/jobs?limit=10{'&search=train' if turn % 2 else ''}")
        await service.call(user, "GET", f"/jobs/{made['id']}", close=True)
        if not job["env"]:
            await service.call(user, "POST", f"/jobs/{made['id']}/cancel")
        await asyncio.sleep(began + (turn + 1) * EVERY - time.monotonic())


def sample(service: Service) -> Sample:
    process = service.process
    found: Sample = {
        "memory, MiB": process.memory_info().rss / 2**20,
        "descriptors": process.num_fds(),
        "threads": process.num_threads(),
        "files in its home": sum(1 for _ in service.home.path.rglob("*")),
    }
    with service.reading() as connection:
        whole, history = (
            connection.scalar(text(query[connection.dialect.name])) / 2**20
            for query in (_SIZE, _SIZE_OF_HISTORY)
        )
        found |= {"database, MiB": whole - history, "history, MiB": history}
        for name, table in metadata.tables.items():
            found[f"rows of {name}"] = connection.scalar(select(func.count()).select_from(table))
    return found


async def measure(database: str, seconds: float, rate: int, retention: int) -> list[Sample]:
    kept = dict.fromkeys(("MUSTER_RETENTION", "MUSTER_AUDIT_RETENTION"), f"{retention}s")
    samples: list[Sample] = []
    site = Site(nodes=10 * rate, clusters=2, users=USERS)
    async with served(database, site, **kept) as service, asyncio.TaskGroup() as group:
        await service.start()
        await service.sign_in()
        load, spent = group.create_task(churn(service, rate)), service.cpu_seconds()
        began = time.monotonic()
        for number in range(1, SAMPLES + 1):
            await asyncio.sleep(began + seconds * number / SAMPLES - time.monotonic())
            samples.append(await asyncio.to_thread(sample, service))
            main = {name: value for name, value in samples[-1].items() if "rows" not in name}
            progress(f"{database}: " + "; ".join(f"{k} {v:.1f}" for k, v in main.items()))
        load.cancel()
        progress(f"{database}: {(service.cpu_seconds() - spent) / seconds:.0%} of a core")
    return samples


def report(database: str, samples: list[Sample]) -> bool:
    """Whether nothing grew. Rows only show where a database's growth is."""
    quarter, steady = SAMPLES // 4, True
    print(f"{database:<26}{'second quarter':>16}{'last quarter':>16}")
    for name in samples[0]:
        early, late = (
            median(each[name] for each in samples[start : start + quarter])
            for start in (quarter, 3 * quarter)
        )
        grew = late > early * MAX_GROWTH + (name == "descriptors")  # a connection comes and goes
        steady &= not grew or name.startswith(("rows", "history"))
        if early or late:
            print(f"{name:<26}{early:>16,.1f}{late:>16,.1f}{'  grew' if grew else ''}")
    return steady


def main() -> int:
    parser = parser_for(__doc__, timed=False)
    parser.add_argument("--minutes", type=float, default=2)
    parser.add_argument("--rate", type=int, default=10, help="jobs a second")
    parser.add_argument("--retention", type=int, default=30, help="in seconds")
    options = parser.parse_args()

    async def side_by_side() -> list[list[Sample]]:
        settings = options.minutes * 60, options.rate, options.retention
        return await asyncio.gather(*(measure(each, *settings) for each in options.database))

    results = zip(options.database, asyncio.run(side_by_side()), strict=True)
    return 0 if all([*itertools.starmap(report, results)]) else 1


if __name__ == "__main__":
    sys.exit(main())
