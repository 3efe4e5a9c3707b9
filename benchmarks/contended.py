"""What scheduling costs when more is asked of a cluster than it has.

    python benchmarks/contended.py [--scales 1 10 100] [--kinds plain elastic ...]

Scale 1 is 16 nodes of 8 GPUs, and 300 jobs that arrive 1.3 times as fast as those can run them.
Each figure is the CPU time of a whole `muster simulate`. Exits 1 if, at scale 10, a start costs
over 3 times what it does in `plain`, or if ten times the scale costs over 12 times the CPU.
"""

from __future__ import annotations

import argparse
import json
import os
import subprocess
import sys
import tempfile
from itertools import pairwise
from pathlib import Path
from random import Random
from typing import Any

KINDS = ("plain", "gangs", "priorities", "checkpoints", "elastic", "racks", "anti-affinity")
OVERLOAD = 1.3
MAX_START_COST, MAX_GROWTH = 3, 12
_RACK = {"count": 8, "resources": {"gpu": 8, "cpu": 64, "memory": "512Gi"}}


def features(kind: str, scale: int, random: Random) -> dict[str, Any]:
    def weighted(weights: dict[int, int]) -> int:
        return random.choices([*weights], [*weights.values()])[0]

    match kind:
        case "gangs":
            return {"replicas": weighted({1: 2, 2: 1, 4: 1, 8: 1})}
        case "priorities":
            return {"priority": weighted({0: 2, 1: 1, 5: 1})}
        case "checkpoints":
            return {"checkpoints": 300, "user": f"user{random.randrange(30 * scale)}"}
        case "elastic" if random.randrange(3) == 0:
            return {"replicas": {"min": 1, "max": 4}}
        case "racks":
            size = 2 ** random.randrange(3)
            return {"within": "rack", "replicas": size, "priority": weighted({0: 2, 5: 1})}
        case "anti-affinity":
            name = random.choice("abcdefghij")
            return {"name": name, "anti_affinity": {"job": name}}
    return {}


def scenario(kind: str, scale: int, seed: int) -> dict[str, Any]:
    random, jobs, gpu_seconds = Random(seed), [], 0.0
    for number in range(300 * scale):
        gpus = 2 ** max(random.randrange(-2, 4), 0)
        job: dict[str, Any] = {"name": f"job{number}", "user": f"user{random.randrange(8)}"}
        job |= {"resources": {"gpu": gpus, "cpu": gpus * 4}, "runs": random.randint(600, 3000)}
        jobs.append(job := job | features(kind, scale, random))
        size = job["replicas"] if isinstance(job.get("replicas"), int) else 1
        gpu_seconds += size * gpus * job["runs"]
    racks = [_RACK | {"name": f"r{n}", "labels": {"rack": f"r{n}"}} for n in range(2 * scale)]
    period = gpu_seconds / (64 * len(racks) * OVERLOAD)
    arrivals = [job | {"at": round(random.random() * period, 2)} for job in jobs]
    return {"nodes": racks, "jobs": arrivals}


def simulate(data: dict[str, Any]) -> tuple[float, dict[str, Any]]:
    """The CPU seconds, and the result."""
    with tempfile.TemporaryDirectory() as directory:
        (path := Path(directory, "scenario.json")).write_text(json.dumps(data))
        command = [sys.executable, "-m", "muster", "simulate", str(path), "--json"]
        before = os.times()
        done = subprocess.run(command, capture_output=True, check=True)
    return sum(os.times()[2:4]) - sum(before[2:4]), json.loads(done.stdout)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--scales", type=int, nargs="+", default=[1, 10, 100])
    parser.add_argument("--kinds", nargs="+", choices=KINDS, default=KINDS)
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    cpu, per_start, missed = {}, {}, []
    print("kind           scale   CPU s   starts  ms a start  mean wait s  GPUs used  work lost")
    for kind in dict.fromkeys(("plain", *options.kinds)):
        for scale in options.scales:
            cpu[kind, scale], result = simulate(scenario(kind, scale, options.seed))
            starts, summary = len(result["runs"]), result["summary"]
            per_start[kind, scale] = cpu[kind, scale] / starts
            print(
                f"{kind:14} {scale:5} {cpu[kind, scale]:7.1f} {starts:8,}"
                f" {per_start[kind, scale] * 1000:11.2f} {summary['wait']['mean']:12,.0f}"
                f" {summary['utilisation']['gpu']:10.1%} {summary['work_lost_share']:10.1%}",
                flush=True,
            )
        if 10 in options.scales and per_start[kind, 10] > MAX_START_COST * per_start["plain", 10]:
            missed.append(f"{kind}: a start costs over {MAX_START_COST} times that of plain")
        for small, large in pairwise(options.scales):
            if (growth := cpu[kind, large] / cpu[kind, small]) > MAX_GROWTH / 10 * large / small:
                missed.append(f"{kind}: scale {large} costs {growth:.1f} times scale {small}")
    print(*missed, sep="\n")
    return bool(missed)


if __name__ == "__main__":
    sys.exit(main())
