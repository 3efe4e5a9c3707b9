"""What only shows with many nodes, users or request classes."""

import pickle
from collections import Counter

from muster.model.state.job import Outcome, Submitter
from tests.scheduler import audit
from tests.scheduler.bench import Bench
from tests.scheduler.stories import node
from tests.support.jobs import resolved


def submit_many(bench, name, count, **fields):
    spec = resolved(fields, commands_optional=True)
    for number in range(count):
        bench.engine.submit(f"{name}{number}", spec, Submitter(name), bench.now)
    bench.settle()


def test_what_finished_jobs_leave_behind_is_dropped_without_losing_a_waiting_one():
    bench = Bench(node(cpu=4, memory="4Gi"))
    bench.submit("stays", cpu=1)
    bench.submit("waits", "bob", cpu=4)
    for number in range(1, 900):
        bench.submit(f"j{number}", f"u{number}", memory=f"{number}Mi", priority=-1)
        bench.end(f"j{number}")
    assert len(bench.engine.scheduler._state.tree.assocs) < 500
    audit.check_equals_rebuilt(bench.engine, bench.now)
    bench.end("stays")
    assert bench.state("waits") == "running"


def test_fair_share_is_reached_on_a_large_cluster_with_many_small_users():
    bench = Bench(node(count=400, gpu=1))
    submit_many(bench, "ann", 300, resources={"gpu": 1}, checkpoints=60)
    for user in range(100):
        submit_many(bench, f"u{user}x", 1, resources={"gpu": 1}, checkpoints=60)
    bench.settle(10)
    submit_many(bench, "bob", 300, resources={"gpu": 1}, checkpoints=60)
    while bench.now < 60:
        for job in [job.id for job in bench.engine.jobs.values() if job.ending]:
            bench.end(job, Outcome.STOPPED)
        bench.settle(bench.now + 1)
    running = Counter(job.submitter.user for job in bench.engine.jobs.values() if job.live)
    assert (running["ann"], running["bob"], len(running)) == (150, 150, 102)


def test_a_large_reclaim_goes_on_over_several_cycles_and_the_state_can_be_pickled():
    bench = Bench(node(count=600, gpu=1))
    submit_many(bench, "ann", 600, resources={"gpu": 1}, checkpoints=60)
    submit_many(bench, "bob", 600, resources={"gpu": 1}, checkpoints=60)
    bench = pickle.loads(pickle.dumps(bench))
    cycles = 1
    while bench.engine.next_wakeup() <= 5:
        bench.settle(bench.engine.next_wakeup())
        cycles += 1
    assert cycles > 1
    assert sum(job.ending is not None for job in bench.engine.jobs.values()) == 300
