"""The pure parts: shares, series, advice, prices and CSV."""

import csv
import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from muster import InvalidInput
from muster.accounting import advice, reports, shares
from muster.accounting.shares import Demand
from muster.model.queue.prices import Prices
from muster.model.resources import Resources
from muster.model.server_settings import Settings
from muster.model.state.job import Job, JobState, Submitter, Usage
from muster.model.usage import ledger
from muster.model.usage.ledger import HOUR, LedgerKey, Sums
from muster.model.usage.measurements import MAX_POINTS, Measurements
from muster.model.views.scheduler import QueueStatus
from muster.model.views.usage import Amounts, Grouping
from tests.support.jobs import resolved

GIB = 2**30
DEMANDS = st.builds(Demand, st.integers(1, 5), st.integers(0, 50), st.integers(0, 100))


@given(st.integers(0, 300), st.lists(DEMANDS, max_size=6))
def test_a_division_uses_the_capacity_keeps_guarantees_and_follows_weights(capacity, demands):
    parts = list(zip(shares.divide(capacity, demands), demands, strict=True))
    assert sum(p for p, _ in parts) == pytest.approx(min(capacity, sum(c.wanted for c in demands)))
    assert all(0 <= part <= demand.wanted for part, demand in parts)
    if sum(min(c.guaranteed, c.wanted) for c in demands) <= capacity:
        assert all(part >= min(c.guaranteed, c.wanted) - 1e-9 for part, c in parts)
    unsatisfied = [part / c.weight for part, c in parts if part < c.wanted - 1e-9]
    above_guarantee = [part / c.weight for part, c in parts if part > c.guaranteed + 1e-9]
    assert max(above_guarantee, default=0) <= min(unsatisfied, default=math.inf) + 1e-9


def test_fair_shares_go_down_the_tree():
    def queue(name, used=0, guaranteed=0, **more):
        amounts = {"used": used, "guaranteed": guaranteed}
        return QueueStatus(name=name, **{k: {"gpu": n} for k, n in amounts.items()}, **more)

    queues = [
        queue("a", used=12, guaranteed=4),
        queue("a.x", used=12, weight=3),
        queue("a.y"),
        queue("b", used=2, weight=2, max=Resources({"gpu": 6000})),
        queue("idle", guaranteed=8),
    ]
    waiting = {"a.y": {"gpu": 9000}, "b": {"gpu": 50_000}}
    found = shares.of_queues(queues, waiting, {"gpu": 14_000})
    assert {s.name: (s.fair_share.gpu, s.borrowed.gpu, s.waiting.gpu) for s in found} == {
        "": (14, 0, 59),
        "a": (8, 8, 9),
        "a.x": (6, 12, 0),
        "a.y": (2, 0, 9),
        "b": (6, 2, 50),
        "idle": (0, 0, 0),
    }


