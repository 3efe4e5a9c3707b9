"""How long three replicas take to start a job after their leader has gone, with the default lease.

    python benchmarks/failover.py [--rounds 5]

The time runs from the signal until a job that is submitted at that moment has run to its end.
Meanwhile a follower is asked for a job's status with plain HTTP, which repeats nothing. It needs
PostgreSQL's programs. Exits 1 if a failover takes 3 s, or if one of those requests fails.
"""

from __future__ import annotations

import argparse
import random
import signal
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from pathlib import Path
from statistics import median

sys.path.append(str(Path(__file__).parent.parent))

from tests.support.installation import Installation
from tests.support.postgres import Postgres
from tests.support.replicas import Replicas

TARGET = 3.0  # seconds
FAULTS = {"killed": signal.SIGKILL, "paused": signal.SIGSTOP, "told to stop": signal.SIGTERM}


def fail_over(replicas: Replicas, number: int, answers: Counter[int]) -> float:
    leader, followers = replicas.leader(), replicas.followers()
    client = replicas.client(*followers)
    earlier = client.wait(client.submit(command="true"))
    time.sleep(random.random())  # so that the signal comes at any point between two renewals
    with ThreadPoolExecutor() as pool:
        before = time.perf_counter()
        leader.send(number)
        ended = pool.submit(
            lambda: (client.wait(client.submit(command="true")), time.perf_counter())
        )
        while not ended.done():
            answers[replicas.http(followers[1], "GET", f"/jobs/{earlier.id}").status_code] += 1
            time.sleep(0.05)
    job, after = ended.result()
    if job.state != "succeeded":
        raise SystemExit(f"the job {job.state}: {job.reason}")
    leader.end()
    leader.start()
    replicas.until_whole()
    return after - before


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    answers: Counter[int] = Counter()
    longest = 0.0
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        muster = stack.enter_context(closing(Installation(folder, "cpu=4")))
        database = stack.enter_context(Postgres(durable=True)).new_database()
        replicas = stack.enter_context(Replicas(muster, database, lease=""))
        for name, number in FAULTS.items():
            taken = [fail_over(replicas, number, answers) for _ in range(options.rounds)]
            longest = max(longest, *taken)
            spread = f"{min(taken):.2f}-{max(taken):.2f}"
            print(f"The leader is {name:<13} median {median(taken):.2f} s   {spread}")
    print(f"Status requests meanwhile, by their answer: {dict(answers)}")
    return longest >= TARGET or set(answers) != {200}


if __name__ == "__main__":
    sys.exit(main())
