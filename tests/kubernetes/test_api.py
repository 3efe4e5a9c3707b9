"""The client and the informer against a real API server, with a relay that breaks things."""

import asyncio
import base64
import json
import sys
import time
from dataclasses import replace
from pathlib import Path

import pytest
import yaml

from muster.backends.kubernetes import view as view_module
from muster.backends.kubernetes.api import informer as informer_module
from muster.backends.kubernetes.api.client import Client
from muster.backends.kubernetes.api.credentials import Credentials
from muster.backends.kubernetes.api.errors import ApiError
from muster.backends.kubernetes.api.objects import Object
from muster.model.cluster import ClusterSpec
from muster.model.errors import Busy
from tests.support.certificates import self_signed
from tests.support.kubernetes import HOLD, write_kubeconfig
from tests.support.waiting import until

WATCH = "watch=true"


@pytest.fixture
def relayed(space, tmp_path):
    with space.faulty_relay(tmp_path) as both:
        yield both


def with_informer(kubeconfig, space, scenario):
    """Run `scenario(informer, changes)` in a thread while an informer watches Secrets."""
    changes = []

    def note(old, new):
        changes.append(
            ("add" if not old else "change" if new else "drop", (new or old).metadata.name)
        )

    async def main():
        async with Client(Credentials(kubeconfig)) as client:
            informer = informer_module.Informer(client, space.path("secrets"), Object, note)
            running = asyncio.create_task(informer.run())
            try:
                await asyncio.to_thread(until, lambda: informer.watching, "the watch")
                await asyncio.to_thread(scenario, informer, changes)
            finally:
                running.cancel()

    asyncio.run(main())


def lists(relay):
    return [line for line in relay.requests if "limit=" in line]


PLUGIN = """#!/bin/sh
cd "$(dirname "$0")"; [ ! -e broken ] || exit 1
echo "$KUBERNETES_EXEC_INFO" >told
echo '{"apiVersion": "v1", "kind": "ExecCredential",
  "status": {"token": "good", "expirationTimestamp": "2999-01-01T00:00:00Z"}}'
"""


def test_a_plugin_is_run_as_kubectl_runs_it_and_its_token_outlasts_a_failed_renewal(tmp_path):
    (tmp_path / "plugin").write_text(PLUGIN)
    (tmp_path / "plugin").chmod(0o755)
    plugin = {"apiVersion": "v1", "command": "./plugin", "provideClusterInfo": True}
    authority = Path(self_signed(tmp_path)[0])
    server = {"server": "https://api.invalid", "certificate-authority": authority.name}
    credentials = Credentials(write_kubeconfig(tmp_path, server, {"exec": plugin}))

    async def before_and_after():
        first = await credentials.get()
        (tmp_path / "broken").touch()
        credentials._access = replace(first, stale_at=0)
        return first, await credentials.get()

    assert {each.headers["Authorization"] for each in asyncio.run(before_and_after())} == {
        "Bearer good"
    }
    told = json.loads((tmp_path / "told").read_text())["spec"]["cluster"]
    assert told["server"] == server["server"]
    assert base64.b64decode(told["certificate-authority-data"]) == authority.read_bytes()


@pytest.mark.parametrize(
    ("host", "is_proxied"),
    [("api.invalid", True), ("192.0.2.1", False), ("a.near.invalid", False), ("127.0.0.1", False)],
)
def test_the_environments_proxy_is_chosen_as_kubectl_chooses(
    host, is_proxied, tmp_path, monkeypatch
):
    monkeypatch.setenv("https_proxy", "proxy.invalid:3128")
    monkeypatch.setenv("no_proxy", "192.0.2.0/24,.near.invalid")
    kubeconfig = write_kubeconfig(tmp_path, {"server": f"https://{host}:6443"}, {})

    proxy = asyncio.run(Credentials(kubeconfig).get()).proxy

    assert proxy == ("http://proxy.invalid:3128" if is_proxied else None)


def test_a_long_list_is_read_in_pages(relayed, space, monkeypatch):
    relay, kubeconfig = relayed
    monkeypatch.setattr(informer_module, "PAGE", 2)
    for name in "abcde":
        space.create("secrets", name)

    def scenario(informer, changes):
        assert changes == [("add", name) for name in "abcde"]
        assert len(lists(relay)) == 3

    with_informer(kubeconfig, space, scenario)


