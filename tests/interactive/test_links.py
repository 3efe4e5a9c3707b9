"""Links to a real task, through the real proxy."""

import hashlib
import os
import sys
from contextlib import closing
from pathlib import Path

import httpx
import pytest
from websockets.exceptions import ConnectionClosed, InvalidStatus

from muster.proxy.shared_files import ProxyFiles
from tests.support.browsing import Visitor
from tests.support.installation import Installation
from tests.support.waiting import is_gone, kill, until

PAGES = {
    "command": [sys.executable, str(Path(__file__).with_name("pages.py"))],
    "ports": ["http"],
    "links": {"ui": {"port": "http", "path": "/start?x=1"}, "second": "http"},
}
pytestmark = pytest.mark.xdist_group("links")


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    with closing(Installation(tmp_path_factory.mktemp("links"), "cpu=4,memory=8Gi")) as muster:
        muster.submit(name="pages", **PAGES)
        yield muster
        assert ProxyFiles(muster.home).log.read_text() == ""


@pytest.fixture
def visitor(site):
    return Visitor.signed_in(site.client.open("pages").url)


def proxy_pid(muster):
    return ProxyFiles(muster.home).status.read().pid


def test_open_hands_the_browser_an_address_on_another_origin_without_the_token(site, tmp_path):
    browser = site.write("browser", f'#!/bin/sh\necho "$1" >{tmp_path}/opened\n')
    browser.chmod(0o755)

    url = site.run("open", "pages", env={"BROWSER": str(browser)}).stdout.strip()
    visitor = Visitor.signed_in(url)

    assert (tmp_path / "opened").read_text().strip() == url
    assert visitor.landing == "/start?x=1"
    assert "HttpOnly" in visitor.cookie
    assert site.home.token() not in url + visitor.cookie
    assert httpx.URL(url).host != httpx.URL(site.home.running_server().url).host
    listed = site.json("open", "pages", "--list")
    assert [link["name"] for link in listed] == ["ui", "second"]
    assert listed[0]["url"] == f"{visitor.origin}/start?x=1"


def test_a_request_arrives_unchanged_and_without_musters_credentials(site, visitor):
    body, path = os.urandom(5_000_000), "/a%2Fb//c%20d?q=%26&r=+"
    cookies = f'odd={{"a": 1}}; {visitor.cookie.partition(";")[0]}; b=2'

    seen = visitor.request("POST", path, content=body, headers={"Cookie": cookies}).json()

    assert (seen["path"], seen["body"]) == (path, hashlib.sha256(body).hexdigest())
    assert seen["headers"]["Host"] == visitor.host
    assert seen["headers"]["Cookie"] == 'odd={"a": 1}; b=2'
    assert seen["headers"]["Muster-Link-Secret"] == seen["secret"]
    assert site.home.token() not in str(seen)
    assert seen["secret"] not in site.run("status", "pages", "--json").stdout


def test_a_ticket_works_once_and_for_one_link(site, visitor):
    stranger, other = Visitor(visitor.origin), Visitor(site.client.open("pages", "second").url)

    assert stranger.get("/").status_code == 401
    assert "muster open" in stranger.get(visitor.ticket).text
    assert stranger.get(other.ticket).status_code == 401
    assert visitor.get(visitor.ticket).status_code == 303  # as from the browser's history
    other.cookie = visitor.cookie
    assert other.get("/").status_code == 401
    assert visitor.get("/", headers={"Host": "127.0.0.1"}).status_code == 404


def test_another_page_can_lead_to_a_link_but_not_use_it(site, visitor):
    other = Visitor(site.client.open("pages", "second").url).origin

    def status(method, kind, **headers):
        fetch = {"Sec-Fetch-Site": "same-site", "Sec-Fetch-Dest": kind}
        return visitor.request(method, "/", headers=fetch | headers).status_code

    assert status("GET", "document") == 200
    assert [status("GET", kind) for kind in ("iframe", "script", "empty")] == [403] * 3
    assert status("POST", "document", Origin=other) == 403
    with pytest.raises(InvalidStatus, match="403"):
        visitor.websocket("/ws", origin=other).__enter__()


def test_a_job_sets_cookies_only_for_its_own_host(visitor):
    assert visitor.get("/cookies").headers.get_list("Set-Cookie") == ["own=1; Path=/", "other=2"]


def test_a_reply_streams_and_a_broken_one_is_not_passed_off_as_whole(visitor):
    with visitor.stream("GET", "/stream") as reply:
        lines = reply.iter_lines()
        assert next(lines) == "first"
        visitor.request("POST", "/go-on")
        assert list(lines) == ["second"]
    with pytest.raises(httpx.TransportError):
        visitor.get("/half")


def test_a_websocket_carries_everything_and_outlives_the_server(site, visitor):
    large = os.urandom(9_000_000)
    with visitor.websocket("/ws", subprotocols=["other", "chat"]) as socket:
        site.kill_server()
        for message in ("é", large):
            socket.send(message)
            assert socket.recv() == message
        assert socket.ping().wait(120)
        socket.send("leave")
        with pytest.raises(ConnectionClosed) as closed:
            socket.recv()

    assert socket.subprotocol == "chat"
    assert (closed.value.rcvd.code, closed.value.rcvd.reason) == (4001, "as asked")
    assert Visitor(site.client.open("pages").url).origin == visitor.origin


def test_a_killed_proxy_is_replaced_and_browsers_stay_signed_in(site, visitor):
    kill(killed := proxy_pid(site))
    until(lambda: proxy_pid(site) != killed, "a new proxy")

    assert visitor.get("/").status_code == 200
    assert Visitor(visitor.origin).get(visitor.ticket).status_code == 401


def test_open_says_what_is_wrong(site):
    site.finish("true", name="plain")
    site.submit("echo no such module; exit 3", name="broken", ports=["ui"], links=["ui"])

    assert "did you mean 'second'" in site.run("open", "pages", "secnod", code=2).stderr
    assert "has no links" in site.run("open", "plain", code=2).stderr
    assert "no such module" in site.run("open", "broken", code=3).stderr


def test_the_proxy_runs_only_while_needed_and_a_link_follows_its_task(install):
    muster = install()
    muster.finish("true")
    assert not ProxyFiles(muster.home).log.exists()

    job = muster.submit(retries=1, **PAGES)
    visitor = Visitor.signed_in(muster.client.open(job).url)
    muster.task_processes(job)[-1].kill()
    until(lambda: '"attempt": "2"' in visitor.get("/").text, "the second attempt's page")
    maps = Path(f"/proc/{muster.home.running_server().pid}/maps")
    assert not maps.exists() or "aiohttp" not in maps.read_text()

    muster.client.cancel(job)
    until(lambda: is_gone(proxy_pid(muster)), "the proxy's end")
