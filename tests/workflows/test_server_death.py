"""Each job, member and scheduled run is made once, however often the server is killed."""

import sys
from collections import Counter
from datetime import datetime

import pytest

import muster as sdk
from tests.crashes import mortal_server
from tests.crashes.test_server_death import answers
from tests.support.ports import reserve_port
from tests.support.waiting import until

STEP = "echo $MUSTER_JOB_NAME >> journal; echo out $MUSTER_JOB_NAME"
GRAPH = [
    {"name": "first", "command": STEP},
    {"name": "fan", "command": STEP, "after": "first", "array": {"count": 6, "parallel": 2}},
    {"name": "pair", "command": STEP, "after": "fan", "replicas": 2},
]
EXPECTED = Counter(["first", *(f"fan-{index}" for index in range(6)), "pair", "pair"])


def start_dying(muster, deaths):
    script = (sys.executable, "-P", mortal_server.__file__)
    log = muster.directory / "deaths"
    with log.open("w") as causes, log.with_name("errors").open("w") as errors:
        return muster.spawn(
            deaths, str(reserve_port()), command=script, stdout=causes, stderr=errors
        )


def lines(muster, name):
    path = muster.directory / name
    return path.read_text().splitlines() if path.exists() else []


@pytest.mark.parametrize("deaths", ["before commit", "after commit"])
def test_a_graph_with_an_array_under_a_server_that_dies_at_every_commit(install, deaths):
    muster = install()
    start_dying(muster, deaths)
    url = until(lambda: (card := muster.home.running_server()) and card.url, "the first server")

    with sdk.Client(url, muster.home.token()) as client:
        until(lambda: answers(client), "a first answer")
        graph = client.submit(jobs=GRAPH, directory=muster.directory, env=muster.mark)
        streamed = [r.data for r in client.stream(graph) if isinstance(r, sdk.Output)]
        assert [(job.id, job.state) for job in client.jobs()] == [(graph.id, "succeeded")]

    assert Counter(lines(muster, "journal")) == EXPECTED
    assert Counter(b"".join(streamed).decode().split()[1::2]) == EXPECTED
    assert set(lines(muster, "deaths")) == {deaths}
    assert "Traceback" not in "".join(lines(muster, "errors"))


def test_each_due_time_makes_one_run_under_a_dying_server(install):
    muster = install()
    rules = {"cron": "* * * * * *", "missed": "all", "overlap": "allow"}
    schedule = muster.submit("echo $MUSTER_SCHEDULED_AT >> ticks", schedule=rules)
    muster.kill_server()
    mortal = start_dying(muster, "before commit")
    until(lambda: len(lines(muster, "deaths")) >= 3 and len(lines(muster, "ticks")) >= 3)
    mortal.kill()
    mortal.wait()
    until(lambda: not muster.processes_of(mortal_server.__file__))
    until(lambda: muster.home.running_server() is None, "its lock to be released")

    muster.client.remove_schedule(schedule)
    runs = muster.wait(schedule).members
    due = sorted(int(datetime.fromisoformat(tick).timestamp()) for tick in lines(muster, "ticks"))
    assert due == [*range(due[0], due[0] + runs.total)]
