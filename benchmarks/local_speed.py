"""How soon a local job starts and what an idle server costs, beside Slurm and a bare process.

    python benchmarks/local_speed.py [--rounds 30] [--idle 30] [--directory DIR]

The systems take turns within each round, so all see the same load. Slurm is left out unless it is
installed and this runs as root. Jobs are submitted from DIR, or else from an empty directory:
Muster keeps the code that it finds there, and Slurm does not. Exits 1 if Muster misses a target.
"""

from __future__ import annotations

import argparse
import compileall
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from pathlib import Path
from statistics import median, quantiles

import network
import psutil
import slurm
from ratios import times_sooner

import muster

MUSTER = str(Path(sys.executable).with_name("muster"))
# In ms, times a bare Python, % of a core, and MB.
TARGETS = {"start": 100, "command": 6, "cpu": 1, "memory": 150}

Medians = dict[str, float]  # in milliseconds


def time_to_start(submit: Callable[[str], object], stamp: Path) -> float:
    """From before the submission to the job's own first act."""
    stamp.unlink(missing_ok=True)
    before = time.time()
    submit(f"date +%s.%N > {stamp}.new; mv {stamp}.new {stamp}")
    while not stamp.exists():
        time.sleep(0.01)
    return float(stamp.read_text()) - before


def time_of(*command: str) -> float:
    before = time.perf_counter()
    subprocess.run(command, check=True, capture_output=True)
    return time.perf_counter() - before


def in_turns(title: str, trials: Mapping[str, Callable[[], float]], rounds: int) -> Medians:
    """Print each system's times."""
    times: dict[str, list[float]] = {name: [] for name in trials}
    for _ in range(rounds):
        for name, trial in trials.items():
            times[name].append(trial() * 1000)
            time.sleep(0.2)  # so that one system's clean-up is not charged to the next
    print(f"\n{title}")
    for name, taken in times.items():
        low, *_, high = quantiles(taken, n=10, method="inclusive")
        print(f"  {name:<14} median {median(taken):7.1f} ms   p10-p90 {low:.1f}-{high:.1f}")
    if "Slurm" in times:
        times_sooner(times["Muster"], "Slurm", times["Slurm"])
    return {name: median(taken) for name, taken in times.items()}


def idle_cost(systems: Mapping[str, list[psutil.Process]], seconds: float) -> tuple[float, float]:
    """Print each system's cost, and return Muster's share of a core in percent and its MB."""

    def cpu(processes: list[psutil.Process]) -> float:
        return sum(sum(process.cpu_times()[:2]) for process in processes)

    before = {name: cpu(processes) for name, processes in systems.items()}
    time.sleep(seconds)
    print(f"\nIdle for {seconds:.0f} s after those jobs, all of its processes")
    costs = {}
    for name, processes in systems.items():
        resident = sum(process.memory_info().rss for process in processes) / 1e6
        costs[name] = (cpu(processes) - before[name]) / seconds * 100, resident
        print(f"  {name:<14} {costs[name][0]:.2f}% of a core, {resident:.0f} MB resident")
    return costs["Muster"]


def measure(folder: Path, rounds: int, idle: float) -> dict[str, float]:
    os.environ |= {"MUSTER_HOME": str(folder / "home"), "MUSTER_LOCAL_RESOURCES": "cpu=64"}
    os.environ.pop("MUSTER_URL", None)
    compileall.compile_dir(Path(muster.__file__).parent, quiet=1)  # as installing it does
    stamp = folder / "stamp"
    with ExitStack() as stack:
        stack.callback(time_of, MUSTER, "server", "stop")
        print(
            f"First command, which starts the server: {time_of(MUSTER, 'run', '--', 'true'):.2f} s"
        )
        client = stack.enter_context(muster.Client())
        server = psutil.Process(client.server().pid)
        daemons = {"Muster": [server, *server.children()]}
        submitters: dict[str, Callable[[str], object]] = {
            "Muster": lambda script: client.submit(command=script),
            "bare process": lambda script: time_of("sh", "-c", script),
        }
        commands = {
            "Muster": (MUSTER, "run", "--", "true"),
            "muster ls": (MUSTER, "ls"),
            "bare Python": (sys.executable, "-c", ""),
        }
        if slurm.available():
            daemons["Slurm"] = [
                *map(psutil.Process, stack.enter_context(slurm.running(folder / "slurm")))
            ]
            submitters["Slurm"] = lambda script: time_of(
                "sbatch", "-o", os.devnull, "--wrap", script
            )
            commands["Slurm"] = ("srun", "true")

        starts = {
            name: lambda s=submit: time_to_start(s, stamp) for name, submit in submitters.items()
        }
        wholes = {name: lambda c=command: time_of(*c) for name, command in commands.items()}
        start = in_turns("Submit to process start (SDK, sbatch)", starts, rounds)
        command = in_turns("A whole command (muster run -- true, srun true)", wholes, rounds)
        cpu, memory = idle_cost(daemons, idle)
    slowest = max(command["Muster"], command["muster ls"]) / command["bare Python"]
    return {"start": start["Muster"], "command": slowest, "cpu": cpu, "memory": memory}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--rounds", type=int, default=30)
    parser.add_argument("--idle", type=float, default=30, help="seconds")
    parser.add_argument("--directory", type=Path)
    options = parser.parse_args()
    network.confine()
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryDirectory() as empty:
        os.chdir(options.directory or empty)
        figures = measure(Path(folder), options.rounds, options.idle)
    missed = [name for name, target in TARGETS.items() if figures[name] > target]
    print(f"\nMissed: {', '.join(missed)}" if missed else "\nAll targets are met.")
    return bool(missed)


if __name__ == "__main__":
    sys.exit(main())
