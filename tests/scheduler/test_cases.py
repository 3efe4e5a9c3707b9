"""Faults that users of other batch systems have reported, each with its right outcome."""

import random

import pytest

from muster.model.errors import Refused
from muster.model.state.job import JobState, Outcome
from tests.scheduler import audit
from tests.scheduler.bench import Bench
from tests.scheduler.stories import Story, job, node, queue


def test_c01_two_gangs_never_split_the_cluster():
    gang = {"replicas": 3, "gpu": 8, "runs": 100}
    story = Story(node(count=4, gpu=8), job("a", **gang), job("b", **gang))
    assert (story.starts("a"), story.starts("b")) == ([0] * 3, [100] * 3)


@pytest.mark.parametrize("users", ["aaa", "bcd"])
def test_c02_a_big_gang_is_not_starved_and_short_jobs_fill_the_wait(users):
    story = Story(
        node(count=2, gpu=4),
        *(job(f"first{t}", user="a", gpu=1, runs=t, timeout=t) for t in range(10, 81, 10)),
        job("gang", user=users[0], at=1, replicas=2, gpu=4, runs=50),
        job("long", user=users[1], at=2, count=40, every=5, gpu=1, runs=100, timeout=100),
        job("short", user=users[2], at=12, gpu=1, runs=30, timeout=30),
    )
    assert (story.start("short"), story.start("gang")) == (12, 80)
    assert story.starts("long")[0] > 80


def test_c03_nothing_is_preempted_unless_the_gang_then_fits():
    story = Story(
        node(count=2, gpu=4),
        job("fixed", gpu=4, preemptible=False),
        job("low", at=1, count=4, gpu=1),
        job("high", at=9, priority=9, replicas=2, gpu=4),
    )
    assert (story.evictions, story.start("high")) == ([], None)


def test_c03_an_elastic_job_gives_up_only_what_is_needed():
    story = Story(
        node(cpu=12), job("low", replicas={"min": 2, "max": 12}), job("high", at=9, priority=9)
    )
    assert (story.evictions, story.start("high"), story.live("low", 20)) == ([("low", 9)], 9, 11)


def test_c04_preemption_settles():
    elastic = {"replicas": {"min": 1, "max": 5}, "cpu": 3}
    story = Story(
        node(cpu=10),
        job("a", queue="a", **elastic),
        job("b", queue="b", at=10, **elastic),
        queues=[queue("a"), queue("b")],
        exit_delay=5,
        until=3600,
    )
    assert (story.evictions, story.starts("a"), story.starts("b")) == ([("a", 15)], [0] * 3, [15])


def test_c05_a_guarantee_holds_after_the_victims_protected_time():
    story = Story(
        node(count=2, gpu=8),
        job("x", queue="org1.x", count=4, gpu=4),
        job("y", queue="org2.y", at=10, gpu=8),
        queues=[
            queue("org1", queues=[queue("x", min_runtime=60)]),
            queue("org2", queues=[queue("y", guaranteed={"gpu": 8})]),
        ],
    )
    assert [at for _, at in story.evictions] == [60, 60]
    assert story.start("y") == 60
    for victim, _ in story.evictions:
        assert story.nodes(victim) == story.nodes("y")
        assert story.result.job(victim).state is JobState.QUEUED


@pytest.mark.parametrize("epoch", [0.0, 1.8e9])
@pytest.mark.parametrize("restart", [False, True])
def test_c06_fair_share_remembers(restart, epoch):
    bench = Bench(node(gpu=4), now=epoch, queues=[queue("q", half_life="1h")])
    for number in range(300):
        bench.submit(f"u1-{number}", "u1", queue="q", gpu=4)
    starts = []
    for second in range(60, 1801, 60):
        if second == 600:
            bench.now = epoch + 590
            for number in range(10):
                bench.submit(f"u2-{number}", "u2", queue="q", gpu=4)
            bench.now = epoch + 595
            if restart:
                bench.restart()
        bench.now = epoch + second
        bench.end(next(audit.live_attempts(bench.engine))[0].id)
        if next(audit.live_attempts(bench.engine))[0].submitter.user == "u2":
            starts.append(second)
    assert starts[:5] == [600, 660, 720, 780, 840]
    assert len(starts) == 10


def test_c07_small_jobs_do_not_strand_gpus():
    story = Story(
        [node("gpu", count=2, cpu=32, gpu=8), node("plain", cpu=32)],
        job("cpus", cpu=30, runs="1h"),
        job("small", at=1, count=8, every=1, cpu=2, gpu=1, runs="1h"),
        job("large", at=9, cpu=16, gpu=8, runs="1h"),
    )
    assert story.nodes("cpus") == ["plain"]
    assert len(set(story.nodes("small"))) == 1
    assert story.start("large") == 9


