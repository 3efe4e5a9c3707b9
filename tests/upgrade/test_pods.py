"""Pods of the last release go on, and its proxy still finds the way to pods."""

import subprocess
from contextlib import closing

import httpx
import pytest

from tests.support.browsing import Visitor
from tests.support.kubernetes import HOLD, IMAGE, SMALL, Space, the_cluster, write_kubeconfig
from tests.support.ports import reserve_port
from tests.support.release import Sdk, differences
from tests.support.waiting import until

pytest.importorskip("kubernetes_asyncio", reason="needs the `kubernetes` extra")

# The proxy imports its tunnel with the first pod, and so may get a later release's.
MEET_THE_FIRST_POD = """
import asyncio, sys
import muster.monitoring.log, muster.proxy.process
from muster.model.routes import PodAddress, Target
from muster.proxy.upstream import Upstream

async def connect():
    upstream = await Upstream.open(Target("a", 80, PodAddress(sys.argv[1], None, "space", "pod")))
    reader, _ = await upstream.connect()
    await reader.read()
    print(upstream.outage)
    await upstream.close()

print("muster.proxy.tunnel" in sys.modules, flush=True)
input()
asyncio.run(connect())
"""
IN_A_POD = {"image": IMAGE, "resources": SMALL, "grace": 2}
SERVE = """
mkdir -p /tmp/site && cd /tmp/site && echo "$VERSION" >index.html &&
exec httpd -f -p "$MUSTER_PORT_HTTP"
"""


@pytest.fixture
def space(pytestconfig):
    with closing(Space(the_cluster(pytestconfig))) as made:
        yield made


def test_a_proxy_of_the_release_can_load_the_new_tunnel(release):
    closed = {"server": f"http://127.0.0.1:{reserve_port()}"}
    kubeconfig = write_kubeconfig(release.directory, closed, {})
    proxy = release.spawn_python(MEET_THE_FIRST_POD, kubeconfig, stdin=subprocess.PIPE)
    assert proxy.stdout.readline() == "False\n"

    release.upgrade()
    output, errors = proxy.communicate("\n")

    assert output.startswith("cannot reach its pod through the API server"), errors


@pytest.mark.xdist_group("kubernetes")
def test_jobs_services_and_links_in_pods_go_on(space, release):
    release.write("shipped", "from the snapshot\n")
    release.start_server()
    sdk = Sdk(release)
    sdk.apply_cluster(space.settings())
    sdk.set_secret("KEY", "open-sesame-4711")
    hold = f"echo began; {HOLD}; echo ended $KEY; exit $((MUSTER_INDEX * 3))"
    ignore = [{"exit_codes": [3], "do": "ignore"}]
    no_code = {"pod": {"ship_code": False}, **IN_A_POD}
    sdk.submit(name="gang", command=hold, replicas=2, on=ignore, secrets=["KEY"], **no_code)
    sdk.submit(name="waiting", command="cat shipped", after="gang", **IN_A_POD)
    served = {"ports": ["http"], "links": ["http"], "service": {"health": "/"}}
    sdk.submit(name="site", command=SERVE, env={"VERSION": "one"}, **served, **no_code)
    sdk.settle("site", 240)
    release.run("update", "site", "-e", "VERSION=two")
    address = sdk.service("site")["roles"][0]["address"]
    visitor = Visitor.signed_in(sdk.open("site", timeout=240)["url"])
    until(lambda: sdk.logs("gang").count("began") == 2, "the gang")
    until(lambda: len(space.list("pods")) == 3, "the first revision's pod to go")

    def survey():
        jobs = [release.get(f"/v1/jobs/{name}") for name in ("gang", "waiting", "site")]
        tasks = [[task | {"usage": None} for task in job["tasks"]] for job in jobs]
        pods = {pod["metadata"]["name"]: pod["metadata"]["uid"] for pod in space.list("pods")}
        stories = [[job["state"], job["spec"], job["events"]] for job in jobs]
        return [tasks, pods, stories, [cluster["spec"] for cluster in release.get("/v1/clusters")]]

    def pages():
        return httpx.get(address, trust_env=False, timeout=120).text, visitor.get("/").text

    before = survey()
    gang = release.get("/v1/jobs/gang")["id"]
    ranks = [pod["metadata"]["name"] for pod in space.list("pods", job=gang)]

    release.upgrade()
    release.run("server", "stop")
    assert pages() == ("two\n", "two\n")
    release.start_server()
    until(lambda: release.client.clusters()[0].state == "ready", "the cluster")

    assert pages() == ("two\n", "two\n")
    assert differences(before, survey()) == []
    space.release(*ranks)
    job = release.wait("gang")
    assert (job.state, [task.exit_code for task in job.tasks]) == ("succeeded", [0, 3])
    assert job.earlier_attempts == ()
    logs = [release.client.logs(job, task=task.name) for task in job.tasks]
    assert logs == ["began\nended ***\n"] * 2
    assert release.client.logs(release.wait("waiting")) == "from the snapshot\n"
    release.run("rollback", "site")
    until(lambda: pages() == ("one\n", "one\n"), "the first revision")
    release.client.cancel("site")
    until(lambda: not space.list("pods") and not space.list("services"), "the clean-up")
    for log in ("server.log", "proxy.log"):
        assert "Traceback" not in (text := (release.home.path / log).read_text()), text