@given(st.integers(0, 3000), st.integers(0, 3000))
def test_spans_cover_a_period_exactly_once(first, length):
    since, until = first * HOUR, (first + length) * HOUR
    runs = list(ledger.cover(since, until, ledger.SPANS))
    hours = sorted(at for _, start, end in runs for at in range(start, end, HOUR))
    assert hours == list(range(since, until, HOUR))
    assert all(start % span == end % span == 0 for span, start, end in runs)
    assert sum((end - start) // span for span, start, end in runs) < 90


def test_a_long_series_stays_bounded_and_keeps_its_sums_peaks_and_gaps():
    whole, asked = Measurements(), Amounts(4, 8 * GIB, 0)
    for hour in (0, 1, 2, 20):  # saved piece by piece
        piece = Measurements()
        for at in range(hour * HOUR, (hour + 1) * HOUR, 10):
            used = Usage(cpu=hour, memory=(7 if at == 5000 else 1) * GIB)
            piece.add_sample(at, at + 10, {"worker": [(asked, used)] * 2})
        whole.extend(piece)
    assert MAX_POINTS / 2 < len(whole.points) <= MAX_POINTS
    assert whole.sums().cpu_used == sum(p.cpu for p in whole.points.values()) == 2 * 23 * HOUR
    shown = reports.of_job(job_with(cpu=4), {}, whole, None)
    assert not [at for at in shown.at if 3 * HOUR <= at < 20 * HOUR - shown.step]
    assert sorted(shown.used.memory)[-2:] == [2 * GIB, 14 * GIB]
    assert (shown.used.cpu[-1], set(shown.requested.cpu), set(shown.used.gpu)) == (40, {8}, {None})


def job_with(state=JobState.SUCCEEDED, **resources):
    spec = resolved({"command": "ls", "replicas": 2, "resources": resources})
    return Job("j", spec, Submitter("ann"), "q", 0.0, state=state)


def advised(job, *tasks, seconds=120):
    measured, asked = Measurements(), ledger.amounts(job.spec.roles["worker"].request)
    measured.add_sample(0, seconds, {"worker": [(asked, used) for used in tasks]})
    return advice.advise(job, measured)


def test_only_a_request_far_above_the_busiest_task_is_pointed_out():
    job, lazy = job_with(cpu=16, memory="64Gi", gpu=2), Usage(1.1, 2 * GIB, gpu=0.06)
    assert advised(job, lazy, lazy) == (
        "it asks for 16 CPUs a task, and used 1.1 on average; try cpu: 2",
        "it asks for 64Gi of memory a task, and used at most 2Gi; try memory: 3Gi",
        "it asks for 2 GPUs a task, 3% busy on average",
    )
    assert advised(job, lazy, Usage(6, GIB, peak_memory=20 * GIB, gpu=1.5)) == ()
    assert advised(job, lazy, seconds=30) == ()
    assert advised(job_with(JobState.FAILED, cpu=16), lazy) == ()
    assert len(advised(job_with(JobState.RUNNING, cpu=16), lazy, seconds=900)) == 1
    assert advised(job_with(cpu=1, memory="1Gi", gpu=1), Usage(0.0, 2**20)) == ()


def test_a_gpu_is_priced_by_the_longest_name_that_fits():
    prices = Prices.parse("\ufeff CPU = .5, gpu=1,\r\ngpu:A10=2, gpu:h100=4, gpu:H100-NVL=5,")
    models = ("NVIDIA A10", "NVIDIA-A100", "NVIDIA-H100-80GB", "NVIDIA H100 NVL", "")
    assert (prices.cpu, [*map(prices.of_gpu, models)]) == (0.5, [2, 1, 4, 5, 1])


@pytest.mark.parametrize(
    ("written", "words"),
    [
        ("cpus=1", "did you mean 'cpu'"),
        ("cpu=0,03", "has no price"),
        ("gpu=$2", "must be a number"),
        ("gpu=nan", "must be a number"),
        ("cpu=-1", "must be a number"),
        ("cpu:arm=1", "no model of GPU"),
        ("cpu=1,cpu=2", "twice"),
    ],
)
def test_bad_prices_are_refused(written, words):
    with pytest.raises(InvalidInput, match=f"MUSTER_PRICES.*{words}"):
        Settings.read({"MUSTER_PRICES": written})


def test_names_stay_text_in_a_spreadsheet():
    names = ["=1+1", "+a", "-a", "@a", " =a", "\t=a", "a;=b", 'a,"b"\n=c', "zoë-b@example.org"]
    sums = {LedgerKey(0, name, "q"): Sums(1.0, 0.036 * (99 - n)) for n, name in enumerate(names)}
    by = [Grouping.USER]
    text = reports.as_csv(reports.report(sums, (0, HOUR), by, None, None), by)
    rows = list(csv.DictReader(text.splitlines(keepends=True)))
    assert [row["user"] for row in rows] == [
        "'=1+1", "'+a", "'-a", "'@a", "' =a", "\t'=a", "a;'=b", 'a,"b"\n\'=c', "zoë-b@example.org",
    ]  # fmt: skip
    assert (rows[0]["cpu_hours"], rows[0]["gpu_hours"], rows[0]["cost"]) == ("0.00099", "0", "")
    assert "queue" not in rows[0]
