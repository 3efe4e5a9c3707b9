"""What a task takes over from its submitter, and what belongs to it."""

import os
import stat
import subprocess
import sys

import psutil

from tests.support.installation import COMMAND, HOLD
from tests.support.waiting import is_gone, written

SHOW = "sh", "-c", "echo $(ulimit -Sn) $(nice) $(taskset -cp $$ | cut -d: -f2)"


def test_a_task_has_its_submitters_limits_whichever_shell_started_the_server(install):
    muster = install(MUSTER_LOCAL_RESOURCES="cpu=7")
    confined = f"prlimit --nofile=777:999 nice -n 5 taskset -c {min(os.sched_getaffinity(0))}"
    for wrapper in (confined.split(), [], confined.split()):
        expected = subprocess.check_output([*wrapper, *SHOW], text=True)
        env = {} if wrapper else {"MUSTER_LOCAL_RESOURCES": ""}
        done = muster.run("run", "--cpu", "7", "--", *SHOW, command=[*wrapper, *COMMAND], env=env)
        assert done.stdout == expected


def test_a_job_that_a_task_submits_has_no_rank_and_is_no_member(muster):
    child = [*COMMAND, "run", "--", "sh", "-c", "env >child.env"]
    fields = {"framework": "pytorch", "array": {"grid": {"LR": [3]}}}
    muster.finish(child, env={"MUSTER_HOME": str(muster.home.path)}, **fields)
    names = {line.partition("=")[0] for line in written(muster.directory / "child.env").split()}
    assert "LR" in names
    assert not names & {"RANK", "WORLD_SIZE", "MASTER_PORT", "LOCAL_RANK", "MUSTER_ARRAY_INDEX"}


def test_a_rerun_gets_the_variables_that_its_shell_lacks_and_names_those_that_differ(muster):
    command = "sh", "-c", 'echo "$LR $SEED"; [ -e fixed ]'
    muster.run("run", "--name", "trial", "--", *command, env={"LR": "0.5", "SEED": "1"}, code=1)
    kept = muster.home.jobs / muster.client.status("trial").id / "shell"
    (muster.directory / "fixed").touch()
    again = muster.run("rerun", "trial", env={"SEED": "2"})

    assert (again.stdout, stat.S_IMODE(kept.stat().st_mode)) == ("0.5 2\n", 0o600)
    assert "since this shell lacks them: LR\n" in again.stderr
    assert "have this shell's values: SEED\n" in again.stderr
    assert not (muster.home.jobs / muster.client.status("trial").id / "shell").exists()


def test_what_exec_starts_ends_with_the_task(muster):
    job = muster.until_state(muster.submit(HOLD), "running")
    ways = "nohup", "setsid", "env -i"
    script = "".join(f"{way} sleep 600 >/dev/null 2>&1 & echo $!\n" for way in ways)
    pids = muster.run("exec", job.id, "--", "sh", "-c", script).stdout.split()
    assert all(psutil.pid_exists(int(pid)) for pid in pids)
    muster.release()
    assert muster.wait(job).reason == "all tasks succeeded"
    assert [is_gone(int(pid)) for pid in pids] == [True] * 3


def test_what_exec_starts_counts_towards_the_memory_limit(muster):
    job = muster.until_state(muster.submit(HOLD, resources={"memory": "50Mi"}), "running")
    hog = "import time; held = b'x' * 200_000_000; time.sleep(600)"
    muster.run("exec", job.id, "--", sys.executable, "-c", hog, code=None)
    assert "over its stated 50Mi" in muster.wait(job).reason


def test_the_reason_tells_of_background_processes_that_were_killed(muster):
    job = muster.finish("sleep 600 & sleep 600 &")
    assert job.reason.endswith("worker-0 left 2 background processes to be killed: sleep")
