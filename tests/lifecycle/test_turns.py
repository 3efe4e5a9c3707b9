"""Tasks that are no part of the gang, but must all run."""

import random

import pytest

from muster.model.errors import InvalidInput
from muster.model.state.job import Outcome
from tests.support.jobs import resolved
from tests.support.world import World

SHARDS = {"min": 1, "max": 6, "run_all": True}


def test_every_shard_runs_once_in_the_capacity_that_there_is():
    world = World(nodes=2, program=lambda job, attempt: (10 + attempt.index, 0))
    job = world.submit("shards", replicas=SHARDS)

    assert [*world.live("shards")] == ["worker-0", "worker-1"]
    assert "4 more tasks wait" in world.engine.explain("shards", 0).reason
    world.run(100)

    assert (job.state, [a.index for a in world.attempts]) == ("succeeded", [*range(6)])


@pytest.mark.parametrize("seed", range(40))
def test_a_job_succeeds_only_once_each_task_has_whatever_else_happens(seed):
    chance = random.Random(seed)
    world = World(nodes=chance.randint(1, 4), program=lambda *_: (chance.randint(1, 20), 0))
    roles = {
        "first": {"replicas": SHARDS},
        "then": {"replicas": 3, "starts_after": {"first": "succeeded"}},
    }
    world.submit("job", roles=roles, on=[{"event": "lost", "do": "restart_task"}])
    for step in range(6):
        world.run(chance.randint(1, 15))
        live = [*world.live("job")]
        if (event := chance.choice(["urgent", "lost", "other"])) == "lost" and live:
            world.end("job", chance.choice(live), 1, Outcome.LOST)
        else:
            world.submit(f"other{step}", priority=int(event == "urgent"))
    world.run(5000)

    job = world.jobs["job"]
    assert (job.state, [a.outcome for a in job.attempts.values()]) == (
        "succeeded",
        ["succeeded"] * 9,
    )
    done = max(a.ended_at for a in job.attempts.values() if a.role == "first")
    assert all(a.placed_at >= done for a in job.attempts.values() if a.role == "then")


def test_a_role_that_waits_is_explained_survives_a_restart_and_fails_the_job_if_it_never_starts():
    world, roles = World(), {"a": {}, "b": {"starts_after": {"a": "succeeded"}}}
    for name in ("good", "bad"):
        world.submit(name, roles=roles, dialect="volcano", on=[{"event": "failed", "do": "ignore"}])
    world.restart()

    assert world.engine.explain("good", 0).reason == "role b starts once a has succeeded"
    world.end("good", "a-0")
    world.end("bad", "a-0", 1)

    assert [*world.live("good")] == ["b-0"]
    assert (world.jobs["bad"].state, world.jobs["bad"].reason) == (
        "failed",
        "role b never started, since a failed",
    )


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"roles": {"a": {}, "b": {"starts_after": "c"}, "c": {"starts_after": "b"}}}, "cycle"),
        ({"roles": {"server": {}, "b": {"starts_after": "sever"}}}, "did you mean 'server'"),
        ({"framework": "pytorch", "replicas": SHARDS}, "must all start together"),
    ],
)
def test_an_order_that_cannot_be_kept_is_refused(fields, message):
    with pytest.raises(InvalidInput, match=message):
        resolved(fields, commands_optional=True)


def test_a_task_that_would_never_fit_is_refused_at_once():
    with pytest.raises(InvalidInput, match="the largest node has 1 CPU"):
        World().submit("a", roles={"a": {}, "b": {"starts_after": "a", "resources": {"cpu": 2}}})
