"""Once the queue file sets quotas or roles, no way of submitting gets around them."""

import pytest

from muster.model.auth.permissions import Permissions
from muster.model.errors import Forbidden, Refused
from muster.model.queue.external_pods import default_queue, granted_priority, may_name
from muster.model.queue.spec import QueueConfig
from muster.model.state.job import JobState, Submitter
from tests.support.jobs import resolved
from tests.workflows.virtual import Virtual

pytestmark = pytest.mark.xdist_group("quotas")


def team(name, **more):
    return {"name": name, "max": {"gpu": 4}, "access": {"submitters": {"groups": name}}, **more}


TEAMS = {"queues": [team("vision"), team("speech")]}
CAPPED = {"queues": [{"name": "lab", "max": {"gpu": 4}}]}
STAFF = {"submitters": {"groups": "staff"}}
JOB = {"command": "sleep 600", "resources": {"gpu": 4}}


def placed(config, *groups, before=None, **fields):
    permissions = Permissions(Submitter("ann", groups), QueueConfig.parse(config))
    return permissions.authorize(resolved({"command": "x", **fields}), before)


@pytest.fixture
def server(simulated_server):
    simulated_server.set_queues(TEAMS)
    yield simulated_server
    operator = simulated_server.operator
    for job in [*map(operator.cancel, operator.jobs(state=("queued", "starting", "running")))]:
        operator.wait(job)


@pytest.mark.parametrize(
    ("config", "groups", "queue"),
    [
        ({}, [], "ann"),
        ({"queues": [{"name": "plain"}]}, [], "ann"),
        ({"access": {"admins": {"users": "lee"}}}, [], "ann"),
        ({"access": STAFF}, ["staff"], "ann"),
        ({"access": STAFF}, [], None),
        (TEAMS, ["vision"], "vision"),
        (TEAMS, [], None),
        (TEAMS | {"template": {"weight": 2}}, [], None),
        (TEAMS | {"template": {"max": {"gpu": 1}}}, [], "ann"),
        (TEAMS | {"template": {"access": STAFF}}, ["staff"], "ann"),
        (TEAMS | {"template": {"access": STAFF}}, [], None),
        (TEAMS | {"rules": [{"queue": "vision"}]}, [], None),
        (CAPPED, [], None),
        (CAPPED | {"access": STAFF}, ["staff"], "lab"),
        (CAPPED | {"access": STAFF, "template": {"access": {}}}, ["staff"], "lab"),
        (CAPPED | {"rules": [{"groups": "staff", "queue": "lab.{user}"}]}, ["staff"], "lab.ann"),
        (CAPPED | {"rules": [{"groups": "staff", "queue": "lab"}]}, [], None),
        ({"queues": [{"name": "web", "kept": {"gpu": 1}}]}, [], None),
    ],
)
def test_a_personal_queue_is_no_way_around_the_file(config, groups, queue):
    if queue:
        assert placed(config, *groups).queue == queue
    for named in [{"queue": "ann"}] * (queue != "ann") + [{}] * (queue is None):
        with pytest.raises((Refused, Forbidden)):
            placed(config, *groups, **named)


def test_a_queue_that_only_a_rule_gives_shows_nobody_elses_jobs():
    config = QueueConfig.parse(CAPPED | {"rules": [{"queue": "lab"}]})
    assert not Permissions(Submitter("ann"), config).visibility.holds("bob", "lab")


@pytest.mark.parametrize(
    ("asked", "grant"), [({"priority": 1}, {"max_priority": 1}), ({"max_wait": 1}, {"max_wait": 1})]
)
def test_precedence_is_granted_in_a_queue_or_above_it(asked, grant):
    one = {"queues": [team("vision", **grant), team("speech")]}
    held = placed(one, "vision", **asked)
    placed(TEAMS | grant, "speech", **asked)
    placed({"queues": [{"name": "plain"}]}, **asked)
    placed(TEAMS | {"access": {"admins": {"users": "ann"}}}, **asked)
    placed(TEAMS, "vision", before=held, **asked)

    for before in (None, held):
        with pytest.raises(Refused, match=f"`{next(iter(grant))}`"):
            placed(one, "speech", before=before, **asked)


def test_a_team_stays_within_its_quota_with_no_queue_named(server):
    ann, bob = server.as_user("ann", "vision"), server.as_user("bob", "speech")

    jobs = [client.submit(**JOB) for client in (ann, ann, bob)]

    assert [job.queue for job in jobs] == ["vision", "vision", "speech"]
    assert ann.why(jobs[1]).cause == "quota"
    with pytest.raises(Refused, match="name a queue; choose from speech, vision"):
        server.as_user("cy", "vision", "speech").submit(**JOB)


