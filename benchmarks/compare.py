"""Runs Muster beside each installed peer on the same work, and prints the ratios with their spread.

    python benchmarks/compare.py [--rounds 3] [--all]

Slurm needs root and Debian's slurmctld, slurmd, slurm-client and munge. kube-scheduler needs
.ci/install-kubernetes and .ci/install-postgres. With `--all`, the benchmarks that have no peer run
too, at their full sizes: that takes about two hours, and the traces need MUSTER_TEST_DATA.
Exits 1 if any misses a target.
"""

from __future__ import annotations

import argparse
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import slurm

HERE = Path(__file__).parent
sys.path.append(str(HERE.parent))

from tests.support.kubernetes import TOOLS  # noqa: E402

WITHOUT_A_PEER = (
    "contended.py",
    "large_requests.py",
    "scheduler_speed.py",
    "scheduler_backlog.py",
    "openb.py",
    "helios.py",
    "search.py",
    "failover.py",
    "kubernetes_restart.py",
    "service_rates.py --nodes 10000",
    "service_reading.py --finished 1000000 --live 100000 --nodes 10000",
    "service_scale.py --nodes 50000 --waiting 1000000 --users 2000",
    "web_pages.py --finished 1000000 --live 100000 --nodes 10000",
    "service_churn.py --minutes 30 --rate 100 --retention 20",
)


def beside_peers(rounds: int) -> list[str]:
    peers = {
        "Slurm": (slurm.available(), ["local_speed.py", f"short_jobs.py --rounds {rounds}"]),
        "HyperQueue": (find_spec("hyperqueue"), [f"short_tasks.py --rounds {rounds}"]),
        "kube-scheduler": (
            (TOOLS / "kube-scheduler").exists(),
            [f"kubernetes_{what}.py --rounds {rounds}" for what in ("placing", "admitting")],
        ),
    }
    for peer, (installed, _) in peers.items():
        print(f"{peer}: {'found' if installed else 'not found, and left out'}")
    return [line for installed, lines in peers.values() if installed for line in lines]


def passes(line: str) -> bool:
    print(f"\n=== {line}", flush=True)
    script, *arguments = line.split()
    return subprocess.run([sys.executable, HERE / script, *arguments]).returncode == 0


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--all", action="store_true", help="also those that have no peer")
    options = parser.parse_args()
    lines = [*beside_peers(options.rounds), *(WITHOUT_A_PEER if options.all else ())]
    if not lines:
        parser.error("no peer is installed; this file's first lines say what each needs")
    missed = [line for line in lines if not passes(line)]
    print(
        "\nMissed a target, or failed:" if missed else "\nAll targets are met.", *missed, sep="\n  "
    )
    return bool(missed)


if __name__ == "__main__":
    sys.exit(main())
