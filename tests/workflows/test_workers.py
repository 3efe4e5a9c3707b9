"""Retention and alerts, for jobs that have members."""

from contextlib import closing

import pytest

from muster.control.workers.alerts import Alerts
from muster.lifecycle import Changes
from muster.model.state.job import Outcome
from muster.store import Commit, JobFilter, NewJob, Store
from tests.workflows.virtual import Virtual

NESTED = [{"name": "fan", "command": "x", "array": 3}]


@pytest.fixture
def store(database):
    with closing(Store(database)) as opened:
        yield opened


def test_old_runs_and_finished_workflows_expire_whole_and_an_unfinished_array_keeps_all(store):
    world = Virtual(cpus=8)
    world.submit("done", jobs=NESTED)
    world.submit("hourly", jobs=NESTED, schedule="@hourly")
    world.run_until(2 * 3600)
    world.submit("open", array=2)
    world.end("open-0")
    store.commit(Commit(new_jobs=[NewJob(job) for job in world.jobs.values()]))

    while expired := store.retention.finished_before(world.now + 1, limit=2):
        store.retention.delete(expired)

    left, _ = store.page(JobFilter(), None, 100)
    assert sorted(job.id for job in left) == ["hourly", "open", "open-0", "open-1"]


def test_an_array_alerts_once_however_many_members_fail(store):
    world = Virtual()
    world.submit("a", array=3, alerts="http://127.0.0.1/hook")
    for member in world.running():
        world.end(member, Outcome.FAILED)

    changes = Changes(jobs=dict.fromkeys(world.jobs.values()), events=world.events)

    assert [alert.body["job"] for alert in Alerts(store, None, None).raised_by(changes)] == ["a"]
