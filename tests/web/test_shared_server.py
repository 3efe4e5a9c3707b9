"""Several people on one server, whose nodes are simulated."""

import re
import signal
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest
from playwright.sync_api import expect

from tests.support.installation import Installation
from tests.support.ports import reserve_port
from tests.support.shared import OPERATOR, SharedServer

SCENARIO = """
    nodes:
      - {name: a, count: 2, labels: {rack: r1}, resources: {cpu: 8, gpu: 4}}
      - {name: b, count: 2, labels: {rack: r2}, resources: {cpu: 8, gpu: 4}}
    queues:
      - {name: red, access: {submitters: {groups: [red]}}}
      - {name: blue, access: {submitters: {groups: [blue]}}}
"""


@pytest.fixture(scope="module")
def installation(tmp_path_factory):
    made = Installation(tmp_path_factory.mktemp("web"), "cpu=1")
    nodes = made.write("nodes.yaml", SCENARIO)
    made.server = SharedServer(made, "--simulate", nodes, "--port", reserve_port())
    yield made
    made.server.stop()
    made.close()


@pytest.fixture
def server(installation):
    yield installation.server
    operator = installation.server.operator
    for job in list(operator.jobs(state=("queued", "starting", "running"))):
        operator.wait(operator.cancel(job))


def submit(client, queue, gpu, replicas=1, timeout=None, name="job", **script):
    env = {f"SIMULATE_{key.upper().strip('_')}": value for key, value in script.items()}
    size = {"resources": {"gpu": gpu}, "replicas": replicas, "timeout": timeout}
    return client.submit(command="x", name=name, queue=queue, env=env, **size)


def test_a_stranger_is_asked_to_sign_in_and_a_newcomer_is_told_what_is_missing(server, visit):
    visitor = visit(f"{server.url}/ui/usage")
    visitor.expect_refusals(401, 404)
    visitor.page.get_by_label("token").fill("wrong")
    visitor.press("Sign in")
    visitor.sees("This token is not valid")
    visitor.page.get_by_label("token").fill(server.token("nobody"))
    visitor.press("Sign in")
    visitor.sees("Nothing was used")
    for path, words in {
        "jobs": "No jobs yet",
        "queues": "No queue is yours to see",
        "jobs/lost": "Not found",
        "nowhere/%E0": "no such page",
    }.items():
        expect(visitor.go(path)).to_contain_text(words)
    visitor.press("Sign out")
    visitor.sees("muster open")


def test_people_see_and_change_only_what_their_roles_allow(server, visit):
    strange = "<i>ann</i>"
    ann, bob = server.as_user(strange, "red"), server.token("bob", "red")
    eve = server.token("eve", "blue")
    job = submit(ann, "red", 1, name="of-ann")
    node = ann.status(job).tasks[0].node

    visitor = visit(server.client(bob).browser_url(f"/ui/jobs/{job.id}"))
    visitor.sees(strange)
    assert visitor.page.locator("main button, main i").count() == 0
    visitor.expect_refusals(403)
    expect(visitor.go("queues/edit")).to_contain_text("You may not see this")
    assert visitor.go(f"clusters?node={node}").get_by_role("button", name="Drain").count() == 0
    visitor.sees("of-ann", ".panel")

    def ask(token, path, method="GET", **body):
        return server.request(token, method, f"/v1{path}", json=body or None)

    assert [share["user"] for share in ask(bob, "/queues/users").json()] == [strange]
    assert ask(eve, "/queues/users").json() == ask(eve, f"/nodes/{node}").json()["jobs"] == []
    assert [ask(t, "/usage/overview").json()["all_rows"] for t in (bob, eve)] == [1, 0]
    assert ask(eve, f"/jobs/{job.id}/file").status_code == 404
    assert ask(eve, "/best-time?queue=red").status_code == 404
    assert ask(eve, "/job-files", "POST", text="{command: x, queue: red}").status_code == 422
    assert ask(bob, "/job-files", "POST", text="command: x", directory="/").status_code == 400
    assert ask(bob, "/queues/file", "PUT", text="queues: []").status_code == 403
    assert ask(bob, "/queues/file/forecast", "POST", text="queues: []").status_code == 403


