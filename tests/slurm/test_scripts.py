"""Each script in `scripts` runs under a real Slurm and under Muster, which must agree."""

import os
import re
from pathlib import Path

import pytest

from tests.support.slurm import Slurm
from tests.support.waiting import until

SCRIPTS = sorted(Path(__file__).with_name("scripts").iterdir())
ARGUMENTS = "one", "two words", "--flag"
SHELL = {"BASH_FUNC_module%%": '() { echo "loaded $2"; }', "KEPT": "kept", "DROPPED": "dropped"}
# They describe Slurm's own daemons, or are its private ones.
ONLY_IN_SLURM = re.compile(
    r"(?m)^(SLURM_CONF|SLURM_WORKING_CLUSTER|\w+_PACK_GROUP_0|SLURMD_TRES_\w+)=.*\n"
)
# These differ between any two clusters or runs.
ANY_VALUE = re.compile(
    r"(?m)^(SLURM_(\w*JOB_?ID|\w*NODELIST|\w*(HOST|PORT|IPADDR|PID)|CLUSTER_NAME|SUBMIT_DIR"
    r"|JOB_PARTITION|JOB_GPUS)|CUDA_VISIBLE_DEVICES)=.+"
)

pytestmark = pytest.mark.xdist_group("slurm-scripts")


def prepared(script, directory):
    """With a file for its output, unless it names one. Slurm's own messages go to another."""
    directory.mkdir()
    first, _, rest = script.read_text().partition("\n")
    (directory / script.name).write_text(f"{first}\n#SBATCH -o output -e messages\n{rest}")
    return directory


def results(directory):
    found = {}
    for path in directory.iterdir():
        if path.is_file() and path.name != "messages":
            text = ANY_VALUE.sub(r"\1", ONLY_IN_SLURM.sub("", path.read_text()))
            found[path.name] = text.replace("127.0.0.1", "node1").replace("127.1.0.2", "node2")
    return found


@pytest.fixture(scope="module")
def under_slurm(tmp_path_factory):
    """By script: its exit code and its files. They share the cluster, since some only wait."""
    top = tmp_path_factory.mktemp("slurm")
    with Slurm() as slurm:

        def submit(script):
            directory = prepared(script, top / script.stem)
            words = "sbatch", "--parsable", "--nodelist=node1", script.name, *ARGUMENTS
            return slurm.run(*words, directory=directory, env=os.environ | SHELL).stdout.strip()

        def outcome(script, job):
            until(
                lambda: not slurm.run("squeue", "--noheader", "--jobs", job).stdout, "its end", 240
            )
            shown = slurm.run("scontrol", "show", "job", job).stdout
            return max(map(int, re.findall(r"ExitCode=(\d+)", shown))), results(top / script.stem)

        # Slurm sends its warnings every 30 s from its own start, even to a job with no trap yet.
        in_order = sorted(SCRIPTS, key=lambda script: "--signal" not in script.read_text())
        jobs = {script: submit(script) for script in in_order}
        return {script: outcome(script, job) for script, job in jobs.items()}


@pytest.mark.parametrize("script", SCRIPTS, ids=lambda script: script.stem)
def test_a_script_does_what_it_does_under_slurm(script, under_slurm, muster, tmp_path):
    muster.directory = prepared(script, tmp_path / "work")

    done = muster.run("run", script.name, "--", *ARGUMENTS, env=SHELL, code=None)

    assert (done.returncode, results(muster.directory)) == under_slurm[script], done.stderr
