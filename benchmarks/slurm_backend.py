"""What Muster adds to the time from submitting a job to its start on Slurm.

    python benchmarks/slurm_backend.py [--rounds 9]

Both go through one shared ssh connection to the test bed's Slurm, and the task notes when it began.
Needs root and .ci/install-slurm. Exits 1 if Muster adds a second or more.
"""

from __future__ import annotations

import argparse
import os
import random
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path
from statistics import median

sys.path.append(str(Path(__file__).parent.parent))

from tests.support.installation import Installation
from tests.support.slurm import Slurm
from tests.support.waiting import until


def main(rounds: int) -> bool:
    with Slurm() as slurm, tempfile.TemporaryDirectory() as folder:
        os.environ["PATH"] = slurm.path_with_ssh()
        mark = slurm.directory / "began"
        task = f"date +%s.%N >{mark}"
        ssh = "ssh", f"-oControlPath={folder}/ssh", "-oControlMaster=auto", "-oControlPersist=5"
        with closing(Installation(Path(folder), "cpu=1", PATH=os.environ["PATH"])) as muster:
            muster.client.apply_cluster({"name": "hpc", "slurm": {"ssh": "login"}})
            muster.write("train.py", "")
            bare = [*ssh, "login", f"sbatch -Q -o/dev/null --wrap '{task}'"]
            contenders = {
                "sbatch": lambda: subprocess.run(bare, check=True),
                "Muster": lambda: muster.submit(task, select={"cluster": "hpc"}),
            }
            times: dict[str, list[float]] = {name: [] for name in contenders}
            for _ in range(rounds + 1):  # the first opens the connections
                for name, submit in contenders.items():
                    mark.write_text("")
                    time.sleep(1 + random.random())  # Slurm schedules once a second
                    began = time.time()
                    submit()
                    times[name].append(float(until(mark.read_text)) - began)
    for name, (_, *found) in times.items():
        print(f"{name}: {median(found):.2f} s ({min(found):.2f} to {max(found):.2f})")
    return median(times["Muster"][1:]) - median(times["sbatch"][1:]) < 1


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=9)
    raise SystemExit(not main(parser.parse_args().rounds))
