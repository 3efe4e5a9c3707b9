"""Folding history into a week."""

from contextlib import closing
from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import pytest

from muster.accounting.best_time import best_time
from muster.model.state.job import Job, JobState, Submitter
from muster.model.usage.ledger import DAY, HOUR
from muster.model.views.usage import Curves, QueueHistory
from muster.store import Commit, NewJob, Store
from muster.store.jobs import recent
from tests.support.jobs import resolved

MONDAY = datetime(2025, 6, 2, tzinfo=UTC).timestamp()
NOW = MONDAY + 14 * DAY + 9.5 * HOUR


def history(load_at, since=MONDAY - HOUR, now=NOW):
    at = [float(moment) for moment in range(int(since), int(now), HOUR)]
    used, none = [100 * load_at(moment) for moment in at], Curves([], [], [])
    return QueueHistory(
        name="",
        step=HOUR,
        at=at,
        running=used,
        waiting_jobs=[],
        capacity=Curves([], [], [100.0] * len(at)),
        used=Curves([], [], used),
        **dict.fromkeys(("guaranteed", "fair_share", "borrowed", "waiting"), none),
    )


def hour_of_week(at):
    return int((at - MONDAY) // HOUR % 168)


def week(load_at, waits=(), zone="UTC"):
    return best_time(history(load_at), waits, "", None, ZoneInfo(zone), NOW)


def test_weeks_are_averaged_in_the_readers_time_zone():
    def load(at):
        return {MONDAY + 20 * HOUR: 0.2, MONDAY + 7 * DAY + 20 * HOUR: 0.4}.get(at, 0.9)

    found = week(load, zone="Asia/Tokyo")
    assert (found.best[0].day, found.best[0].hour, found.hours[24 + 5].load) == (1, 5, 0.3)
    assert found.best[0].next_at.timestamp() == MONDAY + 14 * DAY + 20 * HOUR
    assert found.now == 18


def test_a_short_wait_counts_for_more_than_a_low_load():
    loads = {50: 0.1, 100: 0.5}
    waits = [(MONDAY + h * HOUR, 0 if abs(h - 100) < 2 else 900) for h in range(168)] * 2
    found = week(lambda at: loads.get(hour_of_week(at), 0.9), waits)
    assert [time.day * 24 + time.hour for time in found.best[:2]] == [100, 50]
    assert (found.hours[50].wait, found.hours[50].jobs) == (900, 6)
    assert found.best_soon.next_at.timestamp() < NOW + DAY


def test_a_full_hour_in_which_nobody_submits_is_not_taken_for_a_good_one():
    waits = [(MONDAY + 10 * HOUR, 120)] * 5 + [(MONDAY + 30 * HOUR, 7200)] * 5
    found = week(lambda at: 0.4 if hour_of_week(at) == 10 else 1.0, waits)
    assert (found.best[0].hour, found.hours[80].wait) == (10, None)


def test_hours_before_the_first_job_are_unknown_and_not_idle():
    found = week(lambda at: 0.5 * (at >= NOW - 4 * HOUR))
    assert [(hour.hour, hour.load) for hour in found.hours if hour.load is not None] == [
        (7, 0.5),
        (8, 0.5),
    ]
    assert (week(lambda _: 0).since, week(lambda _: 0).best) == (None, [])


@pytest.mark.parametrize("sample", [5000, 10])
def test_waits_are_those_for_room_of_recent_jobs_in_a_queue(database, monkeypatch, sample):
    monkeypatch.setattr(recent, "_SAMPLE", sample)
    spec, jobs = resolved({"command": "x"}), []

    def add(queue, at, after=(), **fields):
        jobs.append(
            NewJob(Job(f"j{len(jobs)}", spec, Submitter("ann"), queue, at, **fields), after)
        )

    add("a.b", 50, started_at=51)
    for at in range(100, 200):
        for queue, wait in (("a.b", 5), ("a-b", 7), ("ab", 7)):
            add(queue, at, started_at=at + wait)
    add("c", 200)
    add("c", 201, state=JobState.CANCELLED)
    add("c", 202, after=("j0",), started_at=290)
    with closing(Store(database)) as store:
        assert recent.waits(store.transactions, "", 100, 300) == []
        store.commit(Commit(new_jobs=jobs))
        of_a, of_c, of_all = (recent.waits(store.transactions, q, 100, 300) for q in ("a", "c", ""))
        assert recent.start_of_last(store.transactions, 3) == 199
    assert {wait for _, wait in of_a} == {5}
    assert of_c == [(200, 100)]
    assert min(sample, 100) * 0.8 <= len(of_a) <= len(of_all) + 1 <= sample + 1
    assert min(of_a)[0] < 120 < 180 < max(of_a)[0]
    assert min(of_all)[0] == 100
