import copy
import pickle

import pytest

from muster.model.state.job import Outcome
from tests.scheduler.bench import Bench
from tests.scheduler.stories import node, queue


@pytest.fixture
def bench():
    """Two racks of two nodes, with 5, 5, 5 and 4 GPUs free."""
    racks = [node(rack, count=2, cpu=16, gpu=8, labels={"rack": rack}) for rack in "ab"]
    bench = Bench(*racks, queues=[queue("capped", max={"gpu": 4})])
    for name, gpus in (("a-0", 3), ("a-1", 3), ("b-0", 3), ("b-1", 4)):
        where = {"queue": "capped"} if gpus == 4 else {}
        bench.submit(f"on-{name}", gpu=gpus, select={"node": name}, ports={"web": 80}, **where)
    return bench


@pytest.mark.parametrize(
    ("fields", "cause", "reason", "remedy"),
    [
        (
            {"gpu": 8},
            "room",
            "needs 8 GPUs on one node; 19 are free, but at most 5 on any one",
            "ask for at most 5 GPUs, or wait for on-",
        ),
        (
            {"gpu": 5, "replicas": 4},
            "room",
            "needs 4 tasks with 5 GPUs each; 19 are free, which is enough for 3",
            "ask for 3 replicas",
        ),
        (
            {"gpu": 4, "replicas": 3, "within": "rack"},
            "topology",
            "needs 3 tasks in one rack; the best has capacity for 2",
            "use `prefer_within` instead",
        ),
        (
            {"gpu": 1, "queue": "capped"},
            "quota",
            "queue capped uses 4 of 4 GPUs, and the job needs 1",
            "raise `max` of queue capped to 5 GPUs",
        ),
        (
            {"ports": {"web": 80}},
            "ports",
            "needs port 80, which is taken on the nodes that have capacity",
            "let Muster choose the port",
        ),
        (
            {"affinity": {"job": "db"}},
            "affinity",
            "no node with capacity suits it: a task must share a node with a task of job db",
            "drop that rule",
        ),
    ],
)
def test_the_binding_cause_comes_with_numbers_and_a_remedy(bench, fields, cause, reason, remedy):
    bench.submit("waits", **fields)
    why = bench.why("waits")
    assert (why.cause, why.reason) == (cause, reason)
    assert why.remedy.startswith(remedy)


def test_it_says_who_is_ahead(bench):
    for name, user in (("first", "ann"), ("second", "ann"), ("poorer", "bob"), ("last", "ann")):
        bench.submit(name, user, gpu=8)
    assert bench.why("last").ahead == ("poorer", "first", "second")
    assert bench.why("poorer").ahead == ()


def test_it_names_the_job_that_capacity_is_reserved_for():
    bench = Bench(node(cpu=2))
    bench.submit("first", timeout=100)
    bench.submit("large", cpu=2)
    bench.submit("small")
    assert (
        bench.why("small").reason
        == "the capacity that it needs is reserved for large, which it could delay"
    )
    assert bench.why("large").reason.endswith("capacity is reserved for it as it comes free")
    assert bench.engine.scheduler.nodes()[0].held_for == ("large",)


def test_it_names_the_victims_that_have_yet_to_stop():
    bench = Bench(node(cpu=2))
    bench.submit("low", replicas=2)
    bench.submit("high", priority=1)
    assert bench.why("high").reason.startswith("waits for 2 tasks of low to stop")
    assert "preempted by high" in bench.engine.jobs["low"].reason


def test_it_names_the_queue_whose_quota_is_reserved():
    bench = Bench(node(cpu=4), queues=[queue("web", kept={"cpu": 2})])
    bench.submit("batch", cpu=3)
    assert (
        bench.why("batch").reason == "needs 3 CPUs; of the 4 free, 2 must stay free for queue web"
    )


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda bench: pickle.loads(pickle.dumps(bench))])
def test_a_copy_decides_the_same_whether_or_not_it_is_asked_why(bench, clone):
    waiting = [f"waits{number}" for number in range(6)]
    for number, name in enumerate(waiting):
        bench.submit(name, f"user{number % 2}", gpu=8 - number // 3 * 2, priority=number // 5)
    asked = clone(bench)
    for running in ("on-a-1", "on-b-0", "on-a-0"):
        for name in waiting:
            asked.engine.explain(name, 0)
        for each in (bench, asked):
            each.end(running, Outcome.SUCCEEDED)
        assert asked.engine.scheduler.nodes() == bench.engine.scheduler.nodes()
    assert sum(bench.state(name) == "running" for name in waiting) >= 3
