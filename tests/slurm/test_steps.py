"""sbatch scripts that have no counterpart on Slurm's test bed."""

import re
import shutil
import subprocess

import pytest

from muster.slurm_commands import layout, request, syntax
from tests.support.installation import CHECKOUT, HOLD
from tests.support.waiting import until


@pytest.fixture
def simulated(install):
    muster, nodes = (
        install(),
        "nodes: [{name: n, count: 4, resources: {cpu: 32, memory: 64Gi, gpu: 8}}]",
    )
    muster.spawn("server", "--simulate", muster.write("nodes.yaml", nodes))
    until(lambda: (card := muster.home.running_server()) and card.url, "the server")
    return muster


def script(muster, directives, body):
    return muster.write("job.sbatch", f"#!/bin/bash\n#SBATCH {directives}\n{body}\n").name


@pytest.mark.skipif(not shutil.which("mpicc"), reason="Open MPI is not installed")
@pytest.mark.parametrize("directives", ["-n3", "-N2 -n3"])
def test_srun_makes_one_world_of_an_mpi_program(muster, directives):
    subprocess.run(
        ["mpicc", "-o", muster.directory / "pi", CHECKOUT / "examples/mpi/pi.c"], check=True
    )

    done = muster.run("run", script(muster, directives, "srun -l ./pi"))

    found = re.findall(r"(\d): rank (\d) of 3: share 1.047, pi 3.141592654", done.stdout)
    assert sorted(found) == [("0", "0"), ("1", "1"), ("2", "2")]


def test_tasks_see_the_devices_that_their_own_node_was_given(muster):
    body = "srun sh -c 'echo sees $CUDA_VISIBLE_DEVICES'"

    done = muster.run("run", script(muster, "-N2 -n4 --gpus-per-task=1", body))

    assert sorted(re.findall(r"sees (.*)", done.stdout)) == ["0", "1", "2", "3"]


def test_a_script_of_megabytes_runs_with_its_arguments_and_its_output_is_logged_too(muster):
    body = f": {'x' * 80}\n" * 40_000 + 'echo "got $1 $2"'

    done = muster.run("run", script(muster, "-o logs/%x.out", body), "one", "two")

    assert done.stdout == (muster.directory / "logs/job.sbatch.out").read_text() == "got one two\n"


@pytest.mark.parametrize(
    "option", ["--pty", "--task-prolog=a", "-m arbitrary", "--gres=nvme:1", "-Z"]
)
def test_an_option_that_is_not_honoured_stops_the_step(muster, option):
    done = muster.run("run", script(muster, "-n1", f"srun {option} touch ran"), code=1)

    assert done.stdout.startswith("srun: error: ")
    assert not (muster.directory / "ran").exists()


def test_a_stopped_job_signals_each_task_once_and_keeps_what_it_then_prints(muster):
    task = 'trap "echo saving" TERM; touch up$SLURM_PROCID; sleep 60 & wait; sleep 1; echo saved'
    name = script(muster, "-N2 -o out", f"srun bash -c '{task}'")
    job = muster.run("run", "-d", name).stdout.strip()
    until(lambda: len([*muster.directory.glob("up*")]) == 2)

    muster.wait(muster.client.cancel(job))

    assert sorted((muster.directory / "out").read_text().split()) == ["saved"] * 2 + ["saving"] * 2


def test_a_script_runs_the_helpers_that_it_was_submitted_with(muster):
    first = muster.submit(HOLD)
    muster.write("helper.sh", "echo submitted")
    job = muster.run("run", "-d", "--after", first.id, script(muster, "-n1", "bash helper.sh"))
    muster.write("helper.sh", "echo edited")
    muster.release()

    assert muster.client.logs(muster.wait(job.stdout.strip())).endswith("submitted\n")


def test_an_unknown_partition_is_the_default_queue_but_an_unknown_queue_is_a_mistake(muster):
    name = script(muster, "-p gpu-long", "echo $SLURM_JOB_PARTITION")

    done = muster.run("run", name)

    assert done.stdout == "gpu-long\n"
    assert "the partition gpu-long is no queue here" in done.stderr
    assert "there is no queue 'typo'" in muster.run("run", name, "--queue", "typo", code=2).stderr


@pytest.mark.parametrize(
    ("directives", "nodes", "each"),
    [
        ("--gpus=8", 1, {"cpu": 1, "gpu": 8}),
        ("--gpus=16 --cpus-per-gpu=2", 2, {"cpu": 16, "gpu": 8}),
        ("-n24 --gpus-per-task=1 --mem-per-gpu=1G", 3, {"cpu": 8, "gpu": 8, "memory": "8Gi"}),
        ("-n100 --mem=4G", 4, {"cpu": 25, "memory": "4Gi"}),
    ],
)
def test_a_script_that_states_no_nodes_gets_as_few_as_will_do(simulated, directives, nodes, each):
    job = simulated.json("run", script(simulated, directives, "true"), "--dry-run")

    roles = job["roles"].values()
    assert sum(role.get("replicas", 1) for role in roles) == nodes
    assert [role["resources"] for role in roles] == [each] * len(roles)


def test_steps_that_fit_side_by_side_never_share_a_gpu_or_exceed_a_nodes_cpus():
    job, taken = [layout.Share(name, 4, [0, 1]) for name in "ab"], []
    step = request.read(["-N1", "-n1", "-c2", "--gpus-per-task=1", "true"], {})

    while planned := layout.plan(step, job, taken):
        taken += planned.shares

    assert taken == [layout.Share(name, 2, [gpu]) for name in "ab" for gpu in (0, 1)]


def test_a_list_of_hosts_keeps_its_zeros():
    assert syntax.hosts("gpu[08-10,7]-ib,login") == [
        *(f"gpu{n}-ib" for n in ("08", "09", 10, 7)),
        "login",
    ]
