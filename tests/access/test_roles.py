"""Roles on a real shared server: dee and eli submit to two queues, and others look on."""

import json
from types import SimpleNamespace

import pytest

from muster.model.errors import Forbidden, InvalidInput, NotFound, Refused, Unauthorized
from tests.support.accounts import User
from tests.support.routes import JOB_CHECKS, operations
from tests.support.shared import OPERATOR
from tests.support.waiting import until

pytestmark = pytest.mark.xdist_group("accounts")

RESEARCH = {
    "name": "research",
    "access": {"viewers": {"users": "vic"}, "admins": {"groups": "leads"}},
    "queues": [{"name": "vision", "access": {"submitters": {"groups": "vision"}}}],
}
QUEUES = {
    "queues": [RESEARCH, {"name": "sales", "access": {"submitters": {"users": "eli"}}}],
    "template": {"max_running": 5},
    "max_priority": 5,
}
VISION = "research.vision"
PAGE = "python -m http.server --bind 127.0.0.1 $MUSTER_PORT_UI"


@pytest.fixture(scope="module")
def team(local_server, machine):
    """All that dee has is called `hush`, so any reply can be searched for it."""
    server = local_server
    server.set_queues(QUEUES)
    dee, eli = User(server, machine, "dee", "vision"), User(server, machine, "eli")
    dee.client.set_secret("hush-key", "hush-value-1234")
    say = {"command": "echo hush-output", "queue": VISION}
    page = {"ports": ["ui"], "links": ["ui"], "resources": {"gpu": 1}, "queue": VISION}
    jobs = {
        "running": dee.submit(f"echo hush-output; {PAGE}", name="hush-page", **page),
        "waiting": dee.submit(name="hush-next", resources={"gpu": 1}, **say),
        "array": dee.finish(name="hush-array", array=2, **say),
        "workflow": dee.finish(name="hush-flow", queue=VISION, jobs=[{"name": "hush-step", **say}]),
        "schedule": dee.submit(name="hush-nightly", schedule="0 3 29 2 *", **say),
    }
    ids = {kind: job.id for kind, job in jobs.items()}
    for parent in ("array", "workflow"):
        members = server.request(dee.token, "GET", "/v1/jobs", params={"of": ids[parent]})
        ids[f"of the {parent}"] = members.json()["jobs"][0]["id"]
    until(lambda: "hush-output" in dee.client.logs(ids["running"]), "the page")
    tokens = {"dee": dee.token, "eli": eli.token, "vic": server.token("vic")}
    tokens["lead"] = server.token("lead", "leads")

    def ask(who, method, path, **options):
        return server.request(tokens[who], method, path, **options)

    vic, lead = (server.client(tokens[name]) for name in ("vic", "lead"))
    yield SimpleNamespace(server=server, dee=dee, eli=eli, vic=vic, lead=lead, ids=ids, ask=ask)
    for kind in ("waiting", "schedule", "running"):
        dee.client.cancel(ids[kind])
    server.set_queues({})


def test_every_route_answers_for_anothers_job_as_for_none(team):
    about_jobs = [each for each in operations() if each.checks & JOB_CHECKS]
    assert len(about_jobs) > 15
    for route in about_jobs:
        # A name that eli tried to act on would be in eli's own audit log.
        for job in (*team.ids.values(), *["hush-page"] * (route.method == "GET")):
            reply = team.ask("eli", route.method, route.path_for(job=job), json={})
            said = reply.text.replace(job, "")
            assert (reply.status_code, "hush" in said) == (404, False), (route, reply.text)


@pytest.mark.parametrize(
    ("who", "barred"),
    [("vic", {"job-manager", "job-owner"}), ("lead", {"job-owner"})],
)
def test_a_viewer_changes_no_job_and_an_admin_enters_none(team, who, barred):
    for route in operations():
        for job in team.ids.values() if route.checks & barred else ():
            reply = team.ask(who, route.method, route.path_for(job=job), json={})
            assert reply.status_code == 403, (route, reply.text)


def test_a_queues_admin_is_none_of_the_server(team):
    for route in operations():
        if route.checks & {"admin", "viewer"}:
            reply = team.ask("lead", route.method, route.path_for(), json={})
            assert reply.status_code == 403, (route, reply.text)


def test_no_list_search_or_report_shows_a_stranger_anything(team):
    lists = [r.path for r in operations() if r.method == "GET" and "{" not in r.path]
    wishes = {"search": "hush"}, {"user": "dee"}, {"queue": "research"}, {"name": "hush-step"}
    wishes += {}, {"of": team.ids["array"]}, {"everyone": True}, {"format": "csv"}

    def shown_to(who):
        replies = (team.ask(who, "GET", path, params=wish) for path in lists for wish in wishes)
        return "".join(reply.text for reply in replies if reply.is_success)

    to_eli, to_vic = shown_to("eli"), shown_to("vic")

    assert [word for word in ("hush", '"dee"', "dee,", "research") if word in to_eli] == []
    assert all(word in to_vic for word in ("hush-page", "hush-step", "hush-nightly", VISION))
    assert "hush-key" not in to_vic
    states = team.ask("eli", "POST", "/v1/jobs/states", json={"ids": [*team.ids.values()]})
    assert states.json() == {}


