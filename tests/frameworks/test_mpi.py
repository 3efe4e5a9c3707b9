"""Real Open MPI, whichever is first on the PATH."""

import re
import shutil
from pathlib import Path

import pytest

from tests.support.frameworks import ARGUMENTS, SHOW_ARGUMENTS
from tests.support.waiting import until, written

pytestmark = [
    pytest.mark.skipif(not shutil.which("mpicc"), reason="Open MPI is not installed"),
    pytest.mark.xdist_group("mpi"),
]

MPI = ("--framework", "mpi")


def test_the_example_computes_across_its_workers(example):
    muster = example("mpi")

    job = muster.json("run", "job.yaml")

    lines = re.findall(
        r"rank (\d) of 3: share 1.047, pi 3.141592654", muster.client.logs(job["id"])
    )
    assert sorted(lines) == ["0", "1", "2"]


def test_c29_each_rank_runs_in_its_own_worker_and_gets_its_arguments_unchanged(example):
    muster = example("mpi")
    muster.write("show.py", SHOW_ARGUMENTS)
    where = 'echo "at $OMPI_COMM_WORLD_RANK $MUSTER_ROLE-$MUSTER_INDEX $CUDA_VISIBLE_DEVICES"'
    command = ("sh", "-c", f'{where}; exec python show.py "$@"', "sh", *ARGUMENTS)

    done = muster.run("run", "-n", "2", "--gpu", "2", *MPI, "--", *command)

    places = sorted(re.findall(r"at (\d) (\S+) (\d,\d)", done.stdout))
    assert [place[:2] for place in places] == [(f"{n}", f"worker-{n // 2}") for n in range(4)]
    assert {place[2] for place in places} == {"0,1", "2,3"}
    assert done.stdout.count(repr(ARGUMENTS)) == 4


def test_a_rank_that_fails_gives_the_job_its_exit_code(example):
    job = example("mpi").finish("exit $((OMPI_COMM_WORLD_RANK * 7))", replicas=2, framework="mpi")

    assert (job.state, job.exit_code) == ("failed", 7)


def test_ssh_reaches_a_worker_with_the_jobs_key_alone(example):
    muster = example("mpi")
    script = """
        set -- $(tail -n 1 "$MUSTER_HOSTFILE")
        ssh -o BatchMode=yes -x me@$1 -o ConnectTimeout=9 -p 22 'printf "%s\\n" $MUSTER_INDEX
            printf "no newline"; exit 3'
        echo " $?"
        MUSTER_PEER_KEY=guess ssh $1 touch broken-in
        echo $?"""

    job = muster.finish(roles=roles(script, 2), framework="mpi")

    assert muster.client.logs(job, task="launcher") == "1\nno newline 3\n255\n"
    assert not (muster.directory / "broken-in").exists()


def test_c24_the_launcher_waits_for_its_peers(example):
    muster = example("mpi")
    hold_back_worker_3(muster)
    command = "ls up.* | wc -l >>runs; mpirun printenv MUSTER_INDEX"

    job = muster.submit(roles=roles(command, 4), framework="mpi")
    for index in range(3):
        written(muster.directory / f"up.{index}")
    muster.release()
    job = muster.wait(job)

    assert (muster.directory / "runs").read_text().split() == ["4"]
    assert sorted(re.findall(r"(?m)^\d$", muster.client.logs(job, task="launcher"))) == list("0123")


def test_c24_a_peer_that_never_comes_up_is_named(example):
    muster = example("mpi")
    hold_back_worker_3(muster)
    muster.write(
        "job.yaml",
        "{framework: mpi, replicas: 4, command: touch ran, env: {MUSTER_START_TIMEOUT: 5}}",
    )

    done = muster.run("run", "job.yaml", code=1)

    assert "worker-3 did not come up within 5s" in done.stderr
    assert not (muster.directory / "ran").exists()


def test_a_stopped_command_gets_its_grace_and_leaves_no_directory(example):
    muster = example("mpi")
    command = "trap 'sleep 1; ls $MUSTER_FOLDER >saved; exit' TERM; echo $MUSTER_FOLDER >folder; "

    job = muster.submit(roles=roles(command + "sleep 600 & wait", 1), framework="mpi")
    directory = Path(written(muster.directory / "folder").strip())
    assert directory.stat().st_mode & 0o777 == 0o700
    muster.wait(muster.client.cancel(job))

    assert "hostfile" in (muster.directory / "saved").read_text()
    assert not directory.exists()
    until(lambda: not muster.task_processes(job), "its processes to end")


def roles(command, workers):
    return {"launcher": {"command": command}, "worker": {"replicas": workers}}


def hold_back_worker_3(muster):
    """A worker begins to listen by making a named pipe. This one does so after `release`."""
    slow = f"""
        #!/bin/sh
        if [ $MUSTER_ROLE = worker ]; then
            [ $MUSTER_INDEX != 3 ] || until [ -e release ]; do sleep 0.5; done
            echo >up.$MUSTER_INDEX
        fi
        exec {shutil.which("mkfifo")} "$@"
        """
    muster.write("mkfifo", slow).chmod(0o755)
    muster.env["PATH"] = f"{muster.directory}:{muster.env['PATH']}"