def test_a_page_of_another_origin_cannot_act_with_the_session(server, visit, tmp_path):
    ann = server.as_user("ann", "red")
    job, visitor = submit(ann, "red", 1), visit(ann.browser_url("/ui/jobs"))
    neighbour, address = visitor.context.new_page(), f"{server.url}/v1/jobs/{job.id}/cancel"
    form = f"<form method=post action={address}><button>Go</button></form>"
    (tmp_path / "index.html").write_text(form)
    # Cookies do not tell one port from another.
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as site:
        threading.Thread(target=site.serve_forever, daemon=True).start()
        neighbour.goto(f"http://127.0.0.1:{site.server_port}/")
        site.shutdown()
    with neighbour.expect_response(address) as answer:
        neighbour.click("button")
    assert "muster-" in answer.value.request.all_headers()["cookie"]
    assert answer.value.status == 401
    assert ann.status(job).state == "running"


def test_the_map_shows_fragments_idle_gpus_reservations_and_drains(server, visit):
    operator = server.operator
    visitor = visit(operator.browser_url("/ui/clusters?cluster=default&rack=r2"))
    visitor.press("b-1")
    visitor.press("Drain")
    visitor.page.get_by_label("Reason").fill("new fans")
    visitor.press("Drain the node")
    visitor.sees("new fans", ".panel")

    idle = operator.submit(
        command="x", queue="red", resources={"gpu": 3}, timeout="1h", env={"SIMULATE_GPU": "0"}
    )
    figures = visitor.page.locator(".figures > div")
    expect(figures).to_contain_text(["1 out of", "9 of 16", "11%1 free on", "Idle GPUs3", "GPUs0"])
    submit(operator, "blue", 4, replicas=3, name="gang")
    submit(operator, "blue", 1, name="sneaks-in")
    expect(figures.last).to_contain_text("Reserved GPUs9")

    visitor.press("Resume")
    expect(figures.first).to_contain_text("All in service")
    visitor.press("Idle")
    expect(visitor.page.locator(".rack")).to_have_count(1)
    visitor.page.locator(".rack path.idle").click(position={"x": 3, "y": 3})
    visitor.sees(operator.status(idle).tasks[0].node, ".panel h2")


def test_a_queue_file_is_forecast_before_it_is_applied_and_overwrites_no_other(server, visit):
    operator, ann = server.operator, server.as_user("ann", "red")
    operator.wait(submit(ann, "red", 4, replicas=4, runs="100ms"))
    visitor = visit(operator.browser_url("/ui/queues/edit"))
    visitor.expect_refusals(400, 409, 422)
    page, before = visitor.page, operator.queue_file()
    editor, apply = page.get_by_label("Queue file"), page.get_by_role("button", name="Apply")

    editor.fill("queues:\n  - name: blue\n  - {name: red, wieght: 2}\n")
    visitor.press("Forecast")
    visitor.sees(re.compile("Line 3.*did you mean 'weight'"), ".problems")
    expect(apply).to_be_disabled()
    editor.fill("queues:\n  - name: blue\n  - {name: red, max: {gpu: 8}}\n")
    visitor.press("Forecast")
    expect(page.locator("tbody tr").first).to_contain_text(re.compile("red.*not start.*Loses"))
    assert operator.queue_file() == before

    meanwhile = before | {"queues": [*before["queues"], {"name": "green"}]}
    server.set_queues(meanwhile)
    visitor.press("Apply")
    visitor.press("Apply the file")
    visitor.sees("changed since you opened it", "dialog")
    server.set_queues(before)
    visitor.press("Apply the file")
    expect(page).to_have_title("Queues · Muster")
    assert operator.queue_file()["queues"][1] == {"name": "red", "max": {"gpu": 8}}
    server.set_queues(before)


