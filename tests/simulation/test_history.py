import pytest

from muster.formats.traces.history import replay
from muster.model.errors import InvalidInput
from muster.model.node import Node
from muster.model.queue.spec import QueueConfig
from muster.model.resources import Resources
from muster.model.simulation.history import History, HistoryJob
from muster.simulation import simulate
from tests.support.jobs import resolved

EPOCH = 1_800_000_000


def history_job(job_id, at, ran, state="succeeded", finished=None, after=(), **fields):
    return HistoryJob(
        id=job_id,
        spec=resolved({"command": "work", **fields}),
        user="ann",
        queue="ann",
        submitted_at=EPOCH + at,
        ran=ran,
        state=state,
        finished_at=None if finished is None else EPOCH + finished,
        after=after,
    )


def replayed(*jobs):
    node = Node("n", Resources({"cpu": 1000}), cordoned=True)
    history = History(taken_at=EPOCH + 1000, nodes=(node,), queues=QueueConfig(), jobs=jobs)
    return simulate(replay(history))


def times(result):
    return [(job.name, job.started, job.finished) for job in result.jobs]


def test_jobs_run_as_long_as_they_did_counting_from_the_first_submission():
    result = replayed(history_job("a", 100, 60), history_job("b", 110, 5, "failed"))
    assert times(result) == [("job#a", 0, 60), ("job#b", 60, 65)]


def test_a_job_that_was_cancelled_while_it_waited_is_cancelled_at_that_time():
    result = replayed(history_job("a", 0, 60), history_job("b", 10, None, "cancelled", finished=30))
    assert times(result)[1] == ("job#b", None, 30)


def test_a_dependency_from_before_the_replay_is_taken_to_have_succeeded():
    result = replayed(
        history_job("a", 0, 10, after=("old",)), history_job("b", 0, 10, after=("a",), priority=9)
    )
    assert times(result) == [("job#a", 0, 10), ("job#b", 10, 20)]


def test_a_live_job_runs_up_to_the_present():
    result = replayed(history_job("a", 400, 600, "running"))
    assert (result.jobs[0].state, result.end) == ("running", 600)


def test_an_empty_history_says_so():
    with pytest.raises(InvalidInput, match="none to replay"):
        replayed()
