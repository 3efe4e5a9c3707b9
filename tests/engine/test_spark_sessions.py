"""What a Spark session's demand makes of its workers, alone and beside another user's."""

import math

from muster.frameworks import spark_demand
from tests.support.world import World

ROLES = {"driver": {"command": "serve"}, "worker": {"replicas": {"min": 0, "max": 64}}}


def demand(world, name, executors, *busy):
    for attempt in world.live(name).values():
        attempt.host, attempt.ports = attempt.task, {spark_demand.WORKER_PORT: 1}
    job = world.jobs[name]
    unwanted = spark_demand.unwanted(job, executors, [(task, 1) for task in busy])
    world.engine.withhold(job, unwanted, world.now)
    world.run(600)


def workers(world, name):
    return sorted(world.live(name).keys() - {"driver-0"})


def test_it_has_none_while_idle_all_when_busy_and_half_beside_a_second_user():
    world = World(nodes=1, cpu=10)
    world.submit("first", roles=ROLES)

    demand(world, "first", 0)
    assert workers(world, "first") == []
    demand(world, "first", math.inf)
    assert len(workers(world, "first")) == 9
    world.submit("second", "bob", roles=ROLES)
    demand(world, "second", 100)
    assert [len(workers(world, name)) for name in ("first", "second")] == [4, 4]
    demand(world, "second", 0)
    assert [len(workers(world, name)) for name in ("first", "second")] == [8, 0]


def test_a_worker_that_has_an_executor_stays_and_counts():
    world = World(nodes=1, cpu=10)
    world.submit("session", roles=ROLES)
    world.run(600)

    demand(world, "session", 2, "worker-7")
    assert workers(world, "session") == ["worker-0", "worker-7"]
    demand(world, "session", 0, "worker-7")
    assert workers(world, "session") == ["worker-7"]


def test_an_application_that_does_not_say_may_have_all_and_a_broken_answer_changes_nothing():
    state = '{"workers":[{"host":"h","port":1,"coresused":2,"state":"ALIVE"}]}\n'
    said = 'numberMaxNeededExecutors":{"value":3\n'

    assert spark_demand.read(state + said * 2) == spark_demand.Demand(6, frozenset({("h", 1)}))
    assert spark_demand.read(f"{state}{said}unknown\n").executors == math.inf
    assert [spark_demand.read(text) for text in ("", "<html>", "[]", '{"workers":[1]}')] == [
        None
    ] * 4
