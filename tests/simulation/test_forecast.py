import pickle
from dataclasses import replace

import pytest

from muster.engine import Engine
from muster.model.node import Node
from muster.model.resources import Resources
from muster.model.state.job import AttemptEnded, AttemptStarted, Outcome, Submitter
from muster.scheduler import Scheduler
from muster.simulation.forecast import excerpt, forecast
from tests.support.jobs import resolved

EPOCH = 1_800_000_000


class Installation:
    """A live engine with one node. Times are seconds from EPOCH."""

    def __init__(self, cpus=1):
        self.engine, self.now = Engine(EPOCH), EPOCH
        self.engine.set_node(Node("n", Resources({"cpu": cpus * 1000})), EPOCH)

    def submit(self, job_id, **fields):
        spec = resolved({"name": job_id, "command": "work", **fields})
        after = [self.engine.jobs[other] for other in spec.after]
        self.engine.submit(job_id, spec, Submitter("ann"), self.now, after)
        self.decide()

    def decide(self):
        for _, attempts in self.engine.decide(self.now).starts:
            for a in attempts:
                started = AttemptStarted(a.job, a.role, a.index, a.number, self.now)
                self.engine.report(started, self.now)

    def end(self, job_id, outcome=Outcome.SUCCEEDED):
        for a in list(self.engine.jobs[job_id].attempts.values()):
            ended = AttemptEnded(a.job, a.role, a.index, a.number, self.now, outcome)
            self.engine.report(ended, self.now)
        self.decide()

    def forecast(self, job_id, max_waiting=100, **options):
        snapshot, last = pickle.loads(pickle.dumps(excerpt(self.engine, job_id, max_waiting)))
        answer = forecast(snapshot, job_id, self.now, last, **options)
        return None if answer.start is None else answer.start - self.now, answer.basis


@pytest.fixture
def site():
    return Installation()


def test_a_job_starts_when_those_ahead_have_reached_their_timeouts(site):
    site.submit("running", timeout=100)
    site.now += 30
    site.submit("ahead", timeout=50)
    site.submit("mine")
    assert site.forecast("mine") == (120, "if 2 jobs end at the timeout and nothing new goes first")


@pytest.mark.parametrize(
    ("fields", "elapsed", "start", "evidence"),
    [
        ({}, 30, 70, "after the usual run time"),
        ({"timeout": 500}, 30, 70, "after the usual run time"),
        ({"timeout": 80}, 30, 50, "at the timeout"),
        ({"timeout": 500}, 130, 370, "at the timeout"),
        ({}, 130, None, "no timeout or past run"),
    ],
)
def test_the_usual_run_time_counts_until_a_job_outlasts_it(
    site, monkeypatch, fields, elapsed, start, evidence
):
    monkeypatch.setattr(Scheduler, "usual_run_time", lambda *_: 100)
    site.submit("running", **fields)
    site.now += elapsed
    site.submit("mine")
    assert site.forecast("mine")[0] == start
    assert evidence in site.forecast("mine")[1]


def test_a_job_that_others_run_after_is_expected_to_succeed_by_its_timeout(site):
    site.submit("prepare", timeout=60)
    site.submit("mine", after=["prepare"])
    assert site.forecast("mine")[0] == 60


def test_no_time_is_made_up_for_a_job_of_unknown_length(site):
    site.submit("endless")
    site.submit("mine")
    start, basis = site.forecast("mine")
    assert (start, basis) == (None, "no timeout or past run tells when endless (endless) will end")


def test_a_start_that_a_job_of_unknown_length_could_bring_forward_says_so():
    site = Installation(cpus=2)
    site.submit("endless")
    site.submit("limited", timeout=60)
    site.submit("mine")
    start, basis = site.forecast("mine")
    assert start == 60
    assert basis.endswith("1 job of unknown length may free capacity sooner")


def test_it_looks_no_further_than_the_horizon(site):
    site.submit("long", timeout="2h")
    site.submit("mine")
    assert site.forecast("mine", horizon=7200)[0] == 7200
    start, basis = site.forecast("mine", horizon=3600)
    assert start is None
    assert basis.startswith("not in the next 1h")


def test_other_jobs_are_not_blamed_for_a_cordoned_node(site):
    site.submit("endless")
    site.submit("mine")
    site.engine.set_node(replace(site.engine.nodes["n"], cordoned=True), site.now)
    assert site.forecast("mine") == (None, "it would wait even if every other job ended")


def test_a_job_that_is_being_stopped_gets_its_grace_period(site):
    site.submit("leaving", grace=30)
    site.submit("mine")
    site.engine.cancel("leaving", "cancelled", site.now)
    assert site.forecast("mine")[0] == 30


def test_a_job_whose_dependency_is_being_cancelled_is_not_expected_to_run(site):
    site.submit("prepare")
    site.submit("mine", after=["prepare"])
    site.engine.cancel("prepare", "cancelled", site.now)
    start, basis = site.forecast("mine")
    assert start is None
    assert "prepare (prepare), which was cancelled" in basis


def test_a_retry_starts_after_its_backoff(site):
    site.submit("mine", retries=2)
    for _ in range(2):
        site.now += 10
        site.end("mine", Outcome.FAILED)
    assert site.forecast("mine")[0] == 2


@pytest.mark.parametrize("job_id", ["running", "gone"])
def test_a_job_that_does_not_wait_has_no_forecast(site, job_id):
    site.submit("running")
    assert site.forecast(job_id) == (None, "it is not waiting")


def test_of_a_long_backlog_only_the_front_is_copied_and_nothing_is_told_beyond_it(site):
    for number in range(40):
        site.submit(f"j{number}", timeout=10 + number % 3)
    site.submit("follows", after=["j2"], priority=1)
    site.engine.cancel("j4", "not needed", site.now)
    snapshot, last = excerpt(site.engine, "j5", 8)
    assert [job.id for job in snapshot.jobs] == [f"j{n}" for n in range(10) if n != 4]
    assert last == ["j9"]
    assert site.forecast("j5", max_waiting=8)[0] == 43
    assert site.forecast("follows", max_waiting=8) == site.forecast("follows")
    assert site.forecast("j30", max_waiting=8) == (
        None,
        "not in the next 1m28s; too many jobs wait to see further",
    )
