"""Signing in at an OpenID Connect provider, from the command line and from a browser."""

import stat
import subprocess
import time
from contextlib import nullcontext

import pytest
from joserfc import jwt
from joserfc.jwk import KeySet, OctKey, RSAKey

from muster.api.auth.oidc import submitter_from, verified_claims
from muster.client import logins
from muster.model.auth.identity import challenge_of
from muster.model.auth.settings import AccessSettings, OidcSettings
from muster.model.errors import Forbidden, InvalidInput, Unauthorized
from muster.model.state.job import Submitter
from tests.support.identity import Browser, Provider, code_on
from tests.support.installation import Installation
from tests.support.ports import reserve_port
from tests.support.shared import SharedServer

pytestmark = pytest.mark.xdist_group("sign_in")


@pytest.fixture(scope="module")
def provider():
    provider = Provider()
    provider.set_user("1", email="Ann@example.org", groups=["vision"])
    yield provider
    provider.close()


@pytest.fixture(scope="module")
def server(tmp_path_factory, provider):
    port = reserve_port()
    env = provider.settings_for(f"http://127.0.0.1:{port}") | {"MUSTER_OIDC_DOMAIN": "example.org"}
    installation = Installation(tmp_path_factory.mktemp("oidc"), "cpu=1")
    try:
        server = SharedServer(installation, "--port", port, env=env)
        vision = {"name": "vision", "access": {"submitters": {"groups": "vision"}}}
        server.set_queues({"queues": [vision]})
        server.login_url = server.http.get("/auth/options").json()["login_url"]
        yield server
        server.stop()
    finally:
        installation.close()


@pytest.fixture
def browser():
    with Browser() as browser:
        yield browser


def test_logging_in_across_ssh_and_out_again(server, browser, install):
    laptop = install()
    login = laptop.spawn("login", server.url, stdin=subprocess.PIPE, env={"BROWSER": ""})
    page = browser.sign_in("1", login.stdout.readline().strip())
    out, errors = login.communicate(f"{code_on(page)}\r\n")
    assert "as ann" in out, errors

    me, saved = laptop.json("whoami"), logins.load(laptop.home)
    assert (me["user"], me["groups"], me["roles"]["vision"]) == ("ann", ["vision"], "submitter")
    assert stat.S_IMODE((laptop.home.path / "login.json").stat().st_mode) == 0o600
    assert laptop.home.running_server() is None
    assert logins.current(laptop.home, "https://example.org").token is None

    laptop.run("logout")
    assert logins.load(laptop.home) is None
    assert server.request(saved.token, "GET", "/v1/whoami").status_code == 401


def test_logging_in_with_a_browser_on_the_same_machine(server, browser, install):
    login = install().spawn("login", server.url, env={"BROWSER": "true"})
    page = browser.sign_in("1", login.stdout.readline().strip())
    assert "close this page" in page.text
    assert "as ann" in login.communicate()[0]


def test_a_code_works_once_and_only_for_whoever_began(server, browser):
    code = code_on(browser.sign_in("1", f"{server.login_url}?challenge={challenge_of('mine')}"))

    def exchange(verifier):
        return server.http.post("/auth/token", json={"code": code, "verifier": verifier})

    assert server.request(code, "GET", "/v1/whoami").status_code == 401
    assert [exchange(v).status_code for v in ("theirs", "mine", "mine")] == [401, 200, 401]


def test_a_browser_signs_in_and_its_users_tokens_follow_their_groups(server, provider, browser):
    provider.set_user("2", email="bob@example.org", groups=["vision"])
    assert 'data-next="/ui/x"' in browser.sign_in("2", f"{server.login_url}?next=/ui/x").text
    made = browser.post(f"{server.url}/v1/tokens", json={"expires": "60d"}).json()
    bob = server.client(made["token"])
    assert "vision" in bob.whoami().roles
    assert bob.whoami().expires_at.timestamp() > time.time() + 59 * 86400

    provider.set_user("2", email="bob@example.org", groups=[])
    browser.sign_in("2", server.login_url)
    assert "vision" not in bob.whoami().roles
    assert [entry.outcome for entry in bob.audit(action="sign_in")] == ["done", "done"]


def test_a_sign_in_ends_only_in_the_browser_that_began_it_and_only_once(server, browser):
    callback = browser.callback_for("1", server.login_url)
    with Browser() as other:
        assert other.arrive(callback).status_code == 401
        other.get(server.login_url)
        assert other.arrive(callback).status_code == 401
        other.cookies = browser.cookies
        assert browser.arrive(callback).status_code == 200
        assert other.arrive(callback).status_code == 401