def test_a_lost_connection_is_shown_and_recovers(installation, server, visit):
    job = submit(server.operator, "red", 1, name="survivor")
    visitor = visit(server.operator.browser_url("/ui/jobs?state=running"))
    visitor.expect_refusals("net::ERR")
    server.process.send_signal(signal.SIGKILL)
    server.stop()
    visitor.sees("Connection lost", ".banners")
    visitor.sees("survivor")

    installation.server = SharedServer(installation, "--port", server.url.rpartition(":")[2])
    installation.server.client(OPERATOR).cancel(job)
    visitor.sees("No job matches")
    expect(visitor.page.locator(".banner.lost")).to_have_count(0)


def test_a_drain_has_a_deadline_with_a_unit_that_can_be_changed(server, visit):
    operator, ann = server.operator, server.as_user("ann", "red")
    job = submit(ann, "red", 0.5, name="lazy", gpu_="0")
    node = operator.status(job).tasks[0].node
    visitor = visit(operator.browser_url("/ui/clusters?show=idle"))
    visitor.expect_refusals(400)
    page, deadline = visitor.page, visitor.page.get_by_label("Deadline")
    expect(page.locator(".card", has_text="hold idle GPUs")).to_contain_text("lazy0.5annred")
    page.get_by_label("Find a node").fill(node)
    page.keyboard.press("Enter")
    visitor.sees("lazy idle GPU", ".panel")

    visitor.press("Drain")
    page.locator("dialog").locator(deadline).fill("2")
    visitor.press("Drain the node")
    visitor.sees("as in 2h", "dialog")
    page.locator("dialog").locator(deadline).fill("150m")
    visitor.press("Drain the node")
    visitor.sees(re.compile("Deadline.*in 2h.*Free by.*in 2h"), ".panel")
    visitor.press("Deadline")
    page.locator("dialog").locator(deadline).fill("330m")
    visitor.press("Change the deadline")
    visitor.sees(re.compile("Deadline.*in 5h"), ".panel")
    ann.cancel(job)
    visitor.sees("Drained", ".panel")
    operator.resume_node(node)


def test_a_queue_file_keeps_its_comments_and_its_forecast_says_who_loses_access(server, visit):
    operator, before = server.operator, server.operator.queue_file()
    text = """access: {admins: {users: [ada]}}
queues:
  # The paper is due in May.
  - {name: red, max: {gpu: 6}, guaranteed: {gpu: 2}, access: {submitters: {groups: [red]}}}
"""
    operator.apply_queues(text)
    operator.wait(submit(server.as_user("ann", "red"), "red", 1, runs="10ms"))
    visitor = visit(server.as_user("ada").browser_url("/ui/queues"))
    visitor.expect_refusals(422, "net::ERR")
    page = visitor.page
    editor, apply = page.get_by_label("Queue file"), page.get_by_role("button", name="Apply")
    expect(page.locator(".tree tbody tr")).to_contain_text(["All queues216", "redOpen26"])

    visitor.press("Edit the tree")
    expect(editor).to_have_value(text)
    editor.fill(text.replace("[ada]", "[eda]"))
    visitor.press("Forecast")
    visitor.sees("would no longer be an admin", ".problems")
    editor.fill(mistyped := text.replace("[red]", "[rde]"))
    page.reload()
    expect(editor).to_have_value(mistyped)
    page.route("**/forecast", lambda route: route.abort(), times=1)
    visitor.press("Forecast")
    visitor.sees("does not answer", ".problems")
    expect(apply).to_be_disabled()
    visitor.press("Forecast")
    visitor.sees(re.compile("ann is no longer a submitter of red.*The group red is no longer"))
    expect(page.locator("tbody tr", has_text=re.compile("^ann"))).to_contain_text("Loses")
    server.set_queues(before)
    assert operator.queue_text().startswith("queues:\n  - name: red\n")


def test_a_revoked_session_is_told_so_and_leaves_no_dialog(server, visit):
    job = submit(kim := server.as_user("kim", "red"), "red", 1)
    visitor = visit(kim.browser_url(f"/ui/jobs/{job.id}"))
    visitor.expect_refusals(401)
    visitor.press("Cancel")

    server.operator.revoke_tokens_of("kim")

    visitor.sees("Your session has expired or was revoked")
    expect(visitor.page.locator("dialog")).to_have_count(0)
