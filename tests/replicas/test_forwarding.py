"""A follower's forwarding, over real connections, to scripted leaders."""

import asyncio
import hashlib
import json
import os
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager, closing
from functools import partial
from types import SimpleNamespace

import aiohttp
import pytest
from aiohttp import web

from muster.api.ha.leader_forwarding import LeaderForwarding, leader_session
from muster.home import Home
from muster.model.ha import ElectionState
from muster.proxy.shared_files import ProxyFiles
from muster.server import http
from muster.server.link_listener import LinkListener
from muster.server.tls import Tls
from tests.support.certificates import self_signed
from tests.support.ports import reserve_port


class Follower:
    """Each failed attempt makes it believe in the next of `leaders`, and the last ends the wait."""

    own = SimpleNamespace(url="http://follower")
    context = SimpleNamespace(leads=False)

    def __init__(self, leaders):
        self._leaders = iter(leaders)
        self.nudge()

    def nudge(self):
        leader = next(self._leaders, None)
        self.election_state = ElectionState(leader=leader, problem="" if leader else "none is left")

    def next_change(self):
        return asyncio.Event()


@asynccontextmanager
async def follower_of(*handlers, tls=None, pinned=""):
    """A client of a follower. A handler of None is a leader whose port refuses connections."""
    async with AsyncExitStack() as stack:
        leaders, loop = [], asyncio.get_running_loop()
        for handler in handlers:
            server = await loop.create_server(
                web.Server(handler, handler_cancellation=True),
                "127.0.0.1",
                ssl=tls and tls.context,
                start_serving=handler is not None,
            )
            stack.callback(server.close)
            url = http.url_of(*server.sockets[0].getsockname(), tls)
            leaders.append(SimpleNamespace(url=url, certificate=pinned))
        session = await stack.enter_async_context(leader_session())
        app, done = LeaderForwarding(None, Follower(leaders), session), asyncio.Event()
        listener = stack.enter_context(http.listen("127.0.0.1", 0))
        serving = asyncio.create_task(http.HttpServer(app, lambda _: done.wait()).serve([listener]))
        stack.push_async_callback(asyncio.wait_for, serving, 60)
        stack.callback(done.set)
        async with aiohttp.ClientSession(http.url_of(*listener.getsockname())) as client:
            yield client


async def echo(request):
    body = hashlib.sha256(await request.content.read()).hexdigest()
    headers = {name.lower(): value for name, value in request.headers.items()}
    return web.json_response({"body": body, "target": request.raw_path, **headers})


async def deposed(request):
    await request.content.read()
    return web.Response(status=421)


async def dies(request):
    await request.content.read()
    request.transport.close()
    return web.Response()


@pytest.mark.parametrize(
    ("first", "size", "headers", "status"),
    [
        (None, 3_000_000, {}, 200),
        (deposed, 1000, {}, 200),
        (deposed, 3_000_000, {}, 503),
        (dies, 1000, {}, 503),
        (dies, 1000, {"Idempotency-Key": "k"}, 200),
    ],
)
def test_a_write_goes_to_the_next_leader_only_if_that_is_safe(first, size, headers, status):
    body = os.urandom(size)

    async def chunks():
        yield body

    async def scenario():
        async with follower_of(first, echo) as client:
            response = await client.post("/v1/jobs", data=chunks(), headers=headers)
            assert response.status == status
            if status == 200:
                assert (await response.json())["body"] == hashlib.sha256(body).hexdigest()

    asyncio.run(scenario())


def test_only_end_to_end_headers_reach_the_leader():
    headers = {"Authorization": "Bearer t", "Connection": "Hop, muster-forwarded", "Hop": "1"}

    async def scenario():
        async with follower_of(echo) as client:
            return await (await client.post("/a%2Fb?q=%26x", headers=headers)).json()

    seen = asyncio.run(scenario())

    assert (seen["target"], seen["authorization"]) == ("/a%2Fb?q=%26x", "Bearer t")
    assert "muster-forwarded" in seen
    assert "hop" not in seen


@pytest.mark.parametrize(("matches", "status"), [(True, 200), (False, 503)])
def test_the_leader_is_known_by_its_certificates_fingerprint(matches, status, tmp_path):
    tls = Tls.read(*self_signed(tmp_path))

    async def scenario():
        pinned = tls.fingerprint if matches else "00" * 32
        async with follower_of(echo, tls=tls, pinned=pinned) as client:
            return (await client.post("/v1/jobs")).status

    assert asyncio.run(scenario()) == status


@pytest.mark.parametrize("content_type", ["application/x-ndjson", "text/plain"])
def test_a_response_that_breaks_ends_cleanly_only_if_it_is_a_stream_of_records(content_type):
    async def scenario():
        first_read = asyncio.Event()

        async def breaks(request):
            response = web.StreamResponse(headers={"Content-Type": content_type})
            await response.prepare(request)
            await response.write(b"first\n")
            await first_read.wait()
            request.transport.close()
            return response

        async with follower_of(breaks) as client:
            content = (await client.post("/v1/jobs")).content
            assert await content.readline() == b"first\n"
            first_read.set()
            if content_type == "text/plain":
                with pytest.raises(aiohttp.ClientPayloadError):
                    await content.read()
            else:
                assert await content.read() == b""

    asyncio.run(scenario())


def test_a_client_that_disconnects_frees_the_leader():
    async def scenario():
        arrived, cancelled = asyncio.Event(), asyncio.Event()

        async def waits(_):
            arrived.set()
            try:
                await asyncio.Event().wait()
            finally:
                cancelled.set()

        async with follower_of(waits) as client:
            asking = asyncio.create_task(client.post("/v1/jobs"))
            await arrived.wait()
            asking.cancel()
            await asyncio.wait_for(cancelled.wait(), 60)

    asyncio.run(scenario())


def test_the_link_port_reaches_the_leaders_proxy_and_never_loops(tmp_path):
    home, port = Home(tmp_path), reserve_port()

    async def status_at(host):
        async with aiohttp.ClientSession() as client, client.get(f"http://{host}:{port}/") as got:
            return got.status

    async def scenario():
        proxy = await asyncio.get_running_loop().create_server(web.Server(echo), "127.0.0.1")
        (files := ProxyFiles(home)).create()
        status = {"links": {"port": proxy.sockets[0].getsockname()[1]}}
        (files.path / "sightings.json").write_text(json.dumps(status))
        first, second = (SimpleNamespace(url=f"https://127.0.0.{n}:1") for n in (1, 2))
        leaders = {"127.0.0.1": None, "127.0.0.2": first, "127.0.0.3": second}
        with closing(proxy), ExitStack() as stack:
            for host in leaders:
                listener = LinkListener(home, port, partial(leaders.get, host))
                stack.enter_context(closing(await listener.listen(host)))
            return [await status_at(host) for host in leaders]

    assert asyncio.run(scenario()) == [200, 200, 503]
