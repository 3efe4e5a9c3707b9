"""No job, however it came to be stored, stops the server or another job."""

import json
import sqlite3
from contextlib import closing

import httpx
import pytest

from muster import Conflict, MusterError, Refused, Unavailable
from tests.support.installation import HOLD
from tests.support.waiting import until

UNREADABLE = "its stored record cannot be read"
UNHANDLED = "the server cannot handle this job"
# Gives a server bugs that only jobs with these names meet.
BUGS = """
import os, sys

if "muster.server" in sys.orig_argv:
    from muster.engine import Engine
    from muster.lifecycle import Lifecycle

    def raising(method, name):
        def replacement(self, job, *rest):
            if job.spec.name.startswith(name):
                raise ZeroDivisionError(name)
            return method(self, job, *rest)

        return replacement

    def track(self, job, now, track=Engine._track):
        if os.path.exists(os.path.join(os.environ["MUSTER_HOME"], "bug-for-all")):
            raise ZeroDivisionError("any job")
        track(self, job, now)

    Engine._track = track
    for step in "place", "suspend":
        setattr(Lifecycle, step, raising(getattr(Lifecycle, step), f"bad-{step}"))
"""


def edit(muster, statement, *values):
    with closing(sqlite3.connect(muster.home.database)) as database, database:
        assert database.execute(statement, values).rowcount


def edit_spec(muster, job, path, value):
    statement = "UPDATE specs SET spec = json_set(spec, ?, json(?)) WHERE job = ?"
    edit(muster, statement, f"$.{path}", json.dumps(value), job.id)


def running(muster, **fields):
    job = muster.submit(HOLD, resources={"cpu": 0.1}, **fields)
    return muster.until_state(job, "running")


def readiness(muster):
    headers = {"Authorization": f"Bearer {muster.home.token()}"}
    probes = (f"{muster.home.running_server().url}/{name}" for name in ("healthz", "readyz"))
    return [httpx.get(url, headers=headers, trust_env=False).status_code for url in probes]


def test_rows_that_cannot_be_read_or_handled_fail_alone(install):
    muster = install()
    bystander, finished = running(muster), muster.finish("true")
    garbled, bad_column, bad_attempt, bad_rule = (running(muster, replicas=2) for _ in range(4))
    bad_link = running(muster, ports=["http"], links=["http"])
    service = muster.until_state(muster.submit(HOLD, service=True), "running")
    waiting, missing = (muster.submit("true", after=[bystander.id]) for _ in range(2))
    array = running(muster, array={"count": 3, "parallel": 1})
    sweep = running(muster, array=2)
    schedule = muster.submit("true", schedule="@yearly")
    dependent = muster.submit("true", after=[waiting.id])
    cleanup = muster.submit("echo cleaned > cleaned", after_failure=[garbled.id])
    muster.until_state(f"{sweep.id}-1", "running")
    muster.run("server", "stop")

    for job in garbled, waiting, finished, array:
        edit(muster, "UPDATE specs SET spec = '{\"name\": [' WHERE job = ?", job.id)
    edit(muster, "UPDATE specs SET spec = '[]' WHERE job = ?", f"{sweep.id}-0")
    edit(muster, "DELETE FROM specs WHERE job = ?", missing.id)
    edit(muster, "UPDATE jobs SET restart_state = '{\"restarts\": 1}' WHERE id = ?", bad_column.id)
    edit(muster, "UPDATE jobs SET service_state = 'no' WHERE id = ?", service.id)
    edit(muster, "UPDATE attempts SET devices = '{}' WHERE job = ?", bad_attempt.id)
    rule = {"role": "nobody", "per": "node", "required": True}
    edit_spec(muster, bad_rule, "roles.worker.anti_affinity", [rule])
    edit_spec(muster, bad_link, "links.http.port", "none")
    edit_spec(muster, schedule, "schedule.timezone", "Nowhere/Atlantis")

    assert muster.finish("true").state == "succeeded"
    assert readiness(muster) == [204, 204]
    unreadable = garbled, bad_column, bad_attempt, service, waiting, missing, array
    for jobs, reason in (unreadable, UNREADABLE), ((bad_rule, bad_link, schedule), UNHANDLED):
        for job in jobs:
            ended = muster.wait(job)
            assert (ended.state, ended.name, ended.reason[: len(reason)]) == (
                "failed", job.name, reason
            )  # fmt: skip
            assert muster.task_processes(job) == []
    assert muster.wait(f"{array.id}-0").state == "cancelled"
    assert muster.wait(dependent).state == "failed"
    assert muster.wait(cleanup).state == "succeeded"
    assert muster.client.status(finished).state == "succeeded"
    assert finished.id in muster.run("ls", "--all").stdout
    muster.run("status", garbled.id)
    muster.run("usage")
    with pytest.raises(Conflict, match=UNREADABLE):
        muster.client.rerun(garbled)

    muster.release()
    assert [(t.attempt, t.exit_code) for t in muster.wait(bystander).tasks] == [(1, 0)]
    counts = muster.wait(sweep).members
    assert (counts.succeeded, counts.failed) == (1, 1)


