"""An array of large workflows is made and cancelled a part at a time."""

import pickle
from dataclasses import replace

import pytest

from muster.accounting.pending_demand import PendingDemand
from muster.engine import Engine
from muster.model.state.job import Submitter
from tests.support.jobs import resolved
from tests.support.world import World

STEPS = 300


def iterations(engine):
    """How many jobs each changes, until nothing is due."""
    sizes = []
    while (wakeup := engine.next_wakeup()) is not None and wakeup <= 0:
        sizes.append(len(engine.decide(0).jobs))
    return sizes


@pytest.mark.parametrize("restarts", [False, True])
def test_no_iteration_makes_or_cancels_all_of_it(restarts):
    engine = World(20).engine
    step = {"resources": {"cpu": 1}}
    chain = [step | {"name": f"s{n}", "after": [f"s{n - 1}"] if n else []} for n in range(STEPS)]
    spec = resolved({"array": 20, "jobs": chain}, commands_optional=True)
    engine.submit("a", spec, Submitter("ann"), 0)
    assert max(iterations(engine)) < 3 * STEPS
    assert len(engine.jobs) == 20 * STEPS

    engine.cancel("a", "cancelled", 0)
    first = len(engine.decide(0).jobs)
    if restarts:
        unfinished = [*engine.parents.jobs.values(), *engine.jobs.values()]
        snapshot = replace(engine.snapshot(), jobs=unfinished)
        engine = Engine.restore(pickle.loads(pickle.dumps(snapshot)), 0)
    assert max(first, *iterations(engine)) < 3 * STEPS
    assert [job.ending for job in engine.jobs.values()] == ["cancelled"] * 20


def test_what_an_elastic_job_would_grow_by_counts_as_its_queues_demand():
    job = World(3).submit("grows", replicas={"min": 1, "max": 8}, resources={"cpu": 1})
    demand = PendingDemand()
    demand.update(job, 0)
    assert (demand.needs[job.queue]["cpu"], demand.oldest()) == (5000, {})
