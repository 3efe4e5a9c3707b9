"""How long a large array takes to submit and to cancel, beside Slurm.

    python benchmarks/arrays.py [--members 100000] [--rounds 5]

The systems take turns, each through its own command. Slurm is left out unless it is installed and
this runs as root. Exits 1 if Muster takes over 5 s to accept an array.
"""

from __future__ import annotations

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from contextlib import ExitStack
from pathlib import Path
from statistics import median

import network
import slurm

MUSTER = (sys.executable, "-m", "muster")
TARGET = 5.0  # seconds
PARALLEL = 8


def timed(*command: str) -> tuple[float, str]:
    before = time.perf_counter()
    done = subprocess.run(command, check=True, capture_output=True, text=True)
    return time.perf_counter() - before, done.stdout.strip()


def sbatch(members: int, script: str) -> tuple[str, ...]:
    array = f"--array=0-{members - 1}%{PARALLEL}"
    return "sbatch", "--parsable", "-o", os.devnull, array, "--wrap", script


def measure(folder: Path, members: int, rounds: int) -> dict[str, list[float]]:
    os.environ |= {"MUSTER_HOME": str(folder / "home"), "MUSTER_LOCAL_RESOURCES": "cpu=64"}
    os.environ.pop("MUSTER_URL", None)
    sweep = folder / "sweep.json"
    sweep.write_text(json.dumps({"array": {"list": [{"N": n} for n in range(members)]}}))
    capped = (*MUSTER, "run", "--parallel", str(PARALLEL))
    sleep = ("-d", "--", "sleep", "600")
    arrays = {
        "Muster, a count": ((*capped, "--array", str(members), *sleep), (*MUSTER, "cancel")),
        "Muster, a list of values": ((*capped, str(sweep), *sleep), (*MUSTER, "cancel")),
    }
    times: dict[str, list[float]] = defaultdict(list)
    with ExitStack() as stack:
        timed(*MUSTER, "server", "start")
        stack.callback(timed, *MUSTER, "server", "stop")
        if slurm.available():
            limits = f"MaxArraySize={members + 1}\nMaxJobCount={(members + 1) * (rounds + 1)}\n"
            stack.enter_context(slurm.running(folder / "slurm", limits))
            arrays["Slurm, a count"] = sbatch(members, "sleep 600"), ("scancel",)
        for _ in range(rounds):
            for name, (submit, cancel) in arrays.items():
                took, job = timed(*submit)
                times[f"Submit {members:,}: {name}"].append(took)
                times[f"Cancel them: {name}"].append(timed(*cancel, job)[0])
    return times


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--members", type=int, default=100_000)
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    network.confine()
    with tempfile.TemporaryDirectory() as folder:
        times = measure(Path(folder), options.members, options.rounds)
    for name, taken in sorted(times.items(), reverse=True):
        print(f"{name:<48} median {median(taken):6.2f} s   {min(taken):.2f}-{max(taken):.2f}")
    submits = (taken for name, taken in times.items() if "Submit" in name and "Muster" in name)
    return any(median(taken) > TARGET for taken in submits)


if __name__ == "__main__":
    sys.exit(main())
