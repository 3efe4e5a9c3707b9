"""One user's flood is rate-limited, and keeps nobody else waiting."""

import asyncio
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from muster.api.auth.rate_limit import SLOTS_PER_USER, RateLimiter, TokenBucket, release_slot
from tests.support.routes import operations
from tests.support.waiting import until

pytestmark = pytest.mark.xdist_group("flood")

SETTINGS = {"MUSTER_RATE_LIMIT": "2"}
JOB = {"job": {"command": "true", "env": {"SIMULATE_RUNS": "0"}}}


def test_a_flood_gets_429_while_another_user_works(simulated_server):
    server, replies, enough = simulated_server, [], threading.Event()
    loud, quiet = server.token("loud"), server.token("quiet")

    def flood():
        while not enough.is_set():
            replies.append(server.request(loud, "POST", "/v1/jobs", json=JOB))

    with ThreadPoolExecutor(16) as pool:
        floods = [pool.submit(flood) for _ in range(16)]
        try:
            until(lambda: any(reply.status_code == 429 for reply in replies[-100:]), "a 429")
            before = len(replies)
            job = server.request(quiet, "POST", "/v1/jobs", json=JOB).json()["id"]
            ended = server.request(quiet, "GET", f"/v1/jobs/{job}?wait=100").json()
            until(lambda: any(reply.status_code == 429 for reply in replies[before:]), "more")
        finally:
            enough.set()

    assert [each.exception() for each in floods] == [None] * 16
    assert ended["state"] == "succeeded"
    statuses = Counter(reply.status_code for reply in replies)
    assert statuses.keys() == {201, 429}
    assert all(int(r.headers["Retry-After"]) >= 1 for r in replies if r.status_code == 429)
    assert len(list(server.operator.jobs(user="loud"))) == statuses[201]
    assert server.client(loud).whoami().user == "loud"  # the SDK waits as it is told


def test_a_request_without_a_token_gets_401_everywhere_and_429_at_sign_in(simulated_server):
    http = simulated_server.http
    statuses = {http.request(route.method, route.path_for()).status_code for route in operations()}

    assert statuses == {401}
    assert any(http.get("/auth/options").status_code == 429 for _ in range(2000))


def test_a_users_slow_requests_hold_up_only_that_user_and_waiting_ones_nobody():
    async def scenario():
        limiter, working, done = RateLimiter(100), Counter(), asyncio.Event()

        async def request(user, only_waits=False):
            async with limiter.slot(user):
                working[user] += 1
                if only_waits:
                    release_slot()
                await done.wait()

        requests = [request("loud") for _ in range(50)] + [request("quiet")]
        requests += [request("follower", only_waits=True) for _ in range(50)]
        everything = asyncio.gather(*requests)
        for _ in range(200):
            await asyncio.sleep(0)
        assert working == {"loud": SLOTS_PER_USER, "quiet": 1, "follower": 50}
        done.set()
        await everything
        assert working["loud"] == 50

    asyncio.run(scenario())


def test_a_token_bucket_allows_a_burst_and_then_its_rate():
    bucket = TokenBucket(rate=4, now=0)

    assert [bucket.take(0) for _ in range(81)] == [0] * 80 + [0.25]
    assert [bucket.take(1) for _ in range(5)] == [0] * 4 + [0.25]
