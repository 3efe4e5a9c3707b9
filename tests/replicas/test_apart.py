"""Replicas that share nothing but the database, as on three machines."""

import hashlib
import os
import shutil
from contextlib import closing
from pathlib import Path

import pytest

from muster.home import Home
from muster.proxy.shared_files import ProxyFiles
from tests.support.browsing import Visitor
from tests.support.kubernetes import IMAGE, SMALL, Space, the_cluster
from tests.support.waiting import is_gone, until

pytestmark = pytest.mark.xdist_group("kubernetes")

SITE = "echo before; echo page > index.html; exec httpd -f -p $MUSTER_PORT_HTTP"


@pytest.fixture
def space(pytestconfig):
    with closing(Space(the_cluster(pytestconfig))) as made:
        yield made


def page_at(replica, visitor):
    visitor.address = replica.host
    return visitor.get("/").text


def test_code_secrets_logs_and_links_outlast_a_leader_and_its_disk(space, replicate):
    replicas = replicate(apart=True)
    muster, old, followers = replicas.installation, replicas.leader(), replicas.followers()
    client = replicas.client(*followers)
    client.apply_cluster(space.settings())
    client.set_secret("word", "swordfish")
    large = os.urandom(3_000_000)  # more than a follower holds of a request
    (muster.directory / "large").write_bytes(large)

    def submit(command, **fields):
        usual = {"image": IMAGE, "resources": SMALL, "grace": 1, "directory": muster.directory}
        return client.submit(command=command, **usual | fields)

    ended = client.wait(submit("echo early"))
    site = submit(SITE, ports=["http"], links={"ui": "http"})
    script = 'sha256sum < large; printf %s "$WORD" | wc -c'
    later = submit(script, secrets={"WORD": "word"}, after_end=[site.id])
    visitor = Visitor.signed_in(client.open(site, timeout=240).url)
    assert [page_at(replica, visitor) for replica in replicas.all] == ["page\n"] * 3
    until(lambda: len(space.list("pods")) == 1, "the first pod to be removed")

    home = Home(Path(old.env["MUSTER_HOME"]))
    proxy = ProxyFiles(home).status.read().pid
    with old.paused():
        until(lambda: replicas.leader() is not old, "another leader")
    until(lambda: is_gone(proxy), "the old leader's proxy to end")
    old.end()
    shutil.rmtree(home.path)

    for replica in followers:
        until(lambda r=replica: page_at(r, visitor) == "page\n", "the link, with the same cookie")
    client.cancel(site)
    assert (done := client.wait(later)).state == "succeeded", done.reason
    for each in map(replicas.client, followers):
        assert (each.logs(ended), each.logs(site)) == ("early\n", "before\n")
        assert each.logs(later).split() == [hashlib.sha256(large).hexdigest(), "-", "9"]
