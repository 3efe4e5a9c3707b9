"""A new timeout, priority or queue, and the tasks of a running job that wait."""

import pytest

from muster.backends.protocol import BackendServices
from muster.backends.router import BackendRouter
from muster.backends.simulated import SimulatedBackend
from muster.control.admission.job_update import JobUpdate, update
from muster.home import Home
from muster.model.auth.permissions import Permissions
from muster.model.errors import Conflict, Refused
from muster.model.queue.spec import QueueConfig
from muster.model.state.job import Submitter
from tests.support.world import World

HOUR = 3600
QUEUES = [
    {"name": "small", "max": {"cpu": 1}, "max_priority": 5},
    {"name": "large", "max_priority": 10},
    {"name": "shut", "state": "draining"},
]


@pytest.fixture
def world(tmp_path):
    world, home = World(), Home(tmp_path)
    backends = BackendRouter(BackendServices(home, None, None), SimulatedBackend(home, []))
    world.engine.set_queues(QueueConfig.parse({"queues": QUEUES}), 0)

    owner = Permissions(Submitter("ann"), world.engine.queues, private=True)

    def change(job, **fields):
        update(world.engine, backends, JobUpdate(job, fields, owner), world.now)
        world.settle()

    world.update = change
    return world


@pytest.mark.parametrize("restarts", [False, True])
@pytest.mark.parametrize(("before", "after"), [(2, 4), (4, 2), (None, 3), (2, None)])
def test_a_run_ends_at_its_new_timeout(world, before, after, restarts):
    world.submit("a", timeout=before and before * HOUR)
    world.run(HOUR)
    world.update("a", timeout=after and after * HOUR)
    if restarts:
        world.restart()
    world.run(10 * HOUR)
    job = world.jobs["a"]
    assert (job.finished_at, job.last_attempt) == (after and after * HOUR, 1)


def test_a_timeout_that_has_passed_is_refused_with_all_else(world):
    job = world.submit("a", queue="large", timeout="4h")
    world.run(2 * HOUR)
    with pytest.raises(Refused, match="has already run for 2h"):
        world.update("a", timeout=HOUR, priority=3)
    assert (job.spec.timeout, job.spec.priority) == (4 * HOUR, 0)


def test_a_shorter_timeout_lets_a_job_backfill(world):
    world.submit("first", replicas=2, timeout="2h")
    big = world.submit("big", replicas=3)
    short = world.submit("short", timeout="5h")
    assert short.state == "queued"
    world.update("short", timeout=HOUR)
    assert short.state == "running"
    world.run(3 * HOUR)
    assert big.started_at == 2 * HOUR


def test_a_higher_priority_goes_first_and_is_safe_from_preemption(world):
    world.submit("holds", queue="large", replicas=3, priority=9)
    early, late = (world.submit(name, queue="large", replicas=3) for name in ("early", "late"))
    world.update("late", priority=1)
    world.engine.cancel("holds", "done", world.now)
    world.settle()
    assert (early.state, late.state) == ("queued", "running")

    world.update("late", priority=8)
    world.submit("urgent", queue="large", replicas=3, priority=7)
    world.run(HOUR)
    assert late.preemptions == 0
    world.update("late", priority=6)
    world.run(HOUR)
    assert (late.preemptions, world.jobs["urgent"].state) == (1, "running")


def test_a_job_moves_only_while_it_waits_and_only_where_it_could_be_submitted(world):
    world.submit("a", queue="small")
    waiting = world.submit("b", queue="small")
    world.submit("wide", queue="large", replicas=3, priority=0)
    for job, fields, error, words in [
        ("a", {"queue": "large"}, Conflict, "muster suspend a"),
        ("b", {"queue": "shut"}, Refused, "takes no new jobs"),
        ("b", {"priority": 6}, Refused, "at most 5"),
        ("wide", {"queue": "small"}, Refused, "may hold at most"),
    ]:
        with pytest.raises(error, match=words):
            world.update(job, **fields)
    world.engine.cancel("wide", "done", world.now)
    world.update("b", queue="large", priority=6)
    assert (waiting.state, waiting.queue) == ("running", "large")
    used = {queue.name: queue.running for queue in world.engine.scheduler.queues(world.now)}
    assert (used["small"], used["large"]) == (1, 1)


def test_an_array_changes_with_its_members_and_those_to_come(world):
    world.submit("a", queue="small", array={"count": 4, "parallel": 2}, timeout="1h")
    world.update("a", queue="large", timeout=2 * HOUR)
    members = {}
    while world.engine.jobs:
        members |= world.engine.jobs
        world.run(HOUR)
    ran = [(job.queue, job.finished_at - job.started_at) for job in members.values()]
    assert ran == [("small", 2 * HOUR), *[("large", 2 * HOUR)] * 3]


def test_tasks_that_wait_are_explained_until_they_start(world):
    world.submit("other")
    world.submit("a", replicas={"min": 1, "max": 3})
    why = world.engine.explain("a", world.now)
    assert why.reason.startswith("1 more task waits: needs 1 CPU")
    assert "other" in why.remedy
    world.end("other", "worker-0")
    assert (len(world.live("a")), world.engine.explain("a", world.now)) == (3, None)
