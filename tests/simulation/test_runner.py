"""What the simulator itself promises, whatever the scheduler's policy."""

import pytest

from muster.simulation import run_scenario


def run(*jobs, nodes=1, **rest):
    node = {"name": "n", "count": nodes, "resources": {"cpu": 1}}
    return run_scenario({"nodes": [node], "jobs": list(jobs), **rest})


def spans(result, job):
    return [(run.start, run.end, run.outcome) for run in result.job(job).runs]


def test_a_job_starts_at_the_instant_its_capacity_is_freed():
    result = run({"name": "a", "runs": "1m"}, {"name": "b", "at": 10, "runs": 5})
    assert spans(result, "a") == [(0, 60, "succeeded")]
    assert spans(result, "b") == [(60, 65, "succeeded")]
    assert (result.job("b").wait, result.job("b").completion, result.end) == (50, 55, 65)


def test_all_arrivals_of_an_instant_are_seen_before_any_starts():
    result = run({"name": "low", "runs": 5}, {"name": "high", "runs": 5, "priority": 1})
    assert spans(result, "high") == [(0, 5, "succeeded")]
    assert spans(result, "low") == [(5, 10, "succeeded")]


def test_a_node_that_fails_as_a_job_arrives_never_gets_it():
    result = run({"name": "a", "at": 5, "runs": 1}, nodes=2, events=[{"at": 5, "fail": "n-0"}])
    assert [run.node for run in result.runs] == ["n-1"]


def test_sums_of_fractions_meet_at_one_instant():
    result = run({"name": "a", "at": 0.1, "runs": 0.2}, {"name": "b", "at": 0.3}, drop_waiting=True)
    assert result.job("b").started == 0.3


@pytest.mark.parametrize(("checkpoints", "finished", "lost"), [(None, 180, 70), (30, 120, 10)])
def test_a_lost_job_resumes_from_its_last_checkpoint_or_starts_over(checkpoints, finished, lost):
    events = [{"at": 70, "fail": "n-0"}, {"at": 80, "recover": "n-0"}]
    result = run({"name": "a", "runs": 100, "checkpoints": checkpoints}, events=events)
    assert spans(result, "a") == [(0, 70, "lost"), (80, finished, "succeeded")]
    assert [run.lost for run in result.runs] == [lost, 0]
    assert result.job("a").waits == [(0, 0), (70, 80)]


def test_a_gang_that_loses_one_node_restarts_whole():
    events = [{"at": 10, "fail": "n-1"}, {"at": 20, "recover": "n-1"}]
    result = run({"name": "a", "runs": 50, "replicas": 2}, nodes=2, events=events)
    assert sorted(spans(result, "a")) == [
        (0, 10, "lost"),
        (0, 10, "stopped"),
        (20, 70, "succeeded"),
        (20, 70, "succeeded"),
    ]


def test_a_job_that_ends_as_its_node_fails_has_succeeded():
    result = run({"name": "a", "runs": 10}, events=[{"at": 10, "fail": "n-0"}])
    assert spans(result, "a") == [(0, 10, "succeeded")]


def test_a_drained_node_finishes_its_task_and_takes_none_until_it_recovers():
    events = [{"at": 1, "drain": "n"}, {"at": 50, "recover": "n"}]
    result = run({"name": "a", "runs": 10}, {"name": "b", "runs": 1}, events=events)
    assert (result.job("a").finished, result.job("b").started) == (10, 50)


def test_cancelling_frees_capacity_at_once_and_a_waiting_job_never_runs():
    events = [{"at": 5, "cancel": "b"}, {"at": 7, "cancel": "a"}]
    result = run({"name": "a"}, {"name": "b"}, {"name": "c", "runs": 1}, events=events)
    assert spans(result, "a") == [(0, 7, "cancelled")]
    assert (result.job("b").state, result.job("b").started) == ("cancelled", None)
    assert result.job("c").started == 7


@pytest.mark.parametrize(("delay", "end"), [(4, 9), ("1h", 15)])
def test_a_slow_exit_holds_its_resources_for_no_longer_than_the_grace_period(delay, end):
    jobs = {"name": "a", "grace": 10, "exit_delay": delay}, {"name": "b", "runs": 1}
    assert run(*jobs, events=[{"at": 5, "cancel": "a"}]).job("b").started == end


def test_a_timeout_fails_a_job_unless_it_ends_just_then():
    result = run({"name": "a", "runs": 99, "timeout": 10}, {"name": "b", "runs": 10, "timeout": 10})
    assert (result.job("a").state, spans(result, "a")) == ("failed", [(0, 10, "timed_out")])
    assert (result.job("b").state, result.job("b").finished) == ("succeeded", 20)


def test_a_job_runs_after_every_copy_of_one_that_is_written_below_it():
    jobs = {"name": "merge", "after": "map", "runs": 1}, {"name": "map", "count": 3, "runs": 10}
    merge = run(*jobs, nodes=2).job("merge")
    assert (merge.started, merge.wait) == (20, 0)


def test_a_job_whose_dependency_fails_ends_and_names_it():
    result = run({"name": "prepare", "timeout": 5}, {"name": "train", "after": ["prepare"]})
    train = result.job("train")
    assert (train.state, train.finished, train.runs) == ("failed", 5, [])
    assert "prepare" in train.reason


def test_a_job_that_is_cancelled_before_it_may_run_never_waited():
    jobs = {"name": "a", "runs": 10}, {"name": "b", "after": "a"}
    assert run(*jobs, events=[{"at": 5, "cancel": "b"}]).job("b").waits == []


def test_a_job_that_can_never_fit_is_listed_as_refused_and_blocks_nobody():
    result = run({"name": "huge", "resources": {"cpu": 2}}, {"name": "fine", "runs": 1})
    assert (result.job("huge").state, result.job("huge").refused) == ("failed", True)
    assert result.job("fine").started == 0


def test_jobs_that_never_end_or_never_start_do_not_hang_the_run():
    result = run({"name": "service"}, {"name": "stuck", "at": 30, "runs": 1})
    assert spans(result, "service") == [(0, None, "running")]
    assert (result.job("stuck").state, result.end) == ("queued", 30)
    assert result.job("stuck").reason


def test_until_stops_the_clock_and_says_what_it_left_out():
    result = run({"name": "a", "runs": 100}, {"name": "late", "at": 60}, until=50)
    assert ([job.state for job in result.jobs], result.end) == (["running"], 50)
    assert "left out: 1" in result.notes[0]


def test_drop_waiting_cancels_only_what_cannot_start_on_arrival():
    result = run({"name": "j", "count": 3, "every": 6, "runs": 10}, drop_waiting=True)
    assert [(job.state, job.started) for job in result.jobs] == [
        ("succeeded", 0),
        ("cancelled", None),
        ("succeeded", 12),
    ]


def test_jobs_that_take_no_time_all_finish_at_once():
    result = run({"name": "j", "count": 50, "runs": 0})
    assert {(job.state, job.finished) for job in result.jobs} == {("succeeded", 0)}


def test_true_run_times_cannot_change_the_first_decision():
    def first(*durations):
        jobs = ({"name": f"j{n}", "runs": runs} for n, runs in enumerate(durations))
        return run(*jobs, order="shortest").runs[0].job

    assert first(1000, 1) == first(1, 1000)
