"""A cluster with more demand than capacity keeps moving."""

import os

import pytest

from muster.simulation import run_scenario
from tests.scheduler import mixed
from tests.scheduler.judge import Judge
from tests.scheduler.stories import Story, job, node, queue

SEEDS = int(os.environ.get("MUSTER_TEST_SEEDS", "300"))
BATCH = 100
HOUR = 3600


@pytest.mark.parametrize("first", range(0, SEEDS, BATCH))
def test_with_every_feature_mixed_the_runs_are_safe_and_every_job_that_can_finish_does(first):
    for seed in range(first, first + BATCH):
        scenario = mixed.scenario(seed)
        try:
            Judge(scenario, run_scenario(scenario)).check()
        except AssertionError as error:
            error.add_note(f"with seed {seed}")
            raise


@pytest.mark.parametrize("seed", [6112, 11780, 11992, 13159, 13612, 14060])
def test_elastic_jobs_do_not_take_each_others_replicas_in_a_circle(seed):
    Judge(scenario := mixed.scenario(seed), run_scenario(scenario)).check()


@pytest.mark.parametrize("blocker", [{"preemptible": False}, {}])
def test_a_reservation_with_no_start_in_sight_holds_nothing_back(blocker):
    story = Story(
        node(count=4, gpu=8),
        job("api", user="web", gpu=1, **blocker),
        job("big", user="ann", at=60, runs=HOUR, replicas=4, gpu=8),
        job("small", user="bob", at=600, count=48, every=HOUR, runs=600, gpu=1),
        until="2d",
    )
    waits = [story.result.job(f"small-{number}").wait for number in range(48)]
    assert waits[0] <= HOUR
    assert not any(waits[1:])
    assert "no end of api is in sight" in story.reason("big")


def test_a_large_job_outlasts_a_stream_of_jobs_whose_length_is_not_known():
    story = Story(
        node(count=2, gpu=8),
        job("small", user="bob", count=200, every=HOUR, runs=10 * HOUR, gpu=1),
        job("big", user="ann", at=5 * HOUR, runs=HOUR, replicas=2, gpu=8),
    )
    assert story.start("big") <= 30 * HOUR


def test_fair_share_and_defragmentation_do_not_undo_each_other():
    racks = [node(f"r{n}", count=3, cpu=32, gpu=8, labels={"rack": f"r{n}"}) for n in (0, 1)]
    story = Story(
        racks,
        job("wide", queue="c", runs=600, at=600, replicas=3, gpu=8, checkpoints=30),
        job("filler", queue="c", user="v", runs=1800, count=6, gpu=2, priority=1),
        job("other", queue="a", runs=1800, count=2, gpu=4, placement="spread"),
        job("grows", queue="b", at=700, runs=1400, gpu=2, checkpoints=30, within="rack",
            replicas={"min": 1, "max": 8}),
        queues=[queue(name) for name in "abc"],
    )  # fmt: skip
    assert all(each.state == "succeeded" for each in story.result.jobs)
    assert sum(each.preemptions for each in story.result.jobs) <= 3


def test_a_job_that_is_always_evicted_before_its_checkpoint_is_let_reach_it():
    story = Story(
        node(gpu=8),
        job("long", user="ann", runs="3d", gpu=4, preemptible=False),
        job("train", user="ann", runs=3 * HOUR, checkpoints=HOUR, gpu=4),
        job("test", user="bob", at="50m", count=30, every="50m", runs=60, gpu=1),
    )
    train = story.result.job("train")
    assert train.finished <= 5 * HOUR
    assert train.redone <= 1.3 * HOUR


def test_a_job_that_starts_from_its_reservation_keeps_other_jobs_rules():
    story = Story(
        node(gpu=4),
        job("first", user="x", runs=1000, timeout=1000, gpu=3),
        job("db", user="ann", at=10, runs=2000, gpu=2),
        job("other", user="y", at=15, runs=100, timeout=5000, gpu=1),
        job("noisy", user="ann", at=20, runs=5000, gpu=1, anti_affinity={"job": "db"}),
    )
    assert story.start("db") == 1000
    assert story.start("noisy") == 3000
