"""How long another user's submission waits beside the largest requests that are allowed.

    python benchmarks/large_requests.py [--database sqlite] [--only workflows gang ...]

One user submits a large job, and cancels it once the server has come to rest. Meanwhile another
submits a small job every 20 ms. Exits 1 if one of those takes over 250 ms.
"""

from __future__ import annotations

import asyncio
import sys
import time
from collections.abc import Awaitable
from typing import Any

from service import Jobs, Service, Site, parser_for, queue_of, served

TARGET = 0.25
_SMALL = {"command": "work", "resources": {"cpu": 1}}
_CHAIN = [{"name": f"s{n}", "after": [f"s{n - 1}"] if n else []} for n in range(1000)]
REQUESTS: dict[str, dict[str, Any]] = {
    "workflows": {"array": 100, "jobs": _CHAIN},
    "array": {"array": 20_000},
    "spread": {"replicas": 1000, "max_per": {"node": 1}},
    "gang": {"replicas": 100_000},
}


def in_queue(job: dict[str, Any]) -> dict[str, Any]:
    if "jobs" in job:
        return job | {"jobs": [*map(in_queue, job["jobs"])]}
    return job | _SMALL | {"queue": queue_of(0)}


async def beside(service: Service, request: Awaitable[Any]) -> tuple[Any, float]:
    """The request's reply, and the longest that the other user waited until the server rested."""
    pending, jobs, longest = asyncio.ensure_future(request), Jobs(), 0.0
    while True:
        done, since, spent = pending.done(), time.monotonic(), service.cpu_seconds()
        while time.monotonic() < since + 1:
            began = time.monotonic()
            await service.call(1, "POST", "/jobs", {"job": jobs.draw(1, runs=0.1)})
            longest = max(longest, time.monotonic() - began)
            await asyncio.sleep(0.02)
        if done and service.cpu_seconds() - spent < 0.5 * (time.monotonic() - since):
            return await pending, longest


async def measure(database: str, name: str) -> float:
    async with served(database, Site(nodes=1000, users=2)) as service:
        await service.start()
        await service.sign_in()
        await beside(service, asyncio.sleep(0))  # the first requests import and compile
        job = in_queue(REQUESTS[name])
        made, starting = await beside(service, service.call(0, "POST", "/jobs", {"job": job}))
        _, ending = await beside(service, service.call(0, "POST", f"/jobs/{made['id']}/cancel"))
    print(f"{database:11} {name:10} {starting * 1000:7,.0f} ms, and {ending * 1000:,.0f} ms")
    return max(starting, ending)


def main() -> int:
    parser = parser_for(__doc__, timed=False)
    parser.add_argument("--only", nargs="+", choices=REQUESTS, default=[*REQUESTS])
    options = parser.parse_args()
    print("The longest wait beside the submission, and beside the cancel:")
    waits = [asyncio.run(measure(db, name)) for db in options.database for name in options.only]
    return max(waits) > TARGET


if __name__ == "__main__":
    sys.exit(main())
