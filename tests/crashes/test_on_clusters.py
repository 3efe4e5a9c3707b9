"""The server is killed again and again while its jobs are on a real Slurm and a real YARN."""

import random
import time

import pytest

from tests.crashes.workload import TASK, Plan, check_journal, output_of
from tests.support import hadoop as yarn
from tests.support.slurm import Slurm

PLANS = [Plan("retried", tasks=2, failures=1, retries=1), Plan("failing", failures=1, code=3)]
# An attempt whose submission was cut off is given up before it runs, so a task counts its own runs.
COUNT = r"""
    touch journal
    MUSTER_ATTEMPT=$(($(grep -c "^start $MUSTER_JOB_NAME\..*\.$MUSTER_INDEX$" journal) + 1))"""


@pytest.fixture(params=["slurm", pytest.param("yarn", marks=yarn.GROUP)])
def muster(request, install):
    if request.param == "yarn":
        request.getfixturevalue("hadoop")
        (made := install()).client.apply_cluster({"name": "far", "yarn": yarn.SETTINGS})
        yield made
    else:
        with Slurm() as slurm:
            made = install(PATH=slurm.path_with_ssh())
            made.client.apply_cluster({"name": "far", "slurm": {"ssh": "login"}})
            yield made


def test_no_task_is_lost_or_run_twice_and_every_line_arrives_once(muster):
    def submit(plan):
        env = {"SECONDS_TO_RUN": 1, "FAILURES": plan.failures, "CODE": plan.code}
        fields = {"replicas": plan.tasks, "retries": plan.retries, "select": {"cluster": "far"}}
        command = f"cd {muster.directory}{COUNT}{TASK}"
        return muster.submit(command, name=plan.name, env=env, **fields)

    jobs, chance, deaths = [*map(submit, PLANS)], random.Random(0), 0
    while not all(muster.client.status(job).state.finished for job in jobs):
        time.sleep(chance.uniform(0, min(1 + deaths / 2, 8)))  # the moment of its death
        muster.kill_server()
        deaths += 1

    for plan, job in zip(PLANS, map(muster.client.status, jobs), strict=True):
        assert (job.state, job.exit_code) == plan.end
        assert job.retries_used == len(plan.attempts) - 1
        assert output_of(plan, muster.client.stream(job, follow=False)) == plan.output
    check_journal(PLANS, muster.directory, cpus=3)
    assert deaths >= 2
