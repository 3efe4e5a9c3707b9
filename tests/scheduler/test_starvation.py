import pytest

from tests.scheduler.stories import Story, job, node, queue

STREAM = job("small", count=200, every=20, runs=100, gpu=1)


@pytest.mark.parametrize("user", ["user", "other"])
def test_a_large_job_gets_a_reservation_though_no_run_time_is_known(user):
    stream = [job(f"{i}x", at=20 * i, runs=100, gpu=1) for i in range(60)]
    story = Story(
        node(count=2, gpu=4), *stream, job("large", user=user, at=200, replicas=2, gpu=4, runs=9)
    )
    assert 500 <= story.start("large") <= 600


def test_max_wait_brings_the_reservation_forward():
    stream = [job(f"{i}x", at=20 * i, runs=100, gpu=1) for i in range(60)]
    large = job("large", at=200, replicas=2, gpu=4, runs=9, max_wait=30)
    assert Story(node(count=2, gpu=4), *stream, large).start("large") <= 330


def test_a_large_job_is_not_starved_of_its_queues_quota():
    story = Story(
        node(gpu=64),
        STREAM | {"queue": "q"},
        job("large", queue="q", at=200, gpu=6, runs=9),
        job("elsewhere", at=250, gpu=56, runs=9),
        queues=[queue("q", max={"gpu": 6})],
    )
    assert story.start("large") <= 400
    assert story.start("elsewhere") == 250


@pytest.mark.parametrize(("fields", "latest"), [({"max_wait": "2h"}, 7200), ({}, 86400)])
def test_a_low_priority_goes_first_in_the_end(fields, latest):
    story = Story(
        node(cpu=1),
        job("high", priority=5, count=200, every=900, runs=1000),
        job("low", at=1, runs=50, **fields),
    )
    assert latest < story.start("low") <= latest + 1001
    assert story.evictions == []


def test_estimated_run_times_let_a_job_without_a_timeout_backfill():
    story = Story(
        node(cpu=2),
        job("quick", count=3, every=20, runs=10),
        job("long", at=1000, runs="1d", timeout="1d"),
        job("large", at=1001, cpu=2, runs=1),
        job("unknown", at=2000, runs=10),
        job("quick7", at=2001, runs=10),
    )
    assert story.start("quick7") == 2001
    assert story.start("unknown") > story.start("large") == 87400


def test_a_checkpointing_job_borrows_reserved_capacity_and_gives_it_back():
    story = Story(
        node(gpu=4),
        job("first", gpu=2, runs=1000, timeout=1000),
        job("large", at=1, gpu=4, runs=9),
        job("saving", at=2, gpu=2, runs="1d", checkpoints=60),
    )
    assert (story.start("saving"), story.start("large")) == (2, 1000)


def test_a_reservation_holds_only_what_its_job_needs():
    story = Story(
        node(cpu=8, gpu=4),
        job("first", gpu=1, runs="1d", timeout="1d"),
        job("large", at=1, gpu=4, runs=9),
        job("gpu", at=2, gpu=1, runs=9),
        job("cpus", at=3, cpu=7),
    )
    assert (story.start("cpus"), story.start("large"), story.start("gpu")) == (3, 86400, 86409)


def test_short_jobs_use_capacity_that_is_reserved_behind_a_service():
    story = Story(
        node(gpu=8),
        job("service", gpu=1, preemptible=False),
        job("large", at=1, gpu=8),
        job("short", at="1d", gpu=1, runs=60, timeout=60),
    )
    assert story.start("short") == 86400


def test_a_reservation_moves_when_its_node_fails():
    story = Story(
        node(count=2, gpu=4),
        job("a", gpu=3, runs=100, timeout=100, select={"node": "n-0"}),
        job("b", gpu=3, runs=200, timeout=200, select={"node": "n-1"}),
        job("large", at=1, gpu=4, runs=1),
        job("small", at=2, count=3, every=58, gpu=1, runs=999, timeout=999, select={"node": "n-0"}),
        job("late", at=60, gpu=1, runs=999, timeout=999),
        events=[{"at": 50, "fail": "n-0"}],
    )
    assert (story.start("large"), story.start("late")) == (200, 201)


def test_max_wait_also_counts_for_a_job_that_already_has_a_reservation():
    story = Story(
        node(cpu=2),
        job("first", runs=60, timeout=60, preemptible=False),
        job("large", at=1, cpu=2, runs=1, max_wait=100),
        job("small", at=2, runs=1),
        job("high", at=50, count=40, every=50, runs=90, timeout=90, priority=5),
    )
    assert story.start("large") == 190
