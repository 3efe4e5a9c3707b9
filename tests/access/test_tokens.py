"""Tokens and the audit log, on two replicas of a shared server."""

import json
import sqlite3
import time

import pytest
import sqlalchemy

from muster.model.errors import Conflict, Forbidden, InvalidInput, NotFound, Unauthorized
from muster.store import Store
from tests.support.identity import Browser
from tests.support.installation import Installation
from tests.support.shared import OPERATOR, SharedServer
from tests.support.waiting import until

pytestmark = pytest.mark.xdist_group("tokens")


@pytest.fixture(scope="module")
def database(postgres):
    return postgres.new_database()


@pytest.fixture(scope="module")
def replicas(tmp_path_factory, database):
    installation = Installation(tmp_path_factory.mktemp("tokens"), "cpu=1")
    try:
        both = [SharedServer(installation, "--database", database) for _ in range(2)]
        both[0].set_queues({"access": {"admins": {"groups": ["ops"]}}})
        yield both
        for replica in both:
            replica.stop()
    finally:
        installation.close()


@pytest.fixture
def server(replicas):
    return replicas[0]


def is_good(server, token):
    status = server.request(token, "GET", "/v1/whoami").status_code
    assert status in (200, 401)
    return status == 200


def everything_in(database):
    store = Store(database)
    with store.transactions.reading() as connection:
        names = sqlalchemy.inspect(connection).get_table_names()
        rows = [connection.exec_driver_sql(f'SELECT * FROM "{name}"').all() for name in names]
    store.close()
    return repr([[*map(tuple, table)] for table in rows])


def test_a_token_is_made_listed_and_revoked_and_never_stored(server, database):
    create = "tokens", "create", "ci", "--user", "ann", "--group", "vision", "--expires", "2d"
    token = server.run(OPERATOR, *create).stdout.strip()

    shown = server.run(token, "whoami").stdout
    (listed,) = json.loads(server.run(token, "tokens", "--json").stdout)
    assert all(fact in shown for fact in ("ann", "vision", "submitter of ann"))
    assert (listed["name"], listed["user"], "token" in listed) == ("ci", "ann", False)
    stored = everything_in(database)
    assert listed["id"] in stored
    assert token.removeprefix("muster_") not in stored

    server.run(token, "tokens", "revoke", listed["id"])
    assert not is_good(server, token)


def test_a_revocation_and_a_new_role_reach_the_other_replica(replicas):
    leader, follower = replicas
    made = follower.operator.create_token(user="bob")
    bob = follower.client(made.token)
    assert bob.whoami().role == "none"

    leader.set_queues({"access": {"admins": {"groups": "ops"}, "viewers": {"users": "bob"}}})
    until(lambda: bob.whoami().role == "viewer", "the new role")
    leader.operator.revoke_token(made.id)
    until(lambda: not is_good(follower, made.token), "the revocation")


def test_a_token_expires_even_while_it_is_in_use(server):
    made = server.operator.create_token(user="cy", expires="0.7s")
    until(lambda: not is_good(server, made.token), "the expiry")
    assert time.time() >= made.expires_at.timestamp()
    assert made.id not in [token.id for token in server.operator.tokens(everyone=True)]


def test_what_a_token_makes_neither_outlives_nor_survives_it(server):
    first = server.operator.create_token(user="dee", groups="vision", expires="1h")
    second = server.client(first.token).create_token(expires="60d")
    with Browser() as browser:
        browser.arrive(server.client(second.token).browser_url())
        third = browser.post(f"{server.url}/v1/tokens", json={"expires": "60d"}).json()
        assert third["groups"] == ["vision"]
        ends = [token.expires_at.timestamp() for token in server.client(first.token).tokens()]
        assert ends == pytest.approx([first.expires_at.timestamp()] * 4, abs=0.01)

        server.operator.revoke_token(first.id)
        assert browser.get(f"{server.url}/v1/whoami").status_code == 401
    assert not is_good(server, second.token)
    assert not is_good(server, third["token"])


def test_only_the_operator_chooses_whom_a_token_stands_for(server):
    eve, admin = server.as_user("eve"), server.as_user("olga", "ops")
    for client in (eve, admin):
        for fields in ({"user": "ann"}, {"groups": ["finance"]}):
            with pytest.raises(Forbidden):
                client.create_token(**fields)
    with pytest.raises(InvalidInput, match="at most 90d"):
        eve.create_token(expires="91d")
    for name in (server.operator.whoami().user, "*", "", " x", "a\nb", "x" * 201, None):
        with pytest.raises(InvalidInput, match="user"):
            server.operator.create_token(user=name)


