"""Services as real processes behind the real proxy, under load."""

import json
import os
import shutil
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import psutil
import pytest

from muster import Conflict, Refused
from muster.proxy.shared_files import ProxyFiles
from tests.support.installation import CHECKOUT, HOLD
from tests.support.load import Load
from tests.support.ports import reserve_port
from tests.support.waiting import kill, until, written

COMMAND = [sys.executable, str(Path(__file__).with_name("app.py"))]


def start(muster, replicas=2, name="api", **service):
    health = {"path": "/healthz", "every": 0.2, "timeout": 60, "failures": 2}
    job = muster.submit(
        COMMAND,
        name=name,
        replicas=replicas,
        resources={"cpu": 1},
        ports=["http"],
        env={"VERSION": "one"},
        service={"health": health} | service,
    )
    return muster.client.settle(job, 240)


def post(address, path="/", content="x"):
    return httpx.post(address + path, content=content, timeout=240, trust_env=False, verify=False)


def test_another_account_needs_the_key_unless_the_service_is_public(muster):
    if os.geteuid() or not shutil.which("curl"):
        pytest.skip("needs root, to act as another account, and curl")

    def as_nobody(address, *flags):
        curl = "curl", "-s", "--noproxy", "*", "-o", "/dev/null", "-w", "%{http_code}", "-d", "x"
        done = subprocess.run([*curl, *flags, address], user="nobody", capture_output=True, cwd="/")
        return done.stdout.decode()

    address, tcp = start(muster, 1).address, start(muster, 1, "raw", protocol="tcp").address
    key, tcp = muster.run("services", "api", "--key").stdout.strip(), tcp.replace("tcp", "http")
    assert (post(address).status_code, post(tcp).status_code) == (200, 200)
    assert (as_nobody(address), as_nobody(tcp)) == ("401", "000")
    assert as_nobody(address, "-H", f"Authorization: Bearer {key}") == "200"
    assert as_nobody(start(muster, 1, "open", public=True).address) == "200"
    foreign = {"Origin": "https://example.org"}
    assert httpx.post(address, headers=foreign, trust_env=False).status_code == 401


def test_a_key_that_is_read_before_the_first_service_starts_opens_it(install):
    muster = install()
    first = muster.submit(HOLD)
    job = muster.submit(
        COMMAND, ports=["http"], env={"VERSION": "one"}, service={}, after=[first.id]
    )
    key = muster.client.service_key(job)
    muster.release()
    address = muster.client.settle(job, 240).address
    foreign = {"Origin": "https://example.org", "Authorization": f"Bearer {key}"}
    assert httpx.post(address, headers=foreign, trust_env=False).status_code == 200


def test_a_rollback_serves_the_code_of_that_revision(muster):
    shutil.copy(COMMAND[1], app := muster.directory / "served.py")
    fields = {"ports": ["http"], "env": {"VERSION": "one"}, "service": {"health": {"every": 0.2}}}
    address = muster.client.settle(
        muster.submit([COMMAND[0], app.name], name="api", **fields)
    ).address
    app.write_text(app.read_text().replace('os.environ["VERSION"]', '"edited"'))
    muster.run("update", "api", "--code")
    assert post(address).headers["Version"] == "edited"
    muster.run("rollback", "api")
    assert post(address).headers["Version"] == "one"


def test_updates_and_rollbacks_drop_no_request(muster):
    address = start(muster).address

    with Load(address) as load:
        load.until_more("one")
        assert muster.run("update", "api", "-e", "VERSION=two").stdout == f"{address}\n"
        load.until_more("two")
        ones = load.answers["one"]

        failed = muster.run("update", "api", "-e", "VERSION=broken", code=1)
        load.until_more("two")
        assert load.answers["one"] == ones

        back = muster.json("rollback", "api")
        load.until_more("one")

    assert load.failures == []
    assert set(load.answers) == {"one", "two"}
    assert "revision 3 was rolled back" in failed.stderr
    assert "cannot load the model" in failed.stderr
    assert (back["revision"], back["earlier_revisions"]) == (1, [])
    assert muster.client.status("api").spec["env"]["VERSION"] == "one"
    with pytest.raises(Conflict, match="no earlier revision"):
        muster.client.rollback("api")


def test_an_old_task_finishes_its_request_before_it_is_stopped(muster):
    service = start(muster, replicas=1, drain="10m")

    def states():
        return sorted(task.state for task in muster.client.service(service).roles[0].tasks)

    with ThreadPoolExecutor() as pool:
        try:
            held = pool.submit(post, service.address, "/hold")
            holder = written(muster.directory / "holding").strip()
            muster.client.update(service, restart=True)
            until(lambda: states() == ["draining", "healthy"], "the old task to drain")
            assert post(service.address).headers["Task"] != holder
        finally:
            muster.release()

    assert (held.result().status_code, held.result().headers["Task"]) == (200, holder)
    assert len(muster.client.settle(service, 240).roles[0].tasks) == 1


def test_an_unhealthy_task_is_replaced_and_requests_wait_for_that(muster):
    service = start(muster, replicas=1)
    first = post(service.address).headers["Task"]

    (muster.directory / f"ill-{first}").touch()
    until(lambda: muster.client.status(service.id).failure, "the check to fail")

    assert post(service.address).headers["Task"] != first
    assert "GET /healthz answered 500" in muster.run("status", "api").stdout
    muster.run("scale", "api", "3")
    assert muster.client.settle(service, 240).roles[0].healthy == 3


