"""The examples for Hydra, uv and conda."""

import os
import shutil
import subprocess
import sys

import pytest

from tests.support.installation import CHECKOUT


def example(muster, name, *argv, **options):
    shutil.copytree(CHECKOUT / "examples" / name, muster.directory, dirs_exist_ok=True)
    options |= {"cwd": muster.directory, "env": muster.env, "text": True, "capture_output": True}
    return subprocess.run(argv, **{"check": True} | options)


def test_hydras_multirun_is_a_sweep_whose_runs_have_a_directory_each(muster):
    sweep = "optimizer.lr=0.01,0.5,1.1", "+note='a b,$(c)'", "hydra.sweep.dir='all runs'"
    launcher = "hydra/launcher=muster", "hydra.launcher.cpu=0.5"

    example(muster, "hydra", sys.executable, "fit.py", "-m", *sweep, *launcher)

    best = muster.client.status("fit:best:loss")
    assert (best.values["optimizer_lr"], best.resources) == ("0.5", {"cpu": 0.5})
    assert "muster: the run returned 0.0" in muster.client.logs(best)
    runs = muster.directory / "all runs"
    assert (len([*runs.glob("*/x.txt")]), (runs / "1/x.txt").read_text()) == (3, "3.0\n")
    assert "note: a b,$(c)" in (runs / "1/.hydra/config.yaml").read_text()
    failed = example(
        muster, "hydra", sys.executable, "fit.py", "-m", "steps=1,x", *launcher, check=False
    )
    assert (failed.returncode, "fit-1 failed" in failed.stderr) == (1, True), failed.stderr


@pytest.mark.skipif(not os.environ.get("CI"), reason="it needs a package index")
@pytest.mark.parametrize(
    ("name", "setup"),
    [
        ("uv", "uv lock"),
        pytest.param(
            "conda",
            "micromamba create --quiet --yes --prefix ./env --file environment.yml",
            marks=pytest.mark.heavy,
        ),
    ],
)
def test_a_project_runs_in_its_own_environment_which_is_recorded(muster, name, setup):
    example(muster, name, "sh", "-c", setup)
    with (muster.directory / "main.py").open("a") as program:
        program.write("import time; time.sleep(2)\n")

    assert muster.run("run", "job.yaml").stdout.endswith("3.0 MB\n")

    made = muster.client.provenance(f"{name}-example")
    assert (str(muster.directory) in made.python, "humanize" in made.packages) == (True, True)
