import dataclasses
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import func, select

from muster import NotFound, Unavailable
from muster.model.auth.visibility import Visibility
from muster.model.state.job import (
    Attempt,
    AttemptState,
    Event,
    Job,
    JobState,
    Outcome,
    Submitter,
    Usage,
)
from muster.store import Commit, IdempotencyRecord, JobFilter, NewJob, Store, tables
from muster.store.jobs import ids
from tests.support.jobs import resolved

SPEC = resolved({"roles": {"z": {"command": "ls"}, "a": {"command": ["ls", "-l"]}}})


@pytest.fixture
def store(database):
    with closing(Store(database)) as store:
        yield store


def new_job(job_id, queue="default"):
    return Job(job_id, SPEC, Submitter("ann"), queue, 1.0)


def test_the_migrations_build_exactly_the_declared_schema(store):
    with store.transactions.reading() as connection:
        context = MigrationContext.configure(connection)
        assert context.get_current_revision() == tables.REVISION
        assert compare_metadata(context, tables.metadata) == []


def test_every_field_of_a_job_and_an_attempt_survives(store):
    attempt = Attempt(
        job="j", role="z", index=0, number=3, run=2, node="n", devices=(1, 2), placed_at=4.5,
        revision=1, adopted=True, state=AttemptState.ENDED, host="h", ports={"http": 80},
        started_at=5.5, ended_at=6.5, stop_cause=Outcome.STOPPED, outcome=Outcome.FAILED,
        exit_code=3, message="ünï", lost_peer=True, usage=Usage(1.5, 2, 3.5, 4, 0.5, 6),
        backend="east",
    )  # fmt: skip
    job = Job(
        id="j", spec=SPEC, submitter=Submitter("ann", ("ml",), "team"), queue="q", submitted_at=1.5,
        state=JobState.RUNNING, reason="why", waits_for=("k",), not_before=2.5, run=2,
        last_attempt=3, retries_used=1, preemptions=4, losses=5, run_seconds=6.5, started_at=7.5,
        run_placed_at=8.5, run_started_at=9.5, finished_at=10.5, ending=Outcome.FAILED,
        stop_at=11.5, exit_code=12, first_failure="j-z-0-3", attempts={("z", 0): attempt},
        revoked_at=14.5,
        lost_seconds=13.5,
    )  # fmt: skip
    store.commit(Commit(new_jobs=[NewJob(job)], new_attempts=[attempt]))
    [loaded] = store.load().jobs
    assert dataclasses.asdict(loaded) == dataclasses.asdict(job)
    assert list(loaded.spec.roles) == ["z", "a"]


def test_a_batch_is_stored_whole_or_not_at_all(store):
    orphan = Event("no-such-job", 1.0, "submitted", "")
    with pytest.raises(Unavailable):
        store.commit(Commit(new_jobs=[NewJob(new_job("j"))], events=[orphan]))
    with pytest.raises(NotFound):
        store.find("j")


def test_only_unfinished_jobs_are_resumed(store):
    done, waiting = new_job("done"), new_job("waiting")
    store.commit(Commit(new_jobs=[NewJob(done), NewJob(waiting)]))
    done.state = JobState.SUCCEEDED
    store.commit(Commit(jobs=[done]))
    assert [job.id for job in store.load().jobs] == ["waiting"]


def test_a_queue_filter_takes_the_queues_below_and_no_lookalikes(store):
    queues = ["a_b", "a_b.c", "axb.c", "a_bc", "A_B.c"]
    store.commit(Commit(new_jobs=[NewJob(new_job(queue, queue)) for queue in queues]))
    found, _ = store.page(JobFilter(queue="a_b"), None, 10)
    assert [job.queue for job in found] == ["a_b.c", "a_b"]


def test_what_the_scheduler_learnt_is_replaced_and_deleted(store):
    store.commit(Commit(estimates={"kept": [1], "dropped": [2]}))
    store.commit(Commit(estimates={"kept": [3], "dropped": None}))
    assert store.load().estimates == {"kept": [3]}


def test_text_that_no_database_takes_is_stored_and_found_all_the_same(store):
    job = new_job("j")
    job.reason, job.values = "a\0b\udc80é", {"x": "\0\ud800"}
    store.commit(Commit(new_jobs=[NewJob(job)], events=[Event("j", 1.0, "failed", "\0")]))
    detail = store.detail("j")
    assert (detail.job.reason, detail.job.values) == ("a\ufffdb\ufffdé", job.values)
    assert detail.events[0].message == "\ufffd"
    assert store.page(JobFilter(name="\0", user="\ud800", queue="\0"), None, 1) == ([], None)
    with pytest.raises(NotFound):
        store.find("\0\ud800")


def test_the_guard_can_prevent_commits_and_deletions(store):
    def deposed(connection):
        raise Unavailable("no longer the leader")

    done = new_job("done")
    done.state, done.finished_at = JobState.FAILED, 2.0
    store.commit(Commit(new_jobs=[NewJob(done)]))
    store.transactions.guard = deposed
    with pytest.raises(Unavailable, match="leader"):
        store.commit(Commit(new_jobs=[NewJob(new_job("j"))]))
    with pytest.raises(Unavailable, match="leader"):
        store.retention.delete(["done"])
    assert [job.id for job in store.page(JobFilter(), None, 10)[0]] == ["done"]


def test_a_reader_sees_one_moment(store):
    count = select(func.count()).select_from(tables.jobs)
    with store.transactions.reading() as connection:
        assert connection.scalar(count) == 0
        store.commit(Commit(new_jobs=[NewJob(new_job("j"))]))
        assert connection.scalar(count) == 0


def test_servers_that_start_at_once_make_one_installation(database):
    def start(_):
        with closing(Store(database)) as store:
            return store.load().installation

    with ThreadPoolExecutor(4) as pool:
        assert len(set(pool.map(start, range(4)))) == 1


def test_a_newer_database_is_refused_untouched(store, database):
    with store.transactions.writing() as connection:
        connection.exec_driver_sql("UPDATE alembic_version SET version_num = '9999'")
    with pytest.raises(Unavailable, match="newer Muster"):
        Store(database)
    with store.transactions.reading() as connection:
        assert MigrationContext.configure(connection).get_current_revision() == "9999"


def test_idempotency_keys_are_found_together_and_only_for_their_user(store):
    keys = {"a": "one", "b": "two\0"}
    store.commit(
        Commit(
            new_jobs=[NewJob(new_job(j), (), IdempotencyRecord(k, "d")) for j, k in keys.items()]
        )
    )
    asked = [("ann", "one"), ("bob", "one"), ("ann", "two\0"), ("ann", "three")]
    assert store.submitted_with_any(asked) == {asked[0]: ("a", "d"), asked[2]: ("b", "d")}


def test_no_id_is_given_twice_even_when_few_are_left(store, monkeypatch):
    monkeypatch.setattr(ids, "_CHARACTERS", b"bc")  # so 32 begin alike, and there are 2,432 in all
    store.commit(Commit(new_jobs=[NewJob(new_job(each)) for each in store.ids.take_many(500)]))
    more = store.ids.take_many(500)
    assert len(set(more)) == 500
    assert not store.states(more, Visibility("ann", (), True))