@pytest.mark.parametrize(
    ("claims", "complaint"),
    [
        ({"email": "eve@example.com"}, "only people of example.org"),
        ({"email": "ann@example.org", "email_verified": False}, "has not verified"),
        ({"email": "*@example.org"}, "printable characters"),
        ({"email": "OPERATOR@example.org"}, "is the operator"),
        ({"name": "<b>"}, "gave no claim"),
    ],
)
def test_some_users_of_the_provider_are_refused(server, provider, browser, claims, complaint):
    operator = server.operator.whoami().user
    provider.set_user("3", **{k: v and v.replace("OPERATOR", operator) for k, v in claims.items()})
    page = browser.sign_in("3", server.login_url)
    assert (page.status_code, complaint in page.text) == (403, True)
    assert "Muster-Session" not in browser.headers


def test_a_refusal_at_the_provider_is_shown(server, browser):
    page = browser.arrive(browser.callback_for("1", server.login_url, action="deny"))
    assert page.status_code == 401


def test_an_id_token_counts_only_if_all_about_it_is_right():
    key, other_key = (RSAKey.generate_key(2048, {"kid": "k"}) for _ in range(2))
    right = {"iss": "https://id", "aud": ["muster"], "sub": "1", "nonce": "n", "exp": 2**33}

    def verify(claims, signer=key, algorithm="RS256"):
        token = jwt.encode({"alg": algorithm, "kid": "k"}, claims, signer)
        return verified_claims(token, KeySet([key]).as_dict(False), "https://id", "muster", "n")

    assert verify(right)["sub"] == "1"
    wrong = {"iss": "https://id2", "aud": "other", "azp": "other", "nonce": "m", "exp": 1}
    for attempt in (
        *((right | {name: value},) for name, value in wrong.items()),
        *(({k: v for k, v in right.items() if k != name},) for name in right),
        (right, other_key),
        (right, OctKey.generate_key(256), "HS256"),
    ):
        with pytest.raises(Unauthorized):
            verify(*attempt)


GOOGLE = {"iss": "https://accounts.google.com"}


@pytest.mark.parametrize(
    ("claims", "complaint"),
    [
        ({"email_verified": None}, "does not say that it verified"),
        ({"email_verified": "false"}, "has not verified"),
        ({"email_verified": None, "xms_edov": True}, None),
        (GOOGLE, "personal Google account"),
        (GOOGLE | {"hd": "other.org"}, "not one that example.org manages"),
        (GOOGLE | {"hd": "example.org"}, None),
        ({"_claim_names": {"groups": "src1"}}, "left out your groups"),
        ({"hasgroups": True}, "left out your groups"),
    ],
)
def test_an_address_must_be_vouched_for_and_groups_be_complete(claims, complaint):
    claims = {"email": "ann@example.org", "email_verified": True} | claims
    given = {name: value for name, value in claims.items() if value is not None}
    with pytest.raises(Forbidden, match=complaint) if complaint else nullcontext():
        assert submitter_from(given, OidcSettings("", "", "", domain="example.org")).user == "ann"


def test_claims_may_be_nested_or_named_by_a_url():
    claims = {"uid": "Ann", "realm": {"roles": ["a", 3]}, "https://example.org/team": "b"}

    def submitter(groups_claim, **more):
        settings = OidcSettings("", "", "", user_claim="uid", groups_claim=groups_claim, **more)
        return submitter_from(claims, settings)

    assert submitter("realm.roles") == Submitter("Ann", ("a",))
    assert submitter("https://example.org/team").groups == ("b",)
    assert submitter("groups").groups == ()
    with pytest.raises(Forbidden):
        submitter("groups", domain="ann")


@pytest.mark.parametrize(
    ("environ", "complaint"),
    [
        ({"MUSTER_OIDC_CLIENT_ID": "m"}, "MUSTER_OIDC_ISSUER: is needed"),
        ({"MUSTER_OIDC_ISSUER": "http://id.example.org"}, "MUSTER_OIDC_ISSUER: .* https://"),
        ({"MUSTER_AUDIT_RETENTION": "30"}, "MUSTER_AUDIT_RETENTION: give a unit"),
        ({"MUSTER_RATE_LIMIT": "fast"}, "MUSTER_RATE_LIMIT"),
    ],
)
def test_a_wrong_setting_is_named(environ, complaint):
    with pytest.raises(InvalidInput, match=complaint):
        AccessSettings.read(environ)
