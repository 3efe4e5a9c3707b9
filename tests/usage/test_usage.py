"""Real tasks, measured by a real server."""

import csv
import sys
from contextlib import closing

import pytest

from muster.model.state.job import Usage
from muster.model.usage.measurements import Measurements
from muster.model.views.usage import Amounts
from muster.store import Store
from muster.store.tables import jobs
from tests.support.installation import HOLD, Installation
from tests.support.waiting import until

MIB = 2**20
BUSY = "import os\nheld = b'x' * 100 * 2**20\nwhile not os.path.exists('release'): pass"


@pytest.fixture(scope="module")
def priced(tmp_path_factory):
    prices = "cpu=3600,currency=EUR"  # so that the cost is in seconds
    muster = Installation(
        tmp_path_factory.mktemp("usage"), "cpu=4,memory=8Gi", MUSTER_PRICES=prices
    )
    yield muster
    muster.close()


def test_a_running_job_is_measured_charged_and_seen_in_its_queue(priced):
    client = priced.client
    queues = [{"name": "lab", "guaranteed": {"cpu": 1}}, {"name": "other"}]
    client.apply_queues({"queues": queues})
    asked = {"cpu": 3, "memory": "1Gi"}
    job = priced.submit([sys.executable, "-c", BUSY], queue="lab", resources=asked)
    waiter = priced.submit(HOLD, queue="other", resources={"cpu": 4})

    until(lambda: max(client.job_usage(job).used.memory, default=0) > 100 * MIB, "a sample")
    seen = client.job_usage(job)
    assert (set(seen.requested.cpu), set(seen.requested.memory)) == ({3}, {1024 * MIB})
    assert 0 < max(seen.used.cpu) < 1.2
    assert client.usage(queue="lab").total.jobs == 1
    assert client.usage(queue="lab").total.cost >= seen.totals.cost > 0
    now = [(s.name, s.fair_share.cpu, s.borrowed.cpu, s.waiting.cpu) for s in client.queue_shares()]
    assert now == [("", 4, 0, 4), ("lab", 2, 2, 0), ("other", 2, 0, 4)]
    until(lambda: any(client.queue_history("other").waiting.cpu), "the queue's history")
    assert client.queue_history("lab").capacity.cpu[-1] == 4

    client.cancel(waiter)
    priced.release()
    done = priced.wait(job)
    times = {event.kind: event.at for event in done.events}
    seconds = (done.finished_at - times["placed"]).total_seconds()
    priced.kill_server()
    report = priced.json("usage", "--by", "queue")
    [row] = report["rows"]
    assert (row["queue"], row["jobs"], report["currency"]) == ("lab", 1, "EUR")
    assert row["cost"] == pytest.approx(3 * seconds, abs=1e-3)
    assert 0 < row["cpu_used"] < 0.4
    [line] = csv.DictReader(priced.run("usage", "--csv", "--since", "2h").stdout.splitlines())
    assert (line["user"], float(line["cost"])) == (done.user, row["cost"])
    assert f"{row['cost']:,.2f}" in priced.run("usage").stdout
    assert " of 1Gi" in priced.run("usage", job.id).stdout


def test_status_points_out_a_request_far_above_the_use(priced):
    priced.client.apply_queues({"queues": [{"name": "lab"}, {"name": "spare"}]})
    job = priced.finish("true", queue="spare", resources={"cpu": 4})
    assert job.advice == ()
    hour = Measurements()
    hour.add_sample(0, 3600, {"worker": [(Amounts(4), Usage(cpu=0.2))]})
    with closing(Store(priced.home.database)) as store:
        store.measurements.add({job.id: hour})
        with store.transactions.writing() as connection:
            connection.execute(jobs.update().where(jobs.c.id == job.id).values(started_at=0))
    add_sample = "Note: it asks for 4 CPUs, and used 0.2 on average; try cpu: 1."
    assert add_sample in priced.run("status", job.id).stdout


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--since", "30"], "like 7d"),
        (["--since", "2026-13-01"], "is no time"),
        (["--since", "1d", "--until", "2d"], "--since: must be before"),
        (["--by", "users"], "did you mean 'user'"),
        (["--by", "day", "--since", "900d"], "400 days"),
        (["train", "--csv"], "leave out JOB"),
    ],
)
def test_bad_requests_are_explained(priced, arguments, words):
    assert words in priced.run("usage", *arguments, code=2).stderr
