"""Jobs that change in the scheduler: external workloads, scaling and single-task restarts."""

import pytest

from muster.model.node import Node
from muster.model.resources import Resources
from muster.model.state.job import ExternalWorkload, Job, Submitter
from muster.scheduler import Evict, Scheduler, Start
from tests.support.jobs import resolved


def spec(**fields):
    return resolved(fields, commands_optional=True)


def record(name, job_spec, user="ann", **fields):
    job = Job(name, job_spec, Submitter(user), user, 0.0)
    for field, value in fields.items():
        setattr(job, field, value)
    return job


def spark(name, user="ann", executors=2):
    roles = {"driver": {}, "executor": {"replicas": 2}}
    external = ExternalWorkload(
        name, {"driver": 1, "executor": executors}, loose=True, pinned=("driver",)
    )
    return record(name, spec(roles=roles), user, external=external)


def started(scheduler):
    starts = (d for d in scheduler.schedule(0) if isinstance(d, Start))
    return sorted((start.job, p.role, p.index) for start in starts for p in start.placements)


@pytest.fixture
def scheduler():
    scheduler = Scheduler()
    scheduler.set_node(Node("n", Resources.parse({"cpu": 6})), 0)
    return scheduler


def test_an_external_job_grows_only_as_far_as_its_demand(scheduler):
    job = spark("app")
    scheduler.add_job(job, 0)
    assert len(started(scheduler)) == 3
    job.external.demand["executor"] = 4
    scheduler.revise(job, 0)
    assert started(scheduler) == [("app", "executor", 2), ("app", "executor", 3)]


def test_an_external_jobs_allocation_comes_back_to_it_before_any_waiting_job(scheduler):
    scheduler.add_job(spark("app", executors=5), 0)
    started(scheduler)
    scheduler.add_job(record("other", spec(best_effort=True, resources={"cpu": 6}), "bob"), 0)
    scheduler.release("app", "executor", 0, 0, done=True)
    scheduler.add_job(record("poorer", spec(), "bob"), 0)
    assert started(scheduler) == [("app", "executor", 0)]


def test_a_loose_external_job_loses_executors_to_another_user_but_never_its_driver(scheduler):
    for name in ("one", "two"):
        scheduler.add_job(spark(name), 0)
    started(scheduler)
    scheduler.add_job(spark("third"), 0)
    assert scheduler.schedule(0) == []
    scheduler.add_job(spark("bobs", "bob"), 0)
    evictions = scheduler.schedule(0)
    assert all(isinstance(eviction, Evict) for eviction in evictions)
    assert [role for eviction in evictions for role, _ in eviction.tasks] == ["executor"] * 3


def test_a_job_with_no_live_task_gets_exactly_its_missing_one(scheduler):
    job = record("job", spec(replicas=2))
    scheduler.add_job(job, 0)
    started(scheduler)
    scheduler.release("job", "worker", 0, 0, done=True)
    scheduler.release("job", "worker", 1, 0)
    assert started(scheduler) == []
    job.owed = (("worker", 1),)
    scheduler.revise(job, 0)
    assert started(scheduler) == [("job", "worker", 1)]
    assert scheduler.queues(0)[0].used == {"cpu": 1000}


def test_a_job_whose_max_is_lowered_does_not_grow_back(scheduler):
    job = record("job", spec(replicas={"min": 1, "max": 4}))
    scheduler.add_job(job, 0)
    started(scheduler)
    job.spec = spec(replicas={"min": 1, "max": 3})
    scheduler.revise(job, 0)
    for index in (2, 3):
        scheduler.release("job", "worker", index, 0)
    assert started(scheduler) == [("job", "worker", 2)]


def test_a_waiting_job_that_is_made_smaller_starts(scheduler):
    job = record("job", spec(replicas=7))
    scheduler.add_job(job, 0)
    assert started(scheduler) == []
    job.spec = spec(replicas=6)
    scheduler.revise(job, 0)
    assert len(started(scheduler)) == 6


def test_an_external_jobs_role_that_is_tied_to_a_node_clears_that_node_and_grows_only_there(
    scheduler,
):
    scheduler.set_node(Node("other", Resources.parse({"cpu": 6})), 0)
    scheduler.add_job(record("low", spec(resources={"cpu": 6}, select={"node": "n"}), "bob"), 0)
    started(scheduler)
    tied = {"resources": {"cpu": 3}, "select": {"node": "n"}, "replicas": {"min": 1, "max": 3}}
    roles = {"free": {"resources": {"cpu": 4}, "avoid": {"a": "b", "c": "d"}}, "tied": tied}
    external = ExternalWorkload("app", {"free": 1, "tied": 3})
    scheduler.add_job(record("app", spec(roles=roles, priority=1), external=external), 5)
    assert [(type(d), d.job) for d in scheduler.schedule(5)] == [(Evict, "low")]
    scheduler.release("low", "worker", 0, 5)
    (start,) = scheduler.schedule(5)
    places = sorted((placement.role, placement.node) for placement in start.placements)
    assert places == [("free", "other"), ("tied", "n"), ("tied", "n")]
