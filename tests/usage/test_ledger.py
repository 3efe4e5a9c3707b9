"""The engine's charges through both databases, on a virtual clock."""

import random
from collections import Counter
from contextlib import closing
from datetime import UTC, datetime
from operator import attrgetter

import pytest
from sqlalchemy import func, select

from muster.accounting import allocations, charges, reports
from muster.accounting.allocations import AllocationTotals
from muster.engine import Engine
from muster.model.auth.visibility import Visibility, is_within
from muster.model.errors import NotFound
from muster.model.node import Node
from muster.model.queue.prices import Prices
from muster.model.queue.spec import QueueConfig
from muster.model.resources import Resources
from muster.model.state.job import AttemptEnded, Outcome, Submitter, Usage
from muster.model.usage import ledger
from muster.model.usage.ledger import DAY, HOUR, Charge, HourlyAllocation, LedgerKey, Sums
from muster.model.usage.measurements import Measurements
from muster.model.views.usage import Amounts, Grouping, QueueShare
from muster.store import Commit, NewJob, Store, tables
from muster.store.usage import queue_history
from muster.store.usage.daily_usage import DailyUsage
from tests.support.jobs import resolved

START = 20_000 * DAY
NODE = Node("n", Resources.parse({"cpu": 1000, "memory": "1000Gi", "gpu": 100}))


def date_of(moment):
    return datetime.fromtimestamp(moment, UTC).date()


class Books:
    def __init__(self, store):
        self.store, self.engine = store, Engine(START)
        self.engine.set_node(NODE, START)
        self.allocations = AllocationTotals([], {})

    def start(self, job_id, at, user="ann", replicas=1, queue=None, **resources):
        fields = {"command": "ls", "replicas": replicas, "resources": resources}
        spec = resolved(fields | ({"queue": queue} if queue else {}))
        job = self.engine.submit(job_id, spec, Submitter(user), at)
        self._commit(at, [NewJob(job)])
        return job

    def end(self, job, at, tasks=None):
        for a in [*job.attempts.values()][:tasks]:
            self.engine.report(
                AttemptEnded(job.id, a.role, a.index, 1, at, Outcome.SUCCEEDED, 0), at
            )
        self._commit(at, [])

    def report(self, since, until, now, by=(Grouping.USER,), prices=None, depth=None):
        period = ledger.widen(since, until, now)
        sums = self.store.ledger.between(period, now, daily=Grouping.DAY in by)
        return reports.report(sums, period, by, depth, prices)

    def _commit(self, now, new):
        made = self.engine.decide(now)
        placed = [attempt for _, attempts in made.starts for attempt in attempts]
        self.store.commit(Commit(new, placed, made.jobs, made.attempts, charges=charges.of(made)))
        self.allocations.notice(made)


@pytest.fixture
def books(database):
    with closing(Store(database)) as store:
        yield Books(store)


def test_hours_are_counted_once_while_a_job_runs_ends_is_settled_and_expires(books):
    def hours(now):
        prices = Prices.parse("cpu=1,memory=0.5,gpu=10,gpu:H100=100")
        row = books.report(START, START + DAY, now, prices=prices).total
        return row.jobs, row.cpu_hours, row.memory_hours, row.gpu_hours, row.cost

    books.store.ledger.note_gpu_models({"n": "NVIDIA-H100"})
    job = books.start("j", START + 1800, replicas=2, memory="4Gi", gpu=0.5)  # and 1 CPU, unstated
    assert hours(START + 1800 + HOUR) == (1, 2, 8, 1, 106)
    end = START + 1800 + 3 * HOUR
    books.end(job, end)
    assert hours(end + 9) == (1, 6, 24, 3, 318)
    assert sum(s.cpu for s in books.store.ledger.of_job("j", end + 9).values()) == 6 * HOUR
    for _ in range(2):
        assert not books.store.ledger.settle(end)
        assert hours(end + 9) == (1, 6, 24, 3, 318)
    books.store.retention.delete(["j"])
    with pytest.raises(NotFound):
        books.store.find("j")
    assert hours(end + 9) == (1, 6, 24, 3, 318)


