"""What a job holds and what its history says, whatever is done to it and however it ends."""

import random

from muster import Conflict, Refused, frameworks
from muster.model.job.resolved import ResolvedReplicas
from muster.model.job.spec import JobSpec
from muster.model.state.job import AttemptEnded, AttemptStarted, Outcome, Submitter
from tests.scheduler import audit
from tests.scheduler.bench import Bench
from tests.scheduler.stories import node, queue
from tests.support.jobs import resolved
from tests.support.world import World


def test_c11_the_history_gives_the_cause_of_each_attempts_end():
    world = World(1)
    world.submit("j", retries=2, exit_codes={"permanent": [42]})
    world.submit("urgent", priority=1)
    world.end("urgent", "worker-0")
    for code in (1, 42):
        world.run(60)
        world.end("j", "worker-0", code)

    history = [event.message for event in world.events if event.job == "j"]
    causes = ("urgent", "exited with 1", "exited with 42")
    lines = [next(n for n, line in enumerate(history) if cause in line) for cause in causes]
    assert lines == sorted(set(lines))


def test_c12_a_node_that_is_put_back_gets_work_again():
    world = World(2, lambda job, _: None if job.id == "later" else (1, 1))
    for number in range(5):
        world.submit(f"j{number}", user=f"user{number}", select={"node": "n1"})
    world.run(10)
    later = world.submit("later", select={"node": "n1"})
    assert later.state == "queued"

    world.engine.maintenance.resume("n1", world.now)
    world.settle()

    assert later.state == "running"


def test_c15_quota_comes_back_from_jobs_that_are_resized_or_cancelled_in_any_state():
    chance, bench = random.Random(15), Bench(node(cpu=32), queues=[queue("q", max={"cpu": 8})])
    engine, submitted, met = bench.engine, 0, set()

    def act_on(job, now):
        move, state, size = chance.choice(["cancel", "resize"]), job.state, chance.randint(1, 2)
        if move == "cancel":
            engine.cancel(job.id, "cancelled", now)
        else:
            spec = job.spec.with_role("worker", replicas=ResolvedReplicas(size, size))
            try:
                engine.scale(job, spec, "worker", in_place=chance.random() < 0.5, now=now)
            except (Conflict, Refused):
                return
        met.add((move, state))

    def advance(task, now):
        identity = task.job, task.role, task.index, task.number
        if task.stop_cause:
            report = AttemptEnded(*identity, now, Outcome.STOPPED)
        elif task.started_at is not None:
            code = chance.randrange(2)
            report = AttemptEnded(*identity, now, (Outcome.SUCCEEDED, Outcome.FAILED)[code], code)
        elif chance.random() < 0.2:
            report = AttemptEnded(*identity, now, Outcome.CANNOT_START)
        else:
            report = AttemptStarted(*identity, now)
        engine.report(report, now)

    while submitted < 500 or engine.jobs:
        bench.now += 1
        assert bench.now < 50_000, "some job never ends"
        live = [task for _, task in audit.live_attempts(engine)]
        if submitted < 500 and len(engine.jobs) < 8:
            submitted += 1
            fields = {"queue": "q", "resources": {"cpu": chance.randint(1, 4)}, "command": "true"}
            engine.submit(f"j{submitted}", resolved(fields), Submitter("ann"), bench.now)
        elif chance.random() < 0.3:
            act_on(chance.choice(list(engine.jobs.values())), bench.now)
        elif live:
            advance(chance.choice(live), bench.now)
        engine.decide(bench.now)
        assert bench.queue("q").used.get("cpu", 0) == audit.queue_use(engine)["q"]["cpu"] <= 8000

    states = ("queued", "starting", "running")
    assert met >= {(move, state) for move in ("cancel", "resize") for state in states}
    assert not bench.queue("q").used
    assert bench.submit("whole", queue="q", cpu=8).state == "running"


def test_c26_a_ray_job_that_loses_its_head_names_it_and_holds_nothing():
    world = World(1, cpu=8, memory="64Gi")
    spec = JobSpec.parse({"framework": "ray", "replicas": 2, "command": "python driver.py"})
    job = world.submit("j", **frameworks.prepare(spec).dump())
    assert sorted(world.live("j")) == ["head-0", "worker-0", "worker-1"]

    world.end("j", "head-0", 137)
    world.run(job.spec.grace)

    assert (job.state, job.run) == ("failed", 1)
    assert "head-0" in job.reason
    assert not any(each.tasks for each in world.engine.scheduler.nodes())