def test_a_role_above_a_queue_shows_its_logs_and_usage(team):
    for kind in ("running", "array", "workflow", "of the array", "of the workflow"):
        assert "hush-output" in team.vic.logs(team.ids[kind])
    assert [link.name for link in team.vic.links(team.ids["running"])] == ["ui"]
    assert "dee" in team.vic.usage_csv()


def test_a_workflow_takes_a_role_in_each_of_its_queues(team):
    steps = [{"name": q[:5], "queue": q, "command": "echo both"} for q in (VISION, "dee")]
    flow = team.dee.finish(name="hush-split", queue=VISION, jobs=steps)

    with pytest.raises(NotFound):
        team.vic.logs(flow)
    with pytest.raises(InvalidInput, match=r"no queue 'research\.vision' that you may use"):
        team.eli.submit(queue="sales", jobs=steps[:1])


def test_a_wait_and_a_preemption_name_no_hidden_job(team):
    waiting = team.eli.submit("true", queue="sales", resources={"gpu": 1}, priority=-1)
    why = team.ask("eli", "GET", f"/v1/jobs/{waiting.id}/why?forecast=false")
    to_operator = team.server.request(OPERATOR, "GET", why.url.raw_path.decode())
    team.eli.client.cancel(waiting)
    assert ("hush" in why.text, "hush-next" in to_operator.text) == (False, True)

    wide = {"resources": {"cpu": 12}, "grace": 1}
    yielding = team.eli.submit("sleep 600", queue="sales", priority=-1, **wide)
    until(lambda: team.eli.client.status(yielding).state == "running")
    urgent = team.dee.finish("true", name="hush-urgent", queue=VISION, priority=5, **wide)
    events = json.dumps(team.ask("eli", "GET", f"/v1/jobs/{yielding.id}").json())
    team.eli.client.cancel(yielding)
    assert (urgent.id in events, "hush" in events) == (True, False)


@pytest.mark.parametrize("field", ["after", "after_end", "checkpoints_of", "secrets"])
def test_a_job_cannot_name_what_is_anothers(team, field):
    job = team.ids["of the array"]
    value = {"checkpoints_of": {"THEIRS": job}, "secrets": {"KEY": "hush-key"}}.get(field, [job])

    with pytest.raises(InvalidInput, match=r"no job has the id|you have no secret"):
        team.eli.submit("true", queue="sales", **{field: value})


def test_secrets_are_their_owners_and_stay_out_of_logs(team):
    for client in (team.eli.client, team.lead, team.server.operator):
        with pytest.raises(NotFound):
            client.remove_secret("hush-key")

    job = team.dee.finish('echo "$KEY" | tee seen', queue=VISION, secrets={"KEY": "hush-key"})

    assert (team.dee.home / "seen").read_text() == "hush-value-1234\n"
    assert team.vic.logs(job) == "***\n"


def test_a_viewer_submits_nothing_and_an_admin_stops_a_job_by_its_id(team):
    with pytest.raises(Forbidden, match="no submitter of queue"):
        team.vic.submit(command="true", queue=VISION)
    job = team.dee.submit("sleep 600", name="hush-long", queue=VISION)

    assert team.ask("lead", "POST", "/v1/jobs/hush-long/cancel").status_code == 403
    team.lead.cancel(job)

    assert "cancelled by lead" in team.dee.client.wait(job, timeout=240).reason


def test_the_owner_opens_a_link_until_the_role_is_gone(team):
    assert team.dee.client.open(team.ids["running"]).ready

    former = team.server.as_user("dee")  # no longer in the group
    with pytest.raises(Forbidden, match="no longer a submitter"):
        former.open(team.ids["running"])
    with pytest.raises(Forbidden, match="no longer a submitter"):
        former.exec(team.ids["running"], ["true"], write=print)
    with pytest.raises(Refused, match="no queue"):
        former.submit(command="true", queue=VISION)


def test_an_update_or_a_rollback_takes_no_priority(team):
    client = team.dee.client
    web = {"command": PAGE, "ports": ["ui"], "service": {"port": "ui"}, "grace": 1}
    job = team.dee.submit(name="hush-web", queue=VISION, priority=5, **web)
    until(lambda: client.service(job).settled, "the service")
    team.server.set_queues(QUEUES | {"max_priority": None})
    try:
        client.update(job, web | {"priority": 2})
        for attempt in (
            lambda: client.update(job, web | {"priority": 3}),
            lambda: client.rollback(job),
        ):
            with pytest.raises(Refused, match="at most 0"):
                attempt()
    finally:
        team.server.set_queues(QUEUES)
        client.cancel(job)


def test_a_followed_log_ends_with_its_token(team):
    made = team.server.operator.create_token(user="vic")
    job = team.dee.submit("while :; do echo more; sleep 0.2; done", queue=VISION)
    lines = team.server.client(made.token).stream(job, follow=True)
    next(lines)

    team.server.operator.revoke_token(made.id)

    with pytest.raises(Unauthorized):
        list(lines)
    team.dee.client.cancel(job)
