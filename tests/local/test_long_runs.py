"""Jobs that outlast their time limit, and the tools that should see them as one run."""

import json
import subprocess

import pytest

from muster import Conflict
from tests.support.frameworks import installed
from tests.support.long_runs import check_continuation


def test_ranks_save_on_the_signal_and_the_job_goes_on(muster):
    check_continuation(muster, replicas=2)


def test_an_exit_after_the_signal_is_no_success(muster):
    saves = "trap 'exit 0' USR2; sleep 600 & wait"
    job = muster.submit(saves, timeout="1h", signal="USR2@3599s")

    job = muster.wait(job)

    assert (job.state, job.exit_code) == ("failed", 124)
    assert "ended on the signal before its timeout" in job.reason


def test_a_signal_that_nothing_handles_kills_nothing(muster):
    job = muster.submit("sleep 3", timeout="1h", signal="USR1@3599s")
    with pytest.raises(Conflict, match="suspend the job"):
        muster.client.update_job(muster.until_state(job, "running"), timeout="2h")

    assert muster.wait(job).reason == "all tasks succeeded"
    assert "no process handles SIGUSR1" in muster.client.logs(job)
    assert muster.finish("true", timeout="1h", signal="USR1@1m").reason == "all tasks succeeded"


def test_continuations_are_counted_apart_from_retries(muster):
    job = muster.finish(
        "[ $MUSTER_ATTEMPT != 2 ] && sleep 600", timeout=1, continuations=2, retries=1
    )

    assert (len(job.earlier_attempts), job.retries_used, job.exit_code) == (3, 1, 124)
    assert job.reason.endswith("after 2 continuations")


def test_only_the_first_rank_of_a_job_that_restarts_gets_a_run_of_wandb(muster):
    def printed(**fields):
        command = 'echo "$MUSTER_RANK $WANDB_RUN_ID"; sleep 1; [ $MUSTER_ATTEMPT = 2 ]'
        return sorted(muster.client.logs(muster.finish(command, **fields)).splitlines())

    first, second, *others = printed(retries=1, replicas=2)
    assert (first, others) == (second, ["1 ", "1 "])
    assert first.startswith("0 muster-")
    assert printed() == ["0 "]
    shell = {"WANDB_RUN_ID": "mine"}
    assert muster.run("run", "--retries=1", "--", "printenv", *shell, env=shell).stdout == "mine\n"


@pytest.mark.heavy
def test_a_retried_job_is_one_run_in_mlflow_and_in_wandb(muster):
    train = """
        import os, sys, mlflow, wandb
        attempt = int(os.environ["MUSTER_ATTEMPT"])
        mlflow.set_experiment("study")
        with mlflow.start_run():
            mlflow.log_metric("loss", attempt, step=attempt)
            with mlflow.start_run(nested=True):
                pass
        print("W&B", wandb.init(mode="offline").id)
        sys.exit(attempt < 3)
    """
    muster.write("train.py", train)
    env = {"PATH": f"{installed()}:/usr/bin", "MLFLOW_TRACKING_URI": "sqlite:///runs.db"}

    job = muster.finish("python train.py", retries=2, env=env)

    names = [line for line in muster.client.logs(job).splitlines() if line.startswith("W&B")]
    assert (len(names), len(set(names))) == (3, 1)
    ask = """import mlflow; c = mlflow.MlflowClient()
print([[m.value for m in c.get_metric_history(r.info.run_id, "loss")]
    for r in c.search_runs(["1"]) if "mlflow.parentRunId" not in r.data.tags])"""
    found = subprocess.check_output(["python", "-c", ask], env=env, cwd=muster.directory)
    assert json.loads(found) == [[1, 2, 3]]
