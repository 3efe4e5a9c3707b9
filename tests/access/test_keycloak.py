"""Signing in at a real Keycloak."""

import html
import json
import os
import re
import shutil
from contextlib import suppress
from pathlib import Path

import httpx
import pytest

from tests.support.identity import Browser
from tests.support.ports import reserve_port
from tests.support.shared import SharedServer
from tests.support.waiting import until

KEYCLOAK = Path(os.environ.get("MUSTER_TEST_KEYCLOAK", "/opt/muster-keycloak"))
GROUPS = {
    "name": "groups",
    "protocol": "openid-connect",
    "protocolMapper": "oidc-group-membership-mapper",
    "config": {"claim.name": "groups", "full.path": "false", "id.token.claim": "true"},
}


def realm(public_url):
    def user(name, verified):
        return {
            **dict.fromkeys(("username", "firstName", "lastName"), name),
            "email": f"{name}@example.org",
            "emailVerified": verified,
            "enabled": True,
            "credentials": [{"type": "password", "value": "secret"}],
            "groups": ["vision"],
        }

    client = {"clientId": "muster", "secret": "its-secret", "protocolMappers": [GROUPS]}
    client["redirectUris"] = [f"{public_url}/auth/callback"]
    client["attributes"] = {"pkce.code.challenge.method": "S256"}
    people = {"groups": [{"name": "vision"}], "users": [user("ann", True), user("eve", False)]}
    return {"realm": "lab", "enabled": True, "clients": [client], **people}


@pytest.fixture
def server(install, tmp_path):
    if not (KEYCLOAK / "ready").exists():
        pytest.skip("needs Keycloak: run .ci/install-keycloak")
    port, own_port = reserve_port(), reserve_port()
    public_url, issuer = f"http://127.0.0.1:{own_port}", f"http://127.0.0.1:{port}/realms/lab"
    home = shutil.copytree(KEYCLOAK, tmp_path / "keycloak")
    (home / "data/import").mkdir(parents=True)
    (home / "data/import/lab.json").write_text(json.dumps(realm(public_url)))
    flags = f"--http-enabled true --http-host 127.0.0.1 --http-port {port} --hostname-strict false"
    flags += " --optimized --import-realm --cache local"
    muster = install()
    with (tmp_path / "log").open("w") as log:
        keycloak = muster.spawn(
            *("start", *flags.split()),
            command=[home / "bin/kc.sh"],
            env={"JAVA_OPTS_APPEND": "-XX:TieredStopAtLevel=1"},
            stdout=log,
            stderr=log,
        )

    def is_up():
        assert keycloak.poll() is None, (tmp_path / "log").read_text()
        with suppress(httpx.TransportError):
            return httpx.get(issuer, trust_env=False).is_success

    until(is_up, "Keycloak")
    settings = {"ISSUER": issuer, "CLIENT_ID": "muster", "CLIENT_SECRET": "its-secret"}
    env = {f"MUSTER_OIDC_{name}": value for name, value in settings.items()}
    env |= {"MUSTER_PUBLIC_URL": public_url, "MUSTER_OIDC_DOMAIN": "example.org"}
    server = SharedServer(muster, "--port", own_port, env=env)
    yield server
    server.stop()


def sign_in(browser, server, user):
    page = browser.get(server.http.get("/auth/options").json()["login_url"], follow_redirects=True)
    action = html.unescape(re.search(r'action="([^"]+)"', page.text)[1])
    # A browser sends secure cookies to loopback too.
    cookies = {"Cookie": "; ".join(f"{each.name}={each.value}" for each in browser.cookies.jar)}
    answer = browser.post(action, data={"username": user, "password": "secret"}, headers=cookies)
    return browser.arrive(answer.headers["location"])


def test_a_verified_user_signs_in_with_their_groups_and_no_other(server, visit):
    visitor = visit(f"{server.url}/ui/usage?by=user")
    visitor.press("Sign in with your organisation")
    visitor.page.get_by_label("Username").fill("ann")
    visitor.page.get_by_label("Password", exact=True).fill("secret")
    visitor.press("Sign In")
    visitor.sees("ann", ".sidebar")
    assert visitor.page.url.endswith("/ui/usage?by=user")

    with Browser() as browser:
        sign_in(browser, server, "ann")
        me = browser.get(f"{server.url}/v1/whoami").json()
        assert (me["user"], me["groups"]) == ("ann", ["vision"])
    with Browser() as browser:
        assert "has not verified" in sign_in(browser, server, "eve").text
        assert browser.get(f"{server.url}/v1/whoami").status_code == 401
