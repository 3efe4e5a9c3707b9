"""Whatever a real server accepts reads back equal, and what it refuses leaves nothing behind."""

import json
import random
from contextlib import closing

import pytest
from sqlalchemy import func, select

from muster import InvalidInput
from muster.model.job.resolve import as_file
from muster.model.state import members
from muster.model.state.parents import Kind
from muster.store import Store, tables
from tests.support import mixed_jobs
from tests.support.shared import NODES, OPERATOR, SharedServer
from tests.support.waiting import until


def expected_member(parent, index):
    make = members.array_member if parent.spec.kind is Kind.ARRAY else members.workflow_job
    return make(parent, index).spec


@pytest.fixture
def serve(install, database):
    muster = install()
    flags = ["--simulate", muster.write("nodes.yaml", NODES)]
    if isinstance(database, str):
        flags += ["--database", database]
    location = database if isinstance(database, str) else muster.home.database
    return lambda: SharedServer(muster, *flags), location


def test_mixed_jobs_and_their_members_read_back_equal_after_a_restart(serve):
    start, location = serve
    server, chance = start(), random.Random(12)
    server.set_queues({})
    token = server.token("ann")
    ann = server.client(token)
    ann.set_secret("token", "a-secret-value")
    headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/json"}
    accepted, refused, earlier = {}, 0, []
    for _ in range(300):
        body = json.dumps({"job": mixed_jobs.draw(chance, earlier)})
        checked = server.http.post("/v1/jobs/check", content=body, headers=headers)
        reply = server.http.post("/v1/jobs", content=body, headers=headers)
        assert reply.status_code < 500, reply.text
        assert checked.is_success == reply.is_success
        if reply.is_success:  # `check` gives the job as the server has it, and never stores it
            accepted[reply.json()["id"]] = checked.json()
            earlier += [reply.json()["id"], reply.json()["name"]]
        else:
            refused += 1
    assert min(len(accepted), refused) > 60
    server.stop()

    server = start()
    until(lambda: server.request(OPERATOR, "GET", "/readyz").status_code == 204)
    ann = server.client(token)
    assert {job.id: ann.status(job).spec for job in ann.jobs(limit=1000)} == accepted
    server.stop()
    with closing(Store(location)) as store, store.transactions.reading() as connection:
        stored = {id_: store.find(id_) for id_ in connection.scalars(select(tables.jobs.c.id))}
        assert connection.scalar(select(func.count()).select_from(tables.specs)) == len(stored)
    assert not any(job.fault or "cannot handle" in job.reason for job in stored.values())
    assert {id_: as_file(job.spec) for id_, job in stored.items() if not job.member_of} == accepted
    made = [job for job in stored.values() if job.member_of]
    assert len(made) > 30
    for job in made:
        assert job.spec == expected_member(stored[job.member_of], job.member_index)


def test_one_job_cannot_be_named_under_two_conditions(serve):
    server = serve[0]()
    server.set_queues({})
    ann = server.as_user("ann")
    first = ann.submit(command="x", name="first")
    with pytest.raises(InvalidInput, match=r"after_end\[0\]: first .* is also in `after`"):
        ann.submit(command="x", after=["first"], after_end=[first.id])
    assert [job.id for job in ann.jobs()] == [first.id]
    server.stop()
