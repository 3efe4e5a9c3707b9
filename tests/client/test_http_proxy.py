"""The SDK behind an organisation's HTTP proxy."""

import base64
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

import muster as sdk


@pytest.fixture
def proxy(monkeypatch):
    """Refuses everything, and keeps what it was asked."""

    class Handler(BaseHTTPRequestHandler):
        def refuse(self):
            server.asked.append((self.command, self.path, self.headers))
            self.send_error(403)

        do_GET = do_CONNECT = refuse  # noqa: N815

    for name in ("no_proxy", "NO_PROXY", "http_proxy", "https_proxy"):
        monkeypatch.delenv(name, raising=False)
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.asked = []
        threading.Thread(target=server.serve_forever).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize(("scheme", "method"), [("http", "GET"), ("https", "CONNECT")])
def test_a_request_goes_through_the_proxy_with_its_password(proxy, monkeypatch, scheme, method):
    monkeypatch.setenv(f"{scheme.upper()}_PROXY", f"ann:p%40ss@127.0.0.1:{proxy.server_port}")
    client = sdk.Client(f"{scheme}://muster.invalid:8700", "token")
    with client, pytest.raises(sdk.Unavailable, match="403"):
        client.server()
    command, target, headers = proxy.asked[0]
    assert command == method
    assert "muster.invalid:8700" in target
    assert headers["Proxy-Authorization"] == f"Basic {base64.b64encode(b'ann:p@ss').decode()}"
    assert ("Authorization" in headers) == (scheme == "http")  # a tunnel hides the token


def test_a_proxy_of_another_kind_is_refused_before_it_gets_anything(proxy, monkeypatch):
    monkeypatch.setenv("HTTPS_PROXY", f"https://ann:pass@127.0.0.1:{proxy.server_port}")
    client = sdk.Client("https://muster.invalid", "token")
    with client, pytest.raises(sdk.Unavailable, match="give an http:// proxy"):
        client.server()
    assert not proxy.asked