def test_a_job_that_makes_the_engine_raise_fails_alone(install, tmp_path):
    (tmp_path / "sitecustomize.py").write_text(BUGS)
    muster = install("cpu=2,memory=8Gi", PYTHONPATH=str(tmp_path))
    bystander = running(muster, name="bad-suspend")

    with pytest.raises(Refused, match=UNHANDLED):
        muster.submit("true", name="bad-place-now")
    assert [*muster.client.jobs(name="bad-place-now")] == []

    with pytest.raises(MusterError, match="ZeroDivisionError"):
        muster.client.suspend(bystander)

    # The request that frees the capacity is not the one at fault.
    blocker = muster.until_state(muster.submit(HOLD, resources={"cpu": 1.5}), "running")
    queued = muster.submit("true", name="bad-place-later", resources={"cpu": 1})
    behind = muster.submit("true", resources={"cpu": 1})
    muster.client.cancel(blocker)
    assert UNHANDLED in muster.wait(queued).reason
    assert muster.wait(behind).state == "succeeded"

    blocker = muster.submit("until [ -e open ]; do sleep 0.05; done")
    array = muster.submit("true", name="bad-place-array", array=3, after=[blocker.id])
    muster.write("open", "")
    assert UNHANDLED in muster.wait(array).reason

    muster.release()
    assert [(t.attempt, t.exit_code) for t in muster.wait(bystander).tasks] == [(1, 0)]


def test_a_server_that_cannot_resume_says_so_and_harms_no_job(install):
    muster = install()
    job = running(muster)
    waiting = muster.submit("true", after=[job.id])
    muster.run("server", "stop")
    edit(muster, "INSERT INTO queue_files (content) VALUES ('not a queue file')")

    muster.run("server", "start")
    assert readiness(muster) == [204, 503]
    client = muster.client
    for call in (
        client.nodes,
        client.clusters,
        client.queues,
        lambda: client.why(waiting),
        lambda: client.cancel(job),
    ):
        with pytest.raises(Unavailable, match="has not resumed"):
            call()
    assert {each.id for each in muster.client.jobs()} == {job.id, waiting.id}
    assert muster.client.status(job).state == "running"

    edit(muster, "DELETE FROM queue_files")
    until(lambda: readiness(muster) == [204, 204], "the server to resume")
    muster.release()
    assert muster.wait(waiting).state == "succeeded"


def test_a_bug_that_every_job_meets_fails_none(install, tmp_path):
    (tmp_path / "sitecustomize.py").write_text(BUGS)
    muster = install(PYTHONPATH=str(tmp_path))
    jobs = [running(muster), running(muster)]
    jobs.append(muster.submit("true", after=[jobs[0].id]))
    muster.run("server", "stop")
    (bug := muster.home.path / "bug-for-all").touch()

    muster.run("server", "start")
    assert readiness(muster) == [204, 503]

    bug.unlink()
    until(lambda: readiness(muster) == [204, 204], "the server to resume")
    muster.release()
    assert [(job.state, job.tasks[0].attempt) for job in map(muster.wait, jobs)] == [
        ("succeeded", 1)
    ] * 3
