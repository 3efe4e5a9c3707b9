"""What arrays, graphs and schedules decide, on a made-up clock."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from muster.engine.parents import LOOKAHEAD
from muster.lifecycle import reruns
from muster.model.node import Node
from muster.model.queue.spec import QueueConfig
from muster.model.resources import Resources
from muster.model.state.job import Job, Outcome, Submitter
from tests.support.jobs import resolved
from tests.workflows.virtual import Virtual, at

HOUR, DAY = 3600, 86400


def due_times(world):
    runs = (job for job in world.jobs.values() if job.member_of)
    return [run.spec.env["MUSTER_SCHEDULED_AT"] for run in runs]


def hourly(**rules):
    world = Virtual(at("2027-01-01T00:30Z"))
    world.submit("s", schedule={"cron": "@hourly", **rules})
    return world


def hours(world):
    return [int(due[11:13]) for due in due_times(world)]


@pytest.mark.parametrize(
    ("cron", "start", "expected"),
    [
        ("30 2 * * *", "2027-03-13", ["13T02:30-05", "14T03:00-04", "15T02:30-04"]),
        ("30 1 * * *", "2027-11-06", ["06T01:30-04", "07T01:30-04", "08T01:30-05"]),
    ],
)
def test_c30_a_daily_schedule_fires_once_on_the_day_the_clocks_change(cron, start, expected):
    world = Virtual(at(f"{start}T05:00Z"))
    world.submit("s", schedule={"cron": cron, "timezone": "America/New_York"})
    for _ in range(3 * 24 * 3):  # and a restart at any time changes nothing
        world.run_until(world.now + HOUR / 3)
        world.restart()
    assert [due[8:16] + due[19:22] for due in due_times(world)] == expected


def test_a_schedule_made_in_the_second_pass_of_an_hour_does_not_fire_for_the_first():
    world = Virtual(at("2027-11-07T01:10-05:00"))
    world.submit("s", schedule={"cron": "30 1 * * *", "timezone": "America/New_York"})
    world.run_until(world.now + DAY + HOUR)
    assert due_times(world) == ["2027-11-08T01:30:00-05:00"]


def test_an_hourly_schedule_fires_in_both_passes_of_an_hour():
    world = Virtual(at("2027-11-07T00:30-04:00"))
    world.submit("s", schedule={"cron": "0 * * * *", "timezone": "America/New_York"})
    world.run_until(world.now + 3 * HOUR)
    assert hours(world) == [1, 1, 2]


@pytest.mark.parametrize(
    ("rule", "made", "missed"),
    [({}, [5], 4), ({"missed": "skip"}, [], 5), ({"missed": "all"}, [1, 2, 3, 4, 5], 0)],
)
def test_c30_five_runs_fall_due_while_no_server_runs(rule, made, missed):
    world = hourly(**rule)
    world.restart(world.now + 5 * HOUR)
    while running := world.running():
        [only] = running
        world.end(only)

    assert hours(world) == made
    assert world.named("s").progress.missed == missed
    noted = [event.message for event in world.events if event.kind == "missed"]
    assert [note.partition(" to ")[0] for note in noted] == bool(missed) * [
        f"{missed} runs due from 2027-01-01 01:00 UTC"
    ]


def test_a_schedule_says_in_its_own_zone_when_it_is_next_due():
    world = Virtual(at("2027-01-01T00:00Z"))
    world.submit("s", schedule={"cron": "30 2 * * *", "timezone": "Europe/Paris"})
    assert world.named("s").reason == "next due at 2027-01-01 02:30 CET"


def test_years_of_missed_seconds_still_give_the_latest_run():
    world = Virtual(at("2027-01-01T00:00Z"))
    world.submit("s", schedule="* * * * * *")
    world.restart(at("2030-01-01T00:00:00.5Z"))
    assert due_times(world) == ["2030-01-01T00:00:00+00:00"]


@pytest.mark.parametrize(
    ("overlap", "while_busy", "afterwards"),
    [
        ("skip", [1], [1]),
        ("wait", [1], [1, 3]),
        ("replace", [1], [1, 3]),
        ("allow", [1, 2, 3], [1, 2, 3]),
    ],
)
def test_runs_fall_due_while_the_first_goes_on(overlap, while_busy, afterwards):
    world = hourly(overlap=overlap)
    world.run_until(world.now + 3 * HOUR, finishing=False)
    assert hours(world) == while_busy
    assert (world.named("s-1").ending is Outcome.CANCELLED) == (overlap == "replace")
    world.end("s-1")
    assert hours(world) == afterwards


def test_a_paused_schedule_makes_up_for_nothing():
    world = hourly(missed="all")
    world.engine.parents.pause("s", "paused", world.now)
    world.restart(world.now + 5 * HOUR)
    assert world.named("s").state == "suspended"
    world.engine.parents.resume("s", "resumed", world.now)
    world.run_until(world.now + HOUR)
    assert hours(world) == [6]


@pytest.mark.parametrize("shape", [{}, {"array": 2}, {"jobs": [{"name": "j", "command": "x"}]}])
@pytest.mark.parametrize(
    ("instead", "reason"),
    [({"name": "b"}, "there is no queue 'a'"), ({"name": "a", "state": "draining"}, "no new jobs")],
)
def test_a_schedules_runs_fail_while_its_queue_takes_no_jobs(shape, instead, reason):
    world = Virtual(at("2027-01-01T00:30Z"))
    usual = QueueConfig.parse({"queues": [{"name": "a"}]})
    world.engine.set_queues(usual, world.now)
    world.submit("s", queue="a", schedule="@hourly", **shape)

    world.engine.set_queues(QueueConfig.parse({"queues": [instead]}), world.now)
    world.run_until(world.now + HOUR)
    world.restart()
    world.engine.set_queues(usual, world.now)
    world.run_until(world.now + HOUR)

    refused, later = world.named("s-1"), world.named("s-2")
    assert (refused.state, refused.started_at, later.state) == ("failed", None, "succeeded")
    assert reason in refused.reason
    assert (world.named("s").progress.failed, world.named("s").progress.succeeded) == (1, 1)


def test_a_scheduled_run_that_fits_no_node_waits_for_one():
    world = hourly()
    world.engine.set_node(Node("n", Resources({"cpu": 500})), world.now)

    world.run_until(world.now + HOUR)

    assert world.named("s-1").state == "queued"


def test_an_array_with_no_cap_fills_the_nodes_and_queues_only_a_few_more():
    world = Virtual(cpus=250)
    world.submit("a", array=1_000_000)
    assert (len(world.running()), len(world.made)) == (250, 250 + LOOKAHEAD)


def test_a_suspended_workflow_stops_its_members_and_makes_no_more_until_it_is_resumed():
    world = Virtual()
    fan = {"name": "fan", "command": "x", "array": {"count": 3, "parallel": 2}}
    world.submit("w", jobs=[fan, {"name": "join", "command": "x", "after": "fan"}])
    world.engine.suspend(world.named("w"), "suspended", world.now)
    world.end("fan-0", Outcome.STOPPED)
    world.end("fan-1", Outcome.STOPPED)
    world.engine.cancel("w-0-0", "frees a place", world.now)
    world.restart()
    assert (world.named("w").state, world.running(), len(world.made)) == ("suspended", [], 4)

    world.engine.resume(world.named("w"), "resumed", world.now)
    world.settle()
    assert world.running() == ["fan-1", "fan-2"]


def test_one_failure_among_several_is_enough_and_a_skip_is_handed_on():
    world = Virtual()
    for name in "abc":
        world.submit(name)
    world.submit("alert", after_failure=["a", "b"])
    world.submit("unneeded", after_failure=["b", "c"])
    world.submit("page", after="unneeded")
    world.end("a", Outcome.FAILED)
    assert "alert" not in world.running()
    world.end("b")
    world.end("c")
    assert world.running() == ["alert"]
    assert (world.named("unneeded").skipped, world.named("page").skipped) == (True, True)


def test_a_rerun_leaves_out_a_handler_whose_job_succeeded_and_what_needs_that_handler():
    jobs = [
        {"name": "good"},
        {"name": "bad"},
        {"name": "repair", "after_failure": "good", "after_end": "bad"},
        {"name": "check", "after": ["repair", "bad"]},
        {"name": "last", "after": ["good", "bad"]},
    ]
    spec = resolved({"jobs": [job | {"command": "x"} for job in jobs]})
    rest = reruns.rest_of_workflow(
        Job("w", spec, Submitter("ann"), "q", 0), {n: spec.jobs[n] for n in (1, 3, 4)}
    )
    assert [(job.name, job.after) for job in rest.jobs] == [("bad", ()), ("last", ("bad",))]


@settings(max_examples=60)
@given(st.lists(st.sampled_from(["succeed", "fail", "restart", "withdraw", "cancel"]), max_size=25))
def test_a_sweep_of_graphs_makes_each_member_once_and_its_counts_add_up(steps):
    jobs = [
        {"name": "fan", "command": "x", "array": {"count": 3, "parallel": 2}},
        {"name": "join", "command": "x", "after": "fan"},
        {"name": "alert", "command": "x", "after_failure": "join"},
    ]
    world = Virtual(cpus=3)
    world.submit("w", array={"count": 4, "parallel": 2}, jobs=jobs)
    for step in [*steps, *["succeed"] * 20]:
        if step == "restart":
            world.restart()
        elif step in ("withdraw", "cancel"):
            world.engine.cancel("w-3" if step == "withdraw" else "w-0", "no", world.now)
            world.settle()
        elif live := [job for job in world.engine.jobs.values() if job.live]:
            world.end(live[0].id, Outcome.FAILED if step == "fail" else Outcome.SUCCEEDED)
        assert sum(j.member_of == "w" and not j.state.finished for j in world.jobs.values()) <= 2

    assert len(world.made) == len(set(world.made))
    assert not world.engine.jobs
    assert not world.engine.parents.jobs
    for parent in (job for job in world.jobs.values() if job.progress):
        members = [job for job in world.jobs.values() if job.member_of == parent.id]
        assert parent.progress.ended == len(members)
        fine = sum(job.state == "succeeded" or job.skipped for job in members)
        assert (parent.state == "succeeded") == (fine == parent.members)