def test_no_way_in_takes_a_priority(server):
    token = server.token("ann", "vision")
    ann, urgent = server.client(token), JOB | {"priority": 10**6}
    ann.submit(**JOB)  # a queue that was usable once is checked again
    server.set_queues({})
    earlier = ann.wait(ann.cancel(ann.submit(urgent)))
    server.set_queues(TEAMS | {"template": {"max_running": 1}})

    for attempt in (
        lambda: ann.submit(urgent, queue="vision"),
        lambda: ann.check(urgent),
        lambda: ann.submit_many([JOB, urgent]),
        lambda: ann.submit(urgent, array=3),
        lambda: ann.submit(urgent, schedule="* * * * *"),
        lambda: ann.submit(jobs=[{"name": "a", **JOB}, {"name": "b", **urgent}]),
        lambda: ann.submit(priority=5, jobs=[{"name": "a", **JOB}]),
        lambda: ann.rerun(earlier),
    ):
        with pytest.raises(Refused, match="priority of at most 0"):
            attempt()

    task = {
        "executors": [{"image": "a", "command": ["true"]}],
        "resources": {"backend_parameters": {"priority": "5"}},
    }
    reply = server.request(token, "POST", "/ga4gh/tes/v1/tasks", json=task)
    assert "priority of at most 0" in reply.text
    server.installation.write("job.sh", "#!/bin/sh\n#SBATCH --nice=-5\ntrue\n")
    assert "at most 0" in server.run(token, "run", "job.sh", code=2).stderr


def test_the_owner_still_reaches_a_job_in_a_personal_queue_but_cannot_grow_it(server):
    ann = server.as_user("ann", "vision")
    server.set_queues({})
    job = ann.submit(**JOB)
    server.set_queues(TEAMS)

    with pytest.raises(Forbidden, match="no longer a submitter"):
        ann.scale(job, 4)
    assert ann.wait(ann.cancel(job)).state == "cancelled"
    with pytest.raises(Refused, match="no queue 'ann'"):
        ann.rerun(job)


@pytest.mark.parametrize(
    ("fields", "later", "complaint"),
    [
        ({"queue": "ann"}, CAPPED, "may submit to no queue"),
        ({"queue": "ann", "priority": 9}, {"template": {"max_running": 9}}, "at most 0"),
        ({"queue": "ann", "max_wait": 1}, {"template": {"max_running": 9}}, "after a wait"),
    ],
)
def test_each_run_of_a_schedule_is_checked_again(fields, later, complaint):
    world = Virtual()
    world.engine.operator = "root"
    world.submit("often", schedule="* * * * *", **fields)
    world.run_until(61)
    world.engine.set_queues(QueueConfig.parse(later), world.now)
    world.run_until(121)

    first, second = (world.jobs[run] for run in world.made)
    assert (first.state, second.state) == (JobState.SUCCEEDED, JobState.FAILED)
    assert complaint in second.reason


def test_external_pods_get_only_what_is_open_to_their_namespace():
    def queue_of(config, namespace, *open_to_it):
        return default_queue(QueueConfig.parse(config), namespace, open_to_it.__contains__)

    assert queue_of({"queues": [{"name": "plain"}]}, "new", "plain") == "new"
    assert queue_of(TEAMS, "vision") == queue_of(TEAMS, "cv", "vision") == "vision"
    assert queue_of(TEAMS | {"template": {"max": {"gpu": 1}}}, "new") == "new"
    assert queue_of(TEAMS | {"rules": [{"queue": "speech"}]}, "new") == "speech"
    with pytest.raises(Refused, match="no queue is open to namespace new"):
        queue_of(TEAMS, "new")
    with pytest.raises(Refused, match="one of vision, speech"):
        queue_of(TEAMS, "jobs", "vision", "speech")
    assert not may_name(QueueConfig.parse(TEAMS), "jobs", "jobs", lambda _: True)

    files = {}, TEAMS, TEAMS | {"max_priority": 9}
    assert [granted_priority(QueueConfig.parse(f), "vision", 5) for f in files] == [5, 0, 5]


@pytest.mark.parametrize(("stated", "running"), [({}, 1), ({"share_by": "user"}, 3)])
def test_pods_that_claim_many_users_get_one_users_quota(stated, running):
    world = Virtual()
    queue = {"name": "lab", "per_user": {"max_running": 1}, **stated}
    world.engine.set_queues(QueueConfig.parse({"queues": [queue]}), 0)
    for name in "abc":
        spec = resolved({"command": "x", "queue": "lab"})
        world.engine.submit(name, spec, Submitter(f"lab:{name}", namespace="lab"), 0)
    world.settle()
    assert len(world.running()) == running