def test_an_admin_revokes_others_tokens_and_a_user_cannot(server):
    fay, admin, other = server.as_user("fay"), server.as_user("olga", "ops"), server.as_user("gus")
    fays = fay.create_token()
    with pytest.raises(NotFound):
        other.revoke_token(fays.id)
    with pytest.raises(Forbidden):
        other.tokens(everyone=True)
    assert [token.user for token in other.tokens()] == ["gus"]

    assert admin.revoke_tokens_of("fay") == 2
    with pytest.raises(Unauthorized):
        fay.whoami()


def test_a_session_works_on_every_replica_and_only_with_both_its_halves(replicas):
    leader, follower = replicas
    link = leader.as_user("hal").browser_url("/ui/jobs?state=failed")
    assert not is_good(leader, link.partition("ticket=")[2])
    with Browser() as browser, Browser() as second:
        page = browser.arrive(link.replace(leader.url, follower.url))
        assert 'data-next="/ui/jobs?state=failed"' in page.text
        assert "httponly" in page.headers["set-cookie"].lower()
        assert second.arrive(link).status_code == 401
        for replica in replicas:
            assert browser.get(f"{replica.url}/v1/whoami").json()["user"] == "hal"

        second.headers["Muster-Session"] = browser.headers.pop("Muster-Session")
        for method, path in (("GET", "/v1/whoami"), ("POST", "/v1/tokens")):
            for half in (browser, second):
                assert half.request(method, leader.url + path, json={}).status_code == 401

        browser.headers["Muster-Session"] = second.headers["Muster-Session"]
        second.cookies = browser.cookies
        assert browser.delete(f"{follower.url}/v1/session").status_code == 204
        assert second.get(f"{leader.url}/v1/whoami").status_code == 401


@pytest.mark.parametrize("place", ["//example.org", "https://example.org", "/\\example.org", '/"'])
def test_a_link_leads_nowhere_else(server, place):
    with pytest.raises(InvalidInput, match="next"):
        server.operator.browser_url(place)


def test_changes_and_attempts_are_on_record_once_whichever_replica_took_them(replicas, database):
    leader, follower = replicas
    made = leader.operator.create_token(user="ivy")
    ivy = follower.client(made.token)
    ivy.set_secret("hub", "a-very-secret-value")
    with pytest.raises(InvalidInput):
        ivy.set_secret("bad name", "a-very-secret-value")
    with pytest.raises(Forbidden):
        ivy.revoke_tokens_of("ann")
    ivy.tokens()
    leader.set_queues({"access": {"admins": {"groups": "ops"}}, "queues": [{"name": "new"}]})

    seen = [(e.action, e.outcome, e.token) for e in leader.client(made.token).audit()]
    assert seen == [
        ("revoke_tokens_of_user", "denied", made.id),
        ("put_secret", "refused", made.id),
        ("put_secret", "done", made.id),
    ]
    assert "a-very-secret-value" not in everything_in(database)
    with pytest.raises(Forbidden):
        next(ivy.audit(user="ann"))
    shown = follower.run(OPERATOR, "audit", "--since", "1h", "--limit", "1").stdout
    assert all(word in shown for word in ("apply_queue_file", "done", "new added"))


def test_a_private_server_signs_in_its_owner_until_it_restarts_and_nobody_else(install):
    muster = install()
    me = muster.client.whoami()
    assert (me.role, me.private) == ("admin", True)
    with pytest.raises(Conflict, match="one user"):
        muster.client.create_token(user="ann")
    with Browser() as browser:
        browser.arrive(muster.client.browser_url())
        assert browser.get(f"{muster.home.running_server().url}/v1/jobs").status_code == 200
        until(lambda: list(muster.client.audit(action="sign_in")), "the entry")
        muster.kill_server()
        muster.run("server", "start", env={"MUSTER_AUDIT_RETENTION": "1s"})
        assert browser.get(f"{muster.home.running_server().url}/v1/jobs").status_code == 401

    def old_entries_are_gone():
        muster.client.set_secret("any", "value")
        with sqlite3.connect(muster.home.database) as connection:
            actions = set(connection.execute("SELECT action FROM audit"))
        connection.close()
        return actions == {("put_secret",)}

    until(old_entries_are_gone, "the audit log's retention")