def test_any_period_agrees_with_a_plain_sum(books):
    rng, now, runs = random.Random(6), START + 90 * DAY, []
    for number in range(30):
        user, start, cpu = rng.choice("abc"), rng.uniform(START, now - DAY), rng.randint(1, 9)
        end = min(start + rng.expovariate(1 / (5 * DAY)), now)
        job = books.start(f"j{number}", start, user, cpu=cpu)
        if end < now:
            books.end(job, end)
        if number % 7 == 0:  # so that some are settled, and some are not
            books.store.ledger.settle(now)
        runs.append((user, start, end, cpu))
    for _ in range(20):
        since, until = (START + n * HOUR for n in sorted(rng.sample(range(92 * 24), 2)))
        expected = Counter()
        for user, start, end, cpu in runs:
            expected[user] += cpu * max(min(end, until) - max(start, since), 0) / HOUR
        report = books.report(since, until, now)
        assert {r.user: r.cpu_hours for r in report.rows} == pytest.approx(+expected, abs=1e-5)
        assert report.total.jobs == sum(since <= end < until for _, _, end, _ in runs)
        days = books.report(since, until, now, by=[Grouping.DAY]).rows
        assert sum(day.cpu_hours for day in days) == pytest.approx(expected.total(), abs=1e-3)


@pytest.mark.parametrize("by", ["user", "queue"])
@pytest.mark.parametrize(("shift", "ago"), [(0, 0), (-9, 0), (5, 7)], ids=["utc", "east", "west"])
def test_the_last_days_agree_with_the_full_report_with_a_leader_and_without(books, by, shift, ago):
    def leader(look_at_store):
        look_at_store()
        return books.allocations.held(now)

    def regrouped(sums, key):
        found = Counter()
        for account, each in sums.items():
            for field, amount in each._asdict().items():
                found[*key(account), account.gpu_model if field == "gpu" else "", field] += amount
        return +found

    rng, now = random.Random(2), START + 40.3 * DAY
    teams = [{"name": "red", "queues": [{"name": "x"}, {"name": "y"}]}, {"name": "reds"}]
    books.engine.set_queues(QueueConfig.parse({"queues": teams}), START)
    books.store.ledger.note_gpu_models({"n": "H100"})
    books.allocations = AllocationTotals([], books.store.ledger.gpu_models())
    for number, start in enumerate(sorted(rng.uniform(START, now) for _ in range(40))):
        user, queue = rng.choice("abc"), rng.choice(["red.x", "red.y", "reds"])
        job = books.start(f"j{number}", start, user, 2, queue, memory="1Gi", gpu=number % 2)
        books.allocations.catch_up()
        books.end(job, rng.uniform(start, now), tasks=number % 3)  # none, one or both
        if number % 7 == 0:
            books.store.ledger.settle(now)

    period, apart = (START + 11 * DAY, START + 41 * DAY), {"a", "red.x"}
    period = period[0] + shift * HOUR, period[1] + shift * HOUR - ago * DAY
    midnights = tuple(range(period[0], period[1] + 1, DAY))
    operator = Visibility("root", everything=True)
    for scope, queue in ((operator, ""), (operator, "red"), (Visibility("b", ("red.x",)), "")):
        full = {
            key._replace(at=day - shift * HOUR): sums
            for day in midnights[:-1]
            for key, sums in books.store.ledger.between(
                (day, day + DAY), now, wanted=scope.holds
            ).items()
        }
        full = {a: sums for a, sums in full.items() if not queue or is_within(a.queue, queue)}
        name_of = attrgetter(by)
        in_all = regrouped(full, lambda a, name_of=name_of: [name_of(a)])
        daily = regrouped(full, lambda a, n=name_of: [a.at, n(a) if n(a) in apart else ""])
        for source in (leader, None):
            totals = {}
            days = DailyUsage(date_of(START + 11 * DAY), midnights, by, scope, queue).read(
                books.store.transactions,
                now,
                lambda sums, t=totals: t.update(sums) or apart,
                source,
            )
            assert regrouped(totals, lambda a: [a.user or a.queue]) == pytest.approx(in_all)
            assert regrouped(days, lambda a: [a.at, a.user or a.queue]) == pytest.approx(daily)


def test_a_job_that_ends_just_after_the_leader_has_answered_is_counted_once(books):
    def leader(look_at_store):
        look_at_store()
        held = books.allocations.held(START + HOUR)
        books.end(job, START + HOUR)
        return held

    job = books.start("j", START, cpu=3)
    wanted = DailyUsage(date_of(START), (START, START + DAY), "user", Visibility("ann"))
    days = wanted.read(books.store.transactions, START + HOUR, lambda _: {"ann"}, leader)
    assert days == {LedgerKey(START, "ann", ""): Sums(jobs=1, cpu=3 * HOUR)}
    assert books.allocations.held(START + HOUR).allocations == {}