def test_a_dropped_watch_resumes_from_its_bookmark_without_a_new_list(relayed, space, monkeypatch):
    relay, kubeconfig = relayed
    monkeypatch.setattr(
        informer_module, "_WATCH_SECONDS", (4, 4)
    )  # a bookmark comes just before the end

    def scenario(informer, changes):
        elsewhere = {"metadata": {"name": space.name}}
        other = "/api/v1/namespaces/default/secrets"
        moved_on = space.cluster.http.post(other, json=elsewhere).json()["metadata"]
        space.cluster.http.delete(f"{other}/{space.name}")

        def resumed_at():
            last = [line for line in relay.requests if WATCH in line][-1]
            return int(last.partition("resourceVersion=")[2].partition("&")[0])

        until(lambda: resumed_at() >= int(moved_on["resourceVersion"]), "a bookmark to be used")
        relay.drop(WATCH)
        space.create("secrets", "after")
        until(lambda: changes == [("add", "after")], "the event")
        assert len(lists(relay)) == 1

    with_informer(kubeconfig, space, scenario)


def test_after_410_the_informer_reports_all_that_the_gap_hid(relayed, space):
    relay, kubeconfig = relayed
    for name in ("changed", "gone", "reborn", "same"):
        space.create("secrets", name)

    def scenario(informer, changes):
        changes.clear()
        relay.cut()
        space.patch("secrets", "changed", {"metadata": {"labels": {"a": "b"}}})
        space.delete("secrets", "gone")
        space.delete("secrets", "reborn")
        space.create("secrets", "reborn")
        relay.answer(WATCH, 410, "too old resource version", reason="Expired")
        relay.mend()

        until(lambda: len(changes) == 4, "the differences")
        reborn = [("drop", "reborn"), ("add", "reborn")]
        assert changes == [("change", "changed"), *reborn, ("drop", "gone")]

    with_informer(kubeconfig, space, scenario)


def test_a_network_that_goes_silent_is_noticed_and_its_dead_watches_are_replaced(
    relayed, space, monkeypatch
):
    relay, kubeconfig = relayed
    monkeypatch.setattr(view_module, "_PROBE_EVERY", 0.1)
    monkeypatch.setattr(view_module, "_PROBE_TIMEOUT", 1)

    def scenario(view):
        until(lambda: view.current, "the first list")
        relay.frozen = True
        space.add_fake_node(space.name, {"cpu": "1"})
        until(lambda: not view.current, "the silence to be noticed")
        assert view.problem == "the API server did not answer in time"
        relay.frozen = False
        until(lambda: view.current, "the recovery")
        assert space.name in view.nodes.objects

    async def main():
        view = view_module.ClusterView(
            ClusterSpec.parse(space.settings(kubeconfig=kubeconfig)), "test"
        )
        running = asyncio.create_task(view.run())
        try:
            await asyncio.to_thread(scenario, view)
        finally:
            running.cancel()
            await view.client.close()

    asyncio.run(main())


def test_a_429_is_waited_out_for_as_long_as_it_asks(relayed):
    relay, kubeconfig = relayed
    rule = relay.answer("/nodes", 429, "slow down", headers="Retry-After: 2\r\n")

    async def main():
        async with Client(Credentials(kubeconfig)) as client:
            began = time.monotonic()
            assert (await client.get("/api/v1/nodes"))["items"]
            return time.monotonic() - began

    assert asyncio.run(main()) >= 2
    assert rule.hits == 1


def account_token(space, name):
    """A token that stops working when its account is deleted."""
    if not space.get("serviceaccounts", name):
        space.create("serviceaccounts", name)
    path = space.path("serviceaccounts", f"{name}/token")
    return space.cluster.http.post(path, json={"spec": {}}).json()["status"]["token"]


def tls_cluster(space):
    config = yaml.safe_load(Path(space.cluster.kubeconfig).read_text())
    [context] = [c for c in config["contexts"] if c["name"] == config["current-context"]]
    return next(c for c in config["clusters"] if c["name"] == context["context"]["cluster"])[
        "cluster"
    ]


async def who(client):
    review = await client.call("POST", "/apis/authentication.k8s.io/v1/selfsubjectreviews", {})
    return json.loads(review)["status"]["userInfo"]["username"].rpartition(":")[2]


