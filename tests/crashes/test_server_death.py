"""The server's death harms no job, loses none, repeats none and splits no gang."""

import os
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import islice
from pathlib import Path

import pytest

import muster as sdk
from tests.crashes import mortal_server
from tests.crashes.workload import Plan, carry_out, check_journal, output_of, random_plans
from tests.support.installation import HOLD
from tests.support.ports import reserve_port
from tests.support.waiting import is_gone, until, written

SEEDS = range(int(os.environ.get("MUSTER_TEST_SEEDS", "2")))
EVERY_KIND_OF_END = [
    Plan("plain"),
    Plan("retried", tasks=2, failures=1, retries=1),
    Plan("failing", failures=1, code=3),
    Plan("cancelled", tasks=3, cancelled=True),
]


def answers(client):
    with suppress(sdk.Unavailable):
        return client.server()


def survive(muster, deaths, rounds):
    """Carry out rounds of plans while the server keeps dying, check them, and return the causes."""
    script = (sys.executable, "-P", mortal_server.__file__)
    log = muster.directory / "deaths"
    with log.open("w") as causes, Path(f"{log}.errors").open("w") as errors:
        muster.spawn(str(deaths), str(reserve_port()), command=script, stdout=causes, stderr=errors)
    url = until(lambda: (card := muster.home.running_server()) and card.url, "the first server")

    with sdk.Client(url, muster.home.token()) as client, ThreadPoolExecutor(6) as pool:
        until(lambda: answers(client), "a first answer")
        plans, results = [], []
        for some in rounds:
            plans += some
            results += pool.map(lambda plan: carry_out(plan, client, muster), some)
        assert sorted(job.name for job in client.jobs()) == sorted(plan.name for plan in plans)
        for plan, (job, streamed) in zip(plans, results, strict=True):
            assert (job.state, job.exit_code) == plan.end, job
            assert streamed == plan.output
            assert output_of(plan, client.stream(job, follow=False)) == plan.output
        assert client.nodes()[0].tasks == 0
    check_journal(plans, muster.directory, cpus=4)
    assert "Traceback" not in Path(f"{log}.errors").read_text()
    return log.read_text().splitlines()


@pytest.mark.parametrize("point", mortal_server.POINTS)
def test_death_at_each_point_between_commit_and_action(install, point):
    assert set(survive(install("cpu=4"), point, [EVERY_KIND_OF_END])) == {point}


@pytest.mark.parametrize("seed", SEEDS)
def test_death_at_random_moments(install, seed):
    """A fast machine gets through more jobs in each life."""
    muster, plans = install("cpu=4"), random_plans(seed, 1000)

    def until_five_deaths():
        while some := list(islice(plans, 20)):
            yield some
            if len((muster.directory / "deaths").read_text().splitlines()) >= 5:
                return

    assert len(survive(muster, seed, until_five_deaths())) >= 5


def test_c09_killing_the_server_loses_nothing_and_repeats_nothing(install):
    muster = install("cpu=4")
    jobs = [
        muster.submit(f"echo $$ >> ran.{n}; {HOLD}; echo said {n}; exit {3 if n == 1 else 0}")
        for n in range(6)
    ]
    pids = [int(written(muster.directory / f"ran.{n}")) for n in range(4)]
    muster.kill_server()
    assert [job.state for job in muster.client.jobs()].count("running") == 4
    assert len(list(muster.directory.glob("ran.*"))) == 4

    muster.kill_server()
    muster.release()
    until(lambda: all(map(is_gone, pids)), "four tasks to end unwatched")
    for job in jobs:
        muster.wait(job)
    muster.kill_server()

    ends = [muster.client.status(job) for job in jobs]
    assert [job.exit_code for job in ends] == [0, 3, 0, 0, 0, 0]
    assert [muster.client.logs(job) for job in jobs] == [f"said {n}\n" for n in range(6)]
    assert [len(written(muster.directory / f"ran.{n}").split()) for n in range(6)] == [1] * 6


def test_an_attached_run_outlasts_the_server(install):
    muster = install()
    run = muster.spawn("run", "--", "sh", "-c", f"echo before; {HOLD}; echo after; exit 7")
    assert run.stdout.readline() == "before\n"
    muster.kill_server()
    muster.release()
    assert (run.stdout.read(), run.wait()) == ("after\n", 7)


def test_tasks_killed_with_the_server_run_again_at_no_cost(install):
    """As after a power cut: every process is gone, and no exit was recorded."""
    muster = install()
    job = muster.submit(f"echo $MUSTER_ATTEMPT >> started; {HOLD}")
    written(muster.directory / "started")
    muster.kill_everything()
    muster.release()

    job = muster.wait(job)
    assert (job.state, job.retries_used) == ("succeeded", 0)
    assert [attempt.state for attempt in job.earlier_attempts] == ["lost"]