def test_jobs_that_run_already_are_taken_in_a_few_at_a_time(books, monkeypatch):
    monkeypatch.setattr(allocations, "_FIRST_SEEN_AT_ONCE", 2)
    jobs = [books.start(f"j{number}", START, cpu=1) for number in range(5)]
    books.allocations = AllocationTotals(jobs, {})
    assert books.allocations.held(START) is None
    for job in (jobs[0], jobs[-1]):  # one that it has yet to see, and one that it has seen
        books.end(job, START)
    assert books.allocations.held(START) is None
    assert [*books.allocations.held(START).allocations.values()] == [
        HourlyAllocation(jobs=3, cpu=3000)
    ]


def test_old_hours_give_way_to_days_and_queues_merge_into_teams(books):
    def charge(user, queue, at):
        entry = Charge(user, queue, at, at + HOUR, cpu=1000)
        books.store.commit(Commit(charges=[entry]))
        books.store.ledger.settle(at + HOUR)

    now = START + 200 * DAY
    charge("ann", "team.a", START + HOUR)
    charge("odd\udc80\0", "team.b", now - HOUR)
    old = books.report(START + 5 * HOUR, START + 6 * HOUR, now)
    assert (old.since.timestamp(), old.until.timestamp()) == (START, START + DAY)
    assert old.total.cpu_hours == 1
    teams = books.report(0, now, now, by=[Grouping.QUEUE], depth=1).rows
    assert [(row.queue, row.cpu_hours) for row in teams] == [("team", 2)]
    assert count(books, tables.usage, tables.usage.c.span == HOUR) == 1


def test_measurements_add_up_and_leave_their_sums_behind(books):
    job = books.start("j", START, cpu=4)
    for minute, cpu in enumerate((1, 2)):
        news, at = Measurements(), START + minute * 60
        news.add_sample(at, at + 60, {"worker": [(Amounts(4), Usage(cpu, memory=99))]})
        books.store.measurements.add({"j": news, "expired": news})
    assert books.store.measurements.of("j").roles["worker"].cpu == 180
    books.end(job, START + 120)
    books.store.retention.delete(["j"])
    assert books.store.measurements.of("j") == Measurements()
    total = books.report(START, START + HOUR, START + HOUR).total
    assert (total.cpu_used, total.memory_used, total.gpu_used) == (0.375, None, None)


def share(name, gpus, running=1):
    used = Amounts(gpu=gpus)
    return QueueShare(
        name=name, running=running, waiting_jobs=0, guaranteed=Amounts(gpu=2 if name else 16),
        fair_share=used, used=used, borrowed=Amounts(), waiting=Amounts(),
    )  # fmt: skip


def test_a_queues_history_is_a_mean_over_time_and_is_bounded(books, monkeypatch):
    history = books.store.queue_history
    history.add([share("", 8), share("a", 8), share("idle", 0, running=0)], START, START + 90)
    seen = history.of("a", START, START + 200, now=START + 300)
    assert (seen.step, seen.used.gpu, seen.running) == (60, [8, 4, 0, 0], [1, 0.5, 0, 0])
    assert (seen.guaranteed.gpu, seen.capacity.gpu) == ([2] * 4, [16] * 4)
    assert history.of("a", START, START + 1, now=START + 100, step=HOUR).used.gpu == [8]
    assert history.of("a", START, START + 1, now=START + 9 * DAY).used.gpu == [0.2]
    assert count(books, tables.queue_history, tables.queue_history.c.queue == "idle") == 0

    monkeypatch.setattr(queue_history, "MAX_QUEUES", 3)
    later = START + 900 * DAY
    history.add([*(share(f"a.u{n}", n) for n in range(9)), share("a", 9)], later, later + 60)
    assert count(books, tables.queue_history) == 3 * len(queue_history.KEPT_FOR)
    assert [history.of(q, later, later, later).used.gpu for q in ("a", "a.u8")] == [[9], [8]]


def count(books, table, *where):
    with books.store.transactions.reading() as connection:
        return connection.scalar(select(func.count()).select_from(table).where(*where))
