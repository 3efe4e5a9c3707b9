"""How soon many short jobs are done on one machine, beside Slurm.

    python benchmarks/short_jobs.py [--jobs 500] [--rounds 3] [--directory DIR]

Each job is `true`, and both systems may run 64 at once. The time runs from the first submission
until none is left. Slurm is left out unless it is installed and this runs as root. Exits 1 if
Muster is not 4 times sooner. Jobs are submitted from DIR, or else from an empty directory: Muster
keeps the code that it finds there, and Slurm does not.
"""

from __future__ import annotations

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from statistics import median

import network
import slurm
from ratios import times_sooner

import muster

TARGET = 4
UNFINISHED = ("queued", "starting", "running")
SBATCH = ("sbatch", "--quiet", "-o", os.devnull, "--wrap", "true")


def muster_one_by_one(client: muster.Client, jobs: int) -> None:
    for _ in range(jobs):
        client.submit(command="true")
    while unfinished := [*client.jobs(state=UNFINISHED, limit=1)]:
        client.wait(unfinished[0])


def muster_array(client: muster.Client, jobs: int) -> None:
    client.wait(client.submit(command="true", array=jobs))


def slurm_one_by_one(jobs: int) -> None:
    for _ in range(jobs):
        subprocess.run(SBATCH, check=True)
    until_slurm_is_idle()


def slurm_array(jobs: int) -> None:
    subprocess.run([*SBATCH, f"--array=1-{jobs}"], check=True)
    until_slurm_is_idle()


def until_slurm_is_idle() -> None:
    """`sbatch --wait` would add its own long pauses between looks."""
    while subprocess.check_output(["squeue", "--noheader", "--format=%i"]):
        time.sleep(0.1)


def compare(title: str, systems: Mapping[str, Callable[[], None]], rounds: int) -> bool:
    times: dict[str, list[float]] = {name: [] for name in systems}
    for _ in range(rounds):
        for name, work in systems.items():
            before = time.perf_counter()
            work()
            times[name].append(time.perf_counter() - before)
    print(f"\n{title}")
    for name, taken in times.items():
        print(f"  {name:<8} median {median(taken):5.2f} s   {min(taken):.2f}-{max(taken):.2f}")
    return "Slurm" not in times or times_sooner(times["Muster"], "Slurm", times["Slurm"]) >= TARGET


def measure(folder: Path, jobs: int, rounds: int) -> bool:
    os.environ |= {"MUSTER_HOME": str(folder / "home"), "MUSTER_LOCAL_RESOURCES": "cpu=64"}
    os.environ.pop("MUSTER_URL", None)
    with ExitStack() as stack:
        stack.callback(subprocess.run, [sys.executable, "-m", "muster", "server", "stop"])
        client = stack.enter_context(muster.Client())
        muster_one_by_one(client, 1)
        singly = {"Muster": partial(muster_one_by_one, client, jobs)}
        together = {"Muster": partial(muster_array, client, jobs)}
        if slurm.available():
            stack.enter_context(slurm.running(folder / "slurm", f"MaxArraySize={jobs + 1}\n"))
            singly["Slurm"] = partial(slurm_one_by_one, jobs)
            together["Slurm"] = partial(slurm_array, jobs)
        met = compare(f"{jobs} jobs, submitted one by one (SDK, sbatch)", singly, rounds)
        met &= compare(f"One array of {jobs}", together, rounds)
        if any(client.jobs(state="failed")):
            raise SystemExit("some of Muster's jobs failed, so its times mean nothing")
    return met


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--jobs", type=int, default=500)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--directory", type=Path)
    options = parser.parse_args()
    network.confine()
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryDirectory() as empty:
        os.chdir(options.directory or empty)
        return not measure(Path(folder), options.jobs, options.rounds)


if __name__ == "__main__":
    sys.exit(main())