def test_the_address_serves_without_a_server_and_an_update_goes_on_after_one(install):
    muster = install("cpu=2,memory=8Gi")  # so there is no capacity for a third task
    # The name decides the port, which another test's `api` would take while there is no proxy.
    service = start(muster, name="survivor")

    with Load(service.address) as load:
        muster.client.update(service, env=muster.mark | {"VERSION": "two"})
        load.until_more("two")
        muster.kill_server()
        load.until_more("two")
        settled = muster.client.settle(service, 240)
    assert load.failures == []
    assert (settled.revision, settled.address) == (2, service.address)

    muster.kill_server()
    proxy = psutil.Process(ProxyFiles(muster.home).status.read().pid)
    task = muster.task_processes(service)[0]
    port = int(task.environ()["MUSTER_PORT_HTTP"])
    kill(task.pid)
    # A POST on a connection that the task still had may have been delivered, and is not repeated.
    until(lambda: not is_connected(proxy, port), "the proxy to see its connections end")
    assert {post(service.address).status_code for _ in range(4)} == {200}

    kill(proxy.pid)
    muster.run("server", "start")
    until(lambda: answers(service.address), "a new proxy at the same address")


def is_connected(process, port):
    return any(each.raddr and each.raddr.port == port for each in process.net_connections("tcp"))


def answers(address):
    try:
        return post(address).is_success
    except httpx.TransportError:
        return False


def test_a_taken_port_is_reported_and_then_taken_over_for_plain_tcp(muster):
    with socket.create_server(("127.0.0.1", port := reserve_port())):
        service = {"protocol": "tcp", "listen": port}
        job = muster.submit(COMMAND, ports=["http"], env={"VERSION": "one"}, service=service)
        until(lambda: "in use" in muster.client.service(job).reason, "the port's problem")

    assert muster.client.settle(job, 240).address == f"tcp://127.0.0.1:{port}"
    assert post(f"http://127.0.0.1:{port}").text == "x"
    assert f"tcp://127.0.0.1:{port}" in muster.run("services").stdout


def test_what_an_update_cannot_change_is_refused_at_its_line(muster):
    start(muster, replicas=1)
    muster.write("api.yaml", "command: x\nports: [http]\nservice:\n  listen: 8123\n")

    assert "api.yaml:4: service.listen: cannot change" in refusal(muster, "api", "api.yaml")
    assert "needs 1,000 CPUs" in refusal(muster, "api", "--cpu", "1000")
    assert "is no service" in refusal(muster, muster.submit("true").id, "--restart")
    assert muster.client.service("api").revision == 1


def test_an_update_is_checked_as_a_submission_is_in_the_first_ones_directory(muster, monkeypatch):
    service = start(muster, replicas=1)
    muster.write("model.bin", "")
    (elsewhere := muster.directory / "elsewhere").mkdir()
    (elsewhere / "other.bin").touch()
    monkeypatch.setattr(muster, "directory", elsewhere)

    assert "other.bin" in refusal(muster, "api", "--input", "model=other.bin")
    with pytest.raises(Refused, match=r"secrets\.KEY: .*'unheard-of'"):
        muster.client.update(service, secrets={"KEY": "unheard-of"})
    assert muster.client.update(service, inputs={"model": "model.bin"}).revision == 2


def refusal(muster, *arguments):
    return muster.run("update", *arguments, code=2).stderr


def test_serve_puts_a_saved_model_behind_a_service_and_rolls_to_the_next(muster):
    shutil.copytree(CHECKOUT / "examples" / "serving", muster.directory, dirs_exist_ok=True)
    first = muster.submit("python train.py", name="train")
    serve = ("serve", "train", "-n", "2", "--health", "/healthz", "--", "python", "server.py")

    address = muster.run(*serve).stdout.strip()
    reply = post(address, content="wir gehen durch die stadt").json()
    second = muster.finish("python train.py", name="train", env={"SMOOTHING": "0.1"})
    with Load(address, lambda _, body: json.loads(body)["model"]) as load:
        load.until_more(first.id)
        assert muster.run("serve", "train").stdout.strip() == address
        load.until_more(second.id)

    assert reply == {"language": "german", "model": first.id}
    assert load.failures == []
    broken = ("serve", "train", "--name", "other", "--", "python", "-c", "import nothing")
    assert "No module named 'nothing'" in muster.run(*broken, code=1).stderr


def test_a_model_that_is_being_served_does_not_expire(install):
    muster = install(MUSTER_RETENTION="1s")
    trained = muster.submit("sleep 600")
    fields = {"checkpoints_of": {"MODEL_DIR": trained.id}, "service": True}
    service = muster.submit("sleep 600", **fields)
    muster.wait(muster.client.cancel(trained))
    later = muster.submit("true")

    def kept():
        return {job.id for job in muster.client.jobs()}

    until(lambda: later.id not in kept(), "a later job to expire")
    assert trained.id in kept()
    muster.client.cancel(service)
    until(lambda: not kept(), "the rest to expire")
