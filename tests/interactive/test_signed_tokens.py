import pytest

from muster.model.errors import InvalidInput
from muster.proxy.settings import LinkSettings
from muster.proxy.signed_tokens import LinkTokenKind, SignedTokens
from tests.support.browsing import Visitor
from tests.support.ports import reserve_port


def test_a_token_is_valid_for_one_purpose_one_key_and_a_while():
    tokens = SignedTokens(b"key")
    ticket = tokens.issue(LinkTokenKind.TICKET, "ui", 1000)

    assert tokens.issued_at(ticket, LinkTokenKind.TICKET, "ui", 1299) == 1000
    assert tokens.issued_at(ticket, LinkTokenKind.TICKET, "ui", 1300) is None
    assert tokens.issued_at(ticket, LinkTokenKind.COOKIE, "ui", 1000) is None
    assert SignedTokens(b"other").issued_at(ticket, LinkTokenKind.TICKET, "ui", 1000) is None
    for mangled in ("", "..", f"9{ticket}", f"{ticket}é"):
        assert tokens.issued_at(mangled, LinkTokenKind.TICKET, "ui", 1000) is None


@pytest.mark.parametrize(
    ("settings", "problem"),
    [
        ({"MUSTER_LINKS_URL": "https://links.example.org"}, "MUSTER_LINKS_URL: .* like https"),
        ({"MUSTER_LINKS_URL": "https://*.example.org"}, "MUSTER_LINKS_PORT: set this too"),
        ({"MUSTER_LINKS_PORT": "70000"}, "MUSTER_LINKS_PORT: '70000' is not a port"),
    ],
)
def test_bad_settings_are_refused(settings, problem):
    with pytest.raises(InvalidInput, match=problem):
        LinkSettings.read(settings)


def test_links_take_the_operators_address(install):
    port = reserve_port()
    muster = install(MUSTER_LINKS_URL="https://*.links.test", MUSTER_LINKS_PORT=str(port))
    serve = "exec python -m http.server -b 127.0.0.1 $MUSTER_PORT_UI"
    job = muster.run("run", "-d", "--link", "ui", "--", "sh", "-c", serve).stdout.strip()

    url = muster.client.open(job).url
    visitor = Visitor(url)
    visitor.port = port  # as the operator's own proxy would pass it on
    response = visitor.get(visitor.ticket, headers={"X-Forwarded-Proto": "https"})

    assert url.startswith(f"https://ui-{job}-")
    assert visitor.host.endswith(".links.test")
    assert "Secure" in response.headers["Set-Cookie"]
    assert f"muster open {job}" in muster.run("status", job).stdout
