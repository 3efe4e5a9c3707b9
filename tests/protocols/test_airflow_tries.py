"""How the tries of an Airflow task map to jobs. This part needs no Airflow."""

import pytest

from muster.airflow.runs import TaskClient, lines
from muster.model.views.stream import Closed, Happened, Output

pytestmark = pytest.mark.xdist_group("protocols")


@pytest.fixture
def client(shared):
    with TaskClient(shared.url, shared.token("eli")) as made:
        yield made


def test_a_retry_takes_over_the_job_before_unless_that_failed(client):
    def job_for(tries, task="load", command="sleep 600"):
        return client.job_for_try(task, tries, {"command": command})

    first = job_for(1)
    assert job_for(1).id == job_for(2, command="sleep 602").id == first.id
    assert job_for(1, task="other").id != first.id

    client.cancel(first)
    second = client.wait(job_for(3, command="true"))

    assert (second.state, client.status(first).state) == ("succeeded", "cancelled")
    assert job_for(4).id == second.id


def test_a_stream_becomes_whole_lines():
    pieces = [("a-0", b"one \xc3"), ("b-0", b"other\n"), ("a-0", b"\xa9\r\nlast")]
    records = [Output(task, 1, 0, data) for task, data in pieces]
    records += [Closed("a-0", 1), Closed("b-0", 1), Happened(1, "succeeded", "done")]
    assert list(lines(records)) == ["[b-0] other", "[a-0] one é", "[a-0] last", "muster: done"]
