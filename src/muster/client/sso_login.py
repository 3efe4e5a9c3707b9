"""The client's side of single sign-on (SSO).

The browser receives a one-time code, which is valid only with this process's PKCE verifier. The
browser delivers the code to a loopback port or, over SSH, the user pastes it.
"""

from __future__ import annotations

import queue
import secrets
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlencode, urlsplit

import msgspec

from muster.client.connection import Connection
from muster.home import Home
from muster.model.auth.identity import NewToken, SignInOptions, challenge_of
from muster.model.errors import Unavailable, WaitTimeout

_TIMEOUT = 900.0


class SsoLogin:
    def __init__(self, url: str, ca_file: str | None, home: Home) -> None:
        self._connection = Connection(url, None, home, 30, ca_file, root="/auth")
        self._verifier = secrets.token_urlsafe(48)
        try:
            reply = self._connection.request("GET", "/options")
            self._login_url = msgspec.json.decode(reply, type=SignInOptions).login_url
        except msgspec.DecodeError:
            raise Unavailable(f"{url} does not answer as a Muster server") from None
        self.is_offered = (self._login_url or "").startswith(("https://", "http://"))

    def address(self, port: int | None = None) -> str:
        """The URL for the browser. With a `port`, the code is delivered there."""
        query = {"challenge": challenge_of(self._verifier)} | ({"port": str(port)} if port else {})
        return f"{self._login_url}?{urlencode(query)}"

    def finish(self, code: str) -> str:
        body = {"code": code, "verifier": self._verifier}
        reply = self._connection.request("POST", "/token", body=body)
        return msgspec.json.decode(reply, type=NewToken).token


@contextmanager
def code_listener() -> Iterator[tuple[int, Callable[[], str]]]:
    """A port on loopback, and a function that waits for a code to arrive there."""
    codes: queue.SimpleQueue[str] = queue.SimpleQueue()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            found = parse_qs(urlsplit(self.path).query).get("code", [])
            self.send_response(200 if found else 404)
            self.send_header("Content-Type", "text/plain; charset=utf-8")
            self.end_headers()
            if found:
                self.wfile.write(b"You can close this page, and go back to the terminal.\n")
                codes.put(found[0])

        def log_message(self, *_: object) -> None:
            """Log nothing, since the request line has the code."""

    def wait() -> str:
        try:
            return codes.get(timeout=_TIMEOUT)
        except queue.Empty:
            raise WaitTimeout("nobody signed in; run `muster login` again") from None

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield server.server_port, wait
        finally:
            server.shutdown()
