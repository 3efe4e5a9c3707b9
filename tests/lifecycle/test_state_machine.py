"""The state machine alone, on a made-up clock."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from muster.lifecycle import Lifecycle, verdict
from muster.lifecycle.state_machine import FIRST_FAILURE_WAIT, START_TIMEOUT
from muster.model.state.job import (
    AttemptEnded,
    AttemptStarted,
    AttemptState,
    Job,
    JobState,
    Outcome,
    Placement,
    Submitter,
)
from tests.support.jobs import resolved


class Run:
    def __init__(self, replicas=2, **fields):
        spec = resolved({"command": "train", "replicas": replicas, **fields})
        self.job, self.lifecycle, self.now = (
            Job("j", spec, Submitter("ann"), "q", 0),
            Lifecycle(0),
            0,
        )

    def place(self):
        tasks = range(self.job.spec.min_tasks)
        self.lifecycle.place(self.job, [Placement("worker", i, "n") for i in tasks], self.now)
        return self

    def begin(self):
        self.place()
        for index in range(self.job.spec.min_tasks):
            self.start(index)
        return self.advance(10)

    def start(self, index):
        report = AttemptStarted("j", "worker", index, self.job.last_attempt, self.now)
        self.lifecycle.report(self.job, report, self.now)

    def end(self, index, outcome, code=None, *, number=None, **details):
        identity = "j", "worker", index, number or self.job.last_attempt
        report = AttemptEnded(*identity, self.now, outcome, code, **details)
        return self.lifecycle.report(self.job, report, self.now)

    def advance(self, seconds):
        self.now += seconds
        self.lifecycle.tick(self.job, self.now)
        return self

    def stopped(self):
        return [attempt.index for attempt in self.lifecycle.take_changes().stops]


def test_a_job_runs_once_all_its_tasks_do_and_succeeds_once_all_have():
    run = Run().place()
    run.start(0)
    assert run.job.state is JobState.STARTING
    run.start(1)
    run.end(0, Outcome.SUCCEEDED, 0)
    assert run.job.state is JobState.RUNNING
    run.end(1, Outcome.SUCCEEDED, 0)
    assert (run.job.state, run.job.exit_code) == (JobState.SUCCEEDED, 0)


def test_a_retry_waits_for_the_last_task_to_be_gone():
    run = Run(retries=1).begin()
    run.end(0, Outcome.FAILED, 3)
    assert (run.stopped(), run.job.state) == ([1], JobState.RUNNING)
    run.end(1, Outcome.STOPPED, 143)
    assert (run.job.state, run.job.retries_used, run.job.not_before) == (JobState.QUEUED, 1, None)


def test_later_retries_pause_longer_and_the_last_failure_gives_the_exit_code():
    run, pauses = Run(1, retries=3), []
    for code in (1, 2, 3):
        run.begin().end(0, Outcome.FAILED, code)
        pauses.append((run.job.not_before or run.now) - run.now)
        run.advance(pauses[-1])
    run.begin().end(0, Outcome.FAILED, 4)
    assert (pauses, run.job.state, run.job.exit_code) == ([0, 2, 4], JobState.FAILED, 4)


def test_a_task_that_only_lost_its_peer_is_not_the_cause_though_it_ended_first():
    run = Run(3).begin()
    run.end(0, Outcome.FAILED, 1, lost_peer=True)
    assert run.stopped() == []  # SIGTERM now would hide the real exit code
    run.advance(1).end(2, Outcome.FAILED, 7)
    assert run.stopped() == [1]
    run.end(1, Outcome.STOPPED)
    assert (run.job.first_failure, run.job.exit_code) == ("j-worker-2-1", 7)


def test_it_is_the_cause_if_no_other_task_fails():
    run = Run().begin()
    run.end(0, Outcome.FAILED, 1, lost_peer=True)
    assert run.advance(FIRST_FAILURE_WAIT).stopped() == [1]
    run.end(1, Outcome.STOPPED)
    assert run.job.first_failure == "j-worker-0-1"


def test_peers_that_fail_because_a_task_was_lost_cost_no_retry():
    run = Run().begin()
    run.end(0, Outcome.FAILED, 1, lost_peer=True)
    run.end(1, Outcome.LOST)
    assert (run.job.state, run.job.retries_used) == (JobState.QUEUED, 0)


@pytest.mark.parametrize(
    ("fields", "outcome", "code", "state"),
    [
        ({}, Outcome.FAILED, 1, "queued"),
        ({"on": {"event": "failed", "do": "fail"}}, Outcome.FAILED, 1, "queued"),
        ({"on": {"event": "lost", "do": "restart_task"}}, Outcome.FAILED, 1, "queued"),
        ({"on": {"event": "lost", "do": "fail"}}, Outcome.FAILED, 1, "failed"),
        ({}, Outcome.FAILED, 78, "failed"),
        ({}, Outcome.OUT_OF_MEMORY, 137, "failed"),
    ],
)
@pytest.mark.parametrize("says_so", [False, True])
def test_a_loss_that_is_known_minutes_after_a_peer_has_failed_costs_no_retry(
    fields, outcome, code, state, says_so
):
    run = Run(**fields).begin()
    run.end(0, outcome, code, lost_peer=says_so)
    run.advance(300).end(1, Outcome.LOST, message="was lost with node n")
    assert (run.job.state, run.job.retries_used) == (state, 0)
    if code == 1:
        assert run.lifecycle.changes.events[-1].message == "worker-1 was lost with node n"
        assert run.job.first_failure is None


def test_a_gang_that_hangs_on_a_lost_task_costs_no_retry():
    run = Run().begin()
    run.lifecycle.report_hang(run.job, Outcome.HUNG, "silent", run.now)
    run.end(0, Outcome.STOPPED)
    run.advance(300).end(1, Outcome.LOST)
    assert (run.job.state, run.job.retries_used) == (JobState.QUEUED, 0)


def test_a_task_that_fails_while_being_preempted_costs_no_retry():
    run = Run().begin()
    run.lifecycle.evict(run.job, None, "for another job", run.now)
    run.end(0, Outcome.STOPPED)
    run.end(1, Outcome.FAILED, 1)
    assert (run.job.state, run.job.retries_used, run.job.preemptions) == (JobState.QUEUED, 0, 1)


def test_a_job_that_is_always_lost_fails_in_the_end():
    run = Run(1)
    while not run.job.state.finished:
        run.advance(1000).begin().end(0, Outcome.LOST)
    assert (run.job.state, run.job.run) == (JobState.FAILED, verdict.MAX_LOSSES)


def test_a_job_that_a_quota_keeps_deferring_is_never_given_up():
    run = Run(1)
    for _ in range(verdict.MAX_LOSSES + 2):
        run.advance(1000).place().end(0, Outcome.DEFERRED)
    assert (run.job.state, run.job.retries_used) == (JobState.QUEUED, 0)


def test_a_gang_that_only_partly_starts_is_rolled_back():
    run = Run().place()
    run.start(0)
    assert sorted(run.advance(START_TIMEOUT).stopped()) == [0, 1]
    for index in (0, 1):
        run.end(index, Outcome.STOPPED)
    assert (run.job.state, run.job.retries_used) == (JobState.QUEUED, 0)


def test_downtime_counts_towards_no_start_timeout():
    run = Run().place()
    run.lifecycle = Lifecycle(86400)
    assert run.advance(86400 + START_TIMEOUT - 1).stopped() == []


def test_late_and_repeated_reports_are_ignored():
    run = Run(1, retries=1).begin()
    run.end(0, Outcome.FAILED, 1)
    assert run.begin().end(0, Outcome.FAILED, 1, number=1) is None
    assert run.job.state is JobState.RUNNING


def test_a_cancel_overrides_a_retry():
    run = Run(retries=5).begin()
    run.end(0, Outcome.FAILED, 1)
    run.lifecycle.cancel(run.job, "cancelled by ann", run.now)
    run.end(1, Outcome.STOPPED)
    assert (run.job.state, run.job.exit_code) == (JobState.CANCELLED, 130)


ENDS = [Outcome.SUCCEEDED, Outcome.FAILED, Outcome.LOST, Outcome.OUT_OF_MEMORY, Outcome.STOPPED]
STEPS = st.tuples(
    st.sampled_from([*ENDS, "start", "start", "wait", "evict", "cancel"]), st.integers(0, 2)
)


@given(st.lists(STEPS, max_size=60))
def test_whatever_happens_no_task_runs_twice_and_a_finished_job_stays_so(steps):
    run, everyone, final = Run(3, retries=2, timeout=1000), [], None
    for step, index in steps:
        job = run.job
        if job.state is JobState.QUEUED and job.not_before is None:
            assert all(attempt.state is AttemptState.ENDED for attempt in everyone)
            everyone += run.place().job.attempts.values()
        if step == "start":
            run.start(index)
        elif step == "wait":
            run.advance(10**index * 4)
        elif step == "cancel" and index == 0:
            run.lifecycle.cancel(job, "cancelled", run.now)
        elif step == "evict" and job.live:
            run.lifecycle.evict(job, None, "evicted", run.now)
        elif step in ENDS:
            run.end(index, step, int(step is not Outcome.SUCCEEDED), lost_peer=index == 0)

        assert job.live == sum(attempt.outcome is None for attempt in everyone)
        assert job.retries_used <= 2
        if job.ending is not None:  # a run that is ending never hangs on
            going = [
                a for a in everyone if a.state in (AttemptState.STARTING, AttemptState.RUNNING)
            ]
            assert not going or run.lifecycle.deadline(job) is not None
        if job.state.finished:
            final = final or (job.state, job.exit_code)
            assert (job.live, (job.state, job.exit_code)) == (0, final)
            assert (job.exit_code == 0) == (job.state is JobState.SUCCEEDED)