def test_c07_tasks_without_gpus_leave_most_gpu_nodes_whole():
    story = Story(
        [node(count=4, cpu=96, gpu=8)],
        job("cpus", count=4, every=1, cpu=16, runs="1h"),
        job("large", at=5, count=3, cpu=88, gpu=8, runs="1h"),
    )
    assert len(set(story.nodes("cpus"))) == 1
    assert not set(story.nodes("large")) & set(story.nodes("cpus"))


def test_c08_a_waiting_job_says_why_with_numbers():
    story = Story(
        [node(count=2, gpu=8), node("hopper", gpu=8, labels={"gpu": "h100"})],
        job("held", queue="capped", count=2, gpu=5),
        job("j1", at=1, gpu=4),
        job("j2", at=1, gpu=1, queue="capped"),
        job("j3", at=1, gpu=1, select={"gpu": "h100"}),
        queues=[queue("capped", max={"gpu": 10})],
        events=[{"at": 0, "drain": "hopper"}],
    )
    assert "needs 4 GPUs on one node; 6 are free, but at most 3 on any one" in story.reason("j1")
    assert story.reason("j2") == "queue capped uses 10 of 10 GPUs, and the job needs 1"
    assert story.reason("j3") == "the one node with gpu=h100, hopper, is cordoned"


def test_c08_an_hour_of_waiting_adds_no_events():
    bench = Bench(node(gpu=8))
    bench.submit("held", gpu=5, timeout="2h")
    bench.submit("waits", gpu=4)
    reason = bench.why("waits").reason
    bench.engine.decide(0)
    assert not any(bench.engine.decide(second).events for second in range(60, 3601, 60))
    assert bench.engine.explain("waits", 3600).reason == reason


def test_c15_quota_always_comes_back():
    rng, bench = random.Random(15), Bench(node(cpu=32), queues=[queue("q", max={"cpu": 8})])
    endings = [Outcome.SUCCEEDED, Outcome.FAILED, Outcome.CANNOT_START, Outcome.LOST]
    engine, submitted = bench.engine, 0
    while submitted < 500 or engine.jobs:
        roll, live = rng.random(), list(audit.live_attempts(engine))
        if submitted < 500 and len(engine.jobs) < 12:
            submitted += 1
            replicas = rng.choice(
                [1, 2, {"min": 1, "max": 3}]
            )  # the last is resized as capacity allows
            bench.submit(f"j{submitted}", queue="q", cpu=rng.randint(1, 4), replicas=replicas)
        elif roll < 0.2:
            engine.cancel(rng.choice(list(engine.jobs)), "cancelled", bench.now)
        elif live:
            record, attempt = rng.choice(live)
            outcome = Outcome.STOPPED if attempt.stop_cause else rng.choice(endings)
            bench.end(record.id, outcome, attempt.index)
        bench.settle(bench.now + 1)
        used = bench.queue("q").used.get("cpu", 0)
        assert used == audit.queue_use(engine)["q"]["cpu"] <= 8000
    assert not bench.queue("q").used
    assert bench.submit("whole", queue="q", cpu=8).state is JobState.RUNNING


def test_c22_a_gang_that_retries_at_once_keeps_its_nodes():
    bench = Bench(node(cpu=4))
    bench.submit("gang", replicas=4, retries=1)
    bench.submit("small", "bob")
    bench.settle(10)
    bench.end("gang", Outcome.FAILED, 2)
    bench.end("gang", Outcome.STOPPED)
    assert (bench.state("gang"), bench.state("small")) == ("running", "queued")


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"gpu": 9}, r"resources\.gpu: a task needs 9 GPUs, but the largest node has 8 GPUs"),
        ({"gpu": 8, "replicas": 2}, "needs 16 GPUs, but queue train may hold at most 12 GPUs"),
        ({"queue": "trian"}, "queue: there is no queue 'trian'; did you mean 'train'"),
    ],
)
def test_c28_a_job_that_can_never_run_is_refused(fields, message):
    bench = Bench(node(count=2, gpu=8), queues=[queue("train", max={"gpu": 12})])
    with pytest.raises(Refused, match=message):
        bench.submit("never", **{"queue": "train", **fields})
    assert bench.submit("valid", queue="train", gpu=1).state is JobState.RUNNING