@pytest.mark.parametrize("source", ["file", "plugin"])
def test_a_refused_token_is_read_again(space, tmp_path, source, monkeypatch):
    monkeypatch.setattr(f"{Credentials.__module__}._MIN_LIFE", 0)
    token = tmp_path / "token"
    version = "client.authentication.k8s.io/v1"
    reply = {"apiVersion": version, "kind": "ExecCredential"}
    plugin = (
        f"import json; print(json.dumps({reply} | dict(status=dict(token=open('{token}').read()))))"
    )
    users = {
        "file": {"tokenFile": str(token)},
        "plugin": {
            "exec": {"apiVersion": version, "command": sys.executable, "args": ["-c", plugin]}
        },
    }
    kubeconfig = write_kubeconfig(tmp_path, tls_cluster(space), users[source])

    async def main():
        credentials = Credentials(kubeconfig)
        token.write_text(first := account_token(space, "first"))
        await credentials.get()
        space.delete("serviceaccounts", "first")
        token.write_text(account_token(space, "second"))
        assert (await credentials.get()).headers["Authorization"] == f"Bearer {first}"
        async with Client(credentials) as client:
            while await who(client) == "first":  # the server may have yet to hear of the deletion
                await asyncio.sleep(0.2)
            assert await who(client) == "second"

    asyncio.run(main())


def test_c18_lost_replies_and_a_broken_watch_make_no_ghosts(unconnected, relayed, space):
    muster, (relay, kubeconfig) = unconnected, relayed
    muster.client.apply_cluster(space.settings(kubeconfig=kubeconfig))
    lost = relay.lose_reply("^POST [^ ]*/pods[?].*-worker-2-1")
    job = muster.until_state(muster.submit(HOLD, replicas=4), "running")
    before = {pod["metadata"]["uid"] for pod in space.pods(job)}

    gap = relay.answer("^GET /api/v1/pods", 503, "away", times=float("inf"))
    relay.drop("^GET /api/v1/pods")
    space.release(*(pod["metadata"]["name"] for pod in space.pods(job)))
    until(
        lambda: {pod["status"]["phase"] for pod in space.pods(job)} == {"Succeeded"}, "their ends"
    )
    assert {pod["metadata"]["uid"] for pod in space.pods(job)} == before
    space.delete("pods", f"{job.id}-worker-0-1")  # as garbage collection does
    relay.answer(f"^GET /api/v1/pods[^ ]*{WATCH}", 410, "too old resource version")
    gap.times = 0

    job = muster.wait(job)
    assert (job.state, job.earlier_attempts, len(before), lost.hits) == ("succeeded", (), 4, 1)
    until(lambda: not space.pods(job), "the clean-up")


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda cluster, user: user.update(token="wrong"), "Unauthorized"),
        (lambda cluster, user: cluster.pop("certificate-authority"), "certificate verify failed"),
        (lambda cluster, user: cluster.pop("server"), "its cluster has no `server`"),
        (
            lambda cluster, user: user.update(
                exec={"apiVersion": "v1", "command": "absent-plugin"}
            ),
            "absent-plugin",
        ),
    ],
    ids=["token", "authority", "server", "plugin"],
)
def test_a_bad_kubeconfig_is_refused_with_the_cause(unconnected, space, tmp_path, spoil, words):
    space.cluster.bed.run("true")  # whose kubeconfig has the fields that are spoilt here
    cluster, user = tls_cluster(space), {}
    spoil(cluster, user)
    kubeconfig = write_kubeconfig(tmp_path, cluster, user)

    done = unconnected.run("clusters", "add", "east", "--kubeconfig", kubeconfig, code=2)

    assert words in done.stderr
    assert unconnected.client.clusters() == []


class Lapsing:
    """A mandate that ends after so many checks."""

    def __init__(self, checks):
        self._checks = checks

    def check(self):
        if self._checks == 0:
            raise Busy("it no longer leads")
        self._checks -= 1


def test_nothing_is_written_once_the_mandate_has_ended_even_while_connecting(space):
    async def main():
        async with Client(Credentials(space.cluster.kubeconfig)) as client:
            for checks in (0, 1):
                client.fence = Lapsing(checks)
                with pytest.raises(ApiError):
                    await client.create(space.path("secrets"), {"metadata": {"name": "late"}})
            assert (await client.get(space.path("secrets")))["items"] == []
            client.fence = Lapsing(2)
            await client.create(space.path("secrets"), {"metadata": {"name": "in-time"}})

    asyncio.run(main())
    assert [secret["metadata"]["name"] for secret in space.list("secrets")] == ["in-time"]


def test_a_client_that_is_closed_fails_as_any_call_does(relayed):
    async def main():
        async with Client(Credentials(relayed[1])) as client:
            pass
        with pytest.raises(ApiError, match="has been closed"):
            await client.get("/version")
        with pytest.raises(ApiError, match="has been closed"):
            await client.socket("/exec", {}).__aenter__()

    asyncio.run(main())
