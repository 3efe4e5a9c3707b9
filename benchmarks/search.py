"""What early stopping saves, and what it loses, on the model in examples/study.

    python benchmarks/search.py [--members 60] [--epochs 54] [--seeds 3]

For each seed, the same random draws run once in full and once with `stop_early`, two at a time.
Exits 1 if stopping early takes over a third of the CPU hours, or ends with a loss 2% worse.
"""

from __future__ import annotations

import argparse
import shutil
import sys
import tempfile
from contextlib import closing
from pathlib import Path

sys.path.append(str(Path(__file__).parent.parent))

from tests.support.installation import CHECKOUT, Installation

SPACE = {
    "LR": {"min": 1e-4, "max": 1.0, "log": True},
    "DECAY": {"min": 1e-7, "max": 1e-2, "log": True},
    "WIDTH": {"min": 4, "max": 24},
}


def study(muster: Installation, epochs: int, **array: object) -> tuple[float, float]:
    """The best loss, and the CPU seconds that all members held."""
    sweep = muster.submit("python train.py", env={"EPOCHS": epochs}, array=array)
    results = muster.client.results(muster.client.wait(sweep), by="val_loss")
    best = next(member for member in results.members if member.id == results.best)
    return best.metrics["val_loss"], 3600 * sum(member.cpu_hours for member in results.members)


def main(members: int, epochs: int, seeds: int) -> bool:
    met = True
    with tempfile.TemporaryDirectory() as top, closing(Installation(Path(top), "cpu=2")) as muster:
        shutil.copytree(CHECKOUT / "examples/study", muster.directory, dirs_exist_ok=True)
        for seed in range(seeds):
            draws = {"count": members, "random": SPACE, "seed": seed}
            best, whole = study(muster, epochs, **draws)
            found, spent = study(muster, epochs, **draws, stop_early="val_loss")
            print(
                f"seed {seed}: in full, loss {best} for {whole:.0f} CPU seconds; "
                f"stopping early, {found} for {spent:.0f} ({spent / whole:.0%})",
                flush=True,
            )
            met &= spent <= whole / 3 and found <= best * 1.02
    return met


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--members", type=int, default=60)
    parser.add_argument("--epochs", type=int, default=54)
    parser.add_argument("--seeds", type=int, default=3)
    raise SystemExit(not main(**vars(parser.parse_args())))
