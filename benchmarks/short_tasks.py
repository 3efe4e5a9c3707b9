"""How soon an array of short tasks is done on one machine, beside HyperQueue and xargs.

    python benchmarks/short_tasks.py [--tasks 5000] [--rounds 3]

Each task is `true` and has a log. Muster and HyperQueue may run 64 at once, and xargs, which keeps
no record, 4. HyperQueue is left out unless `import hyperqueue` works and this runs as root. Exits 1
unless Muster is twice as soon as HyperQueue, and a task costs at most a fifth more than in an array
a tenth of the size.
"""

from __future__ import annotations

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from statistics import median
from typing import Any

import network
from ratios import times_sooner

import muster

TARGET, MAX_GROWTH = 2, 1.2


def by_muster(client: muster.Client, tasks: int) -> float:
    """Each of these returns when its work ended."""
    if client.wait(client.submit(command="true", array=tasks)).state != "succeeded":
        raise SystemExit("some of Muster's tasks failed, so its times mean nothing")
    return time.time()


def by_hyperqueue(client: Any, tasks: int) -> float:
    from hyperqueue import Job

    job = Job(logs := Path(tempfile.mkdtemp(dir=Path.cwd())))
    for _ in range(tasks):
        job.program(["true"])
    client.connection.wait_for_jobs([client.submit(job).id], lambda _: None)
    # That looks only once a second, so the end is taken to be its last task's start.
    return max(log.stat().st_mtime for log in logs.rglob("*.stdout"))


def by_xargs(tasks: int) -> float:
    script = f"seq {tasks} | xargs -P 4 -I N sh -c 'true > N.log'"
    subprocess.run(script, shell=True, check=True, cwd=tempfile.mkdtemp(dir="."))
    return time.time()


def measure(folder: Path, tasks: int, rounds: int) -> bool:
    os.environ |= {"MUSTER_HOME": str(folder / "home"), "MUSTER_LOCAL_RESOURCES": "cpu=64"}
    os.environ.pop("MUSTER_URL", None)
    (folder / "work").mkdir()
    os.chdir(folder / "work")
    with ExitStack() as stack:
        stack.callback(subprocess.run, [sys.executable, "-m", "muster", "server", "stop"])
        client = stack.enter_context(muster.Client())
        by_muster(client, 1)
        systems: dict[str, Callable[[int], float]] = {"Muster": partial(by_muster, client)}
        if network.can_confine() and find_spec("hyperqueue"):
            from hyperqueue.cluster import LocalCluster, WorkerConfig

            cluster = stack.enter_context(LocalCluster(str(folder / "hq"), WorkerConfig(cores=64)))
            systems["HyperQueue"] = partial(by_hyperqueue, cluster.client())
        systems["xargs"] = by_xargs
        times = {(name, n): list[float]() for n in (tasks // 10, tasks) for name in systems}
        for _ in range(rounds):
            for (name, count), taken in times.items():
                before = time.time()
                taken.append(systems[name](count) - before)
    for (name, count), taken in times.items():
        spread = f"{min(taken):.2f}-{max(taken):.2f}"
        print(f"  {count:6} {name:<11} median {median(taken):5.2f} s   {spread}")
    own = times["Muster", tasks]
    growth = median(own) / median(times["Muster", tasks // 10]) / 10
    print(f"  A task costs {growth:.2f} times as much in the larger array")
    peer = times.get(("HyperQueue", tasks))
    return (not peer or times_sooner(own, "HyperQueue", peer) >= TARGET) and growth <= MAX_GROWTH


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--tasks", type=int, default=5000)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    network.confine()
    with tempfile.TemporaryDirectory() as folder:
        return not measure(Path(folder), options.tasks, options.rounds)


if __name__ == "__main__":
    sys.exit(main())
