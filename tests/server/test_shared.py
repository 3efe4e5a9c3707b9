"""A server for other machines, here on loopback."""

import httpx
import pytest

import muster as sdk
from muster.model.errors import Unauthorized, Unavailable
from tests.support.waiting import until

TOKEN = "a-token-that-is-long-enough"
LISTEN = ("server", "--listen", "127.0.0.1")


def test_it_takes_its_token_shows_its_health_and_runs_nothing_on_its_own_machine(install):
    muster = install()
    muster.spawn(*LISTEN, "--token-file", str(muster.write("token", f"{TOKEN}\n")))
    url = until(lambda: (card := muster.home.running_server()) and card.url, "the server")

    assert httpx.get(f"{url}/healthz", trust_env=False, timeout=120).status_code == 204
    with sdk.Client(url, "another-token") as stranger, pytest.raises(Unauthorized):
        stranger.nodes()
    with sdk.Client(url, TOKEN) as client, pytest.raises(Unavailable, match="no cluster yet"):
        client.submit(command="true")


def test_it_does_not_start_without_a_good_token(install):
    muster = install()

    none = muster.run(*LISTEN, code=2)
    short = muster.run(*LISTEN, "--token-file", str(muster.write("token", "abc")), code=2)

    assert "--token-file" in none.stderr
    assert "16 characters or more" in short.stderr


def test_no_private_server_takes_over_its_home_and_its_users_jobs(install):
    muster = install()
    muster.home.create()
    muster.home.check_sharing(shared=True)

    assert "belongs to a shared server" in muster.run("ls", code=None).stderr
    assert muster.home.running_server() is None
