"""Many jobs in one request."""

import pytest

from muster import Conflict, InvalidInput, Refused
from muster.client import batches


def test_a_batch_runs_in_order_in_the_submit_context_and_is_taken_once(muster, monkeypatch):
    client = muster.client
    for name, value in muster.mark.items() | {("GREETING", "hello")}:
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(batches, "MAX_BATCH_SIZE", 2)
    jobs = [{"name": f"Batched-{n}", "command": f"echo $GREETING {n} >> out"} for n in range(3)]
    ids = client.submit_many(jobs, key="three", directory=muster.directory)
    assert client.submit_many(iter(jobs), key="three") == ids
    assert [muster.wait(job).name for job in ids] == [job["name"] for job in jobs]
    said = (muster.directory / "out").read_text().splitlines()
    assert sorted(said) == ["hello 0", "hello 1", "hello 2"]
    assert [job.id for job in client.jobs(search="batched")] == ids[::-1]
    with pytest.raises(Conflict, match="different jobs"):
        client.submit_many(jobs[1:], key="three")


@pytest.mark.parametrize(
    ("fields", "kind", "words"),
    [
        ({"comand": "x"}, InvalidInput, r"jobs\[1\].comand: unknown field"),
        ({"name": "no good"}, InvalidInput, r"jobs\[1\].name"),
        ({"resources": {"gpu": 64}}, Refused, r"jobs\[1\].*gpu"),
        ({"secrets": {"A": "absent"}}, Refused, r"jobs\[1\].secrets"),
        ({"after": "innocent"}, Refused, r"jobs\[1\].after.*same batch"),
        ({"schedule": "@daily"}, Refused, r"jobs\[1\].schedule"),
    ],
)
def test_one_bad_job_is_named_and_keeps_its_batch_out(muster, fields, kind, words):
    good = {"name": "innocent", "command": "true"}
    with pytest.raises(kind, match=words):
        muster.client.submit_many([good, good | fields])
    assert not list(muster.client.jobs(name="innocent"))


def test_an_error_in_a_later_batch_says_how_far_it_came(muster, monkeypatch):
    monkeypatch.setenv(*next(iter(muster.mark.items())))
    monkeypatch.setattr(batches, "MAX_BATCH_SIZE", 1)
    with pytest.raises(InvalidInput, match=r"jobs\[2\].command.*\nthe first 2 jobs were submitted"):
        muster.client.submit_many([{"command": "true"}, {"command": "true"}, {"command": ""}])


def test_large_jobs_go_in_smaller_batches():
    jobs = [{"command": "x" * 100_000}] * 100
    assert [len(batch) for batch in batches.split(jobs)] == [25] * 4
