"""Drains, and nodes that keep failing jobs."""

import pytest

from muster import NotFound
from muster.engine.maintenance import PROBATION
from muster.model.node import Node
from muster.model.resources import Resources
from muster.model.state.job import Outcome
from tests.support.world import World

HOUR = 3600


def states(world):
    return [node.state for node in world.engine.node_statuses()]


def drain(world, deadline, leeway=0):
    world.engine.maintenance.drain("n1", "being drained", deadline, leeway, world.now)
    world.settle()


def downtime(world):
    answer = world.engine.maintenance.downtime("n1", world.now)
    return answer.may_go_down, answer.free_by and answer.free_by.timestamp()


def test_c12_one_broken_node_does_not_eat_the_queue():
    world = World(3, lambda _, attempt: (1, 1) if attempt.node == "n1" else (20, 0), gpu=1)
    jobs = [world.submit(f"j{n}", resources={"gpu": 1}, retries=1) for n in range(30)]
    world.run(1000)

    assert {job.state for job in jobs} == {"succeeded"}
    assert [attempt.number for attempt in world.attempts if attempt.node == "n1"] == [1] * 5
    assert states(world) == ["set_aside", "ready", "ready"]
    assert "5 different jobs failed on it" in world.engine.node_statuses()[0].reason
    world.engine.maintenance.resume("n1", world.now)
    assert states(world) == ["ready"] * 3


def test_a_quarantined_node_stays_so_over_a_restart_and_then_gets_another_chance():
    world = World(2, lambda *_: (1, 1))
    for number in range(5):
        world.submit(f"j{number}", user=f"user{number}", select={"node": "n1"})
    world.run(10)
    world.restart()
    assert states(world) == ["set_aside", "ready"]
    world.run(PROBATION)
    assert states(world) == ["ready", "ready"]


@pytest.mark.parametrize("nodes", [1, 3])
def test_a_faulty_sweep_quarantines_no_node(nodes):
    world = World(nodes, lambda *_: (1, 1))
    for number in range(60):
        world.submit(f"j{number}")
    world.run(100)
    assert set(states(world)) == {"ready"}


def add_cluster(world, size):
    for number in range(size):
        node = Node(f"far{number}", Resources.parse({"cpu": 1}), cluster="far")
        world.engine.set_node(node, world.now)


@pytest.mark.parametrize("users", [1, 5])
def test_a_laptop_is_not_quarantined_for_having_a_cluster_beside_it(users):
    world = World(1, lambda _, attempt: (1, int(attempt.node == "n1")))
    add_cluster(world, 3)
    world.submit("good", user="user0", select={"cluster": "far"})
    for number in range(5):
        world.submit(f"j{number}", user=f"user{number % users}", select={"node": "n1"})
    world.run(100)
    assert set(states(world)) == {"ready"}


def test_success_in_another_cluster_is_no_evidence_against_a_node():
    world = World(2, lambda _, attempt: (1, int(attempt.node == "n1")))
    add_cluster(world, 1)
    world.submit("good", select={"cluster": "far"})
    for number in range(5):
        world.submit(f"j{number}", select={"node": "n1"})
    world.run(100)
    assert set(states(world)) == {"ready"}


def test_deleted_tasks_quarantine_no_node():
    world = World(2, cpu=5)
    for number in range(5):
        world.submit(f"j{number}", user=f"user{number}", select={"node": "n1"})
        world.end(f"j{number}", "worker-0", None, Outcome.LOST)
    assert states(world) == ["ready", "ready"]


def test_a_draining_node_takes_only_what_will_end_in_time():
    world = World(1, lambda *_: (600, 0))
    drain(world, HOUR)
    unbounded, long = world.submit("unbounded"), world.submit("long", timeout="2h")
    short = world.submit("short", timeout="20m")
    assert downtime(world) == (False, 1210)
    world.run(2 * HOUR)
    assert [job.state for job in (unbounded, long, short)] == ["queued", "queued", "succeeded"]
    assert world.engine.maintenance.downtime("n1", world.now).stays_empty
    world.engine.maintenance.resume("n1", world.now)
    world.settle()
    world.run(1300)
    assert {unbounded.state, long.state} == {"succeeded"}


def test_what_is_left_is_gone_by_the_deadline_and_runs_again_elsewhere():
    world = World(2)
    world.submit("j", prefer={"node": "n1"}, grace="1m", preemptible=False)
    drain(world, HOUR)
    assert downtime(world) == (False, HOUR)
    world.restart()
    world.run(HOUR - 61)
    assert world.live("j")["worker-0"].node == "n1"
    world.run(1)
    assert (world.live("j")["worker-0"].node, world.jobs["j"].retries_used) == ("n2", 0)
    assert downtime(world)[0]


def test_a_job_gets_more_time_up_to_the_operators_bound():
    world = World(1, cpu=2)
    asks, other = world.submit("asks", grace=0), world.submit("other", grace=0)
    drain(world, HOUR, leeway=HOUR)
    assert world.engine.maintenance.extend(asks, 1.5 * HOUR, world.now).granted
    refused = world.engine.maintenance.extend(asks, 5 * HOUR, world.now)
    assert (refused.granted, refused.until.timestamp()) == (False, 2 * HOUR)
    world.run(2 * HOUR - 1)
    assert (asks.state, other.state, downtime(world)) == ("running", "queued", (False, 2 * HOUR))
    world.run(1)
    assert asks.state == "queued"


def test_a_drain_with_no_deadline_preempts_nothing():
    world = World(1, cpu=2)
    running = world.submit("running")
    drain(world, None)
    short = world.submit("short", timeout="1s")
    world.run(100 * HOUR)
    assert (running.state, short.state, downtime(world)) == ("running", "queued", (False, None))


def test_an_unknown_node_gets_a_suggestion():
    with pytest.raises(NotFound, match="did you mean 'n1'"):
        World(1).engine.maintenance.find("n11")
