"""Calls Hadoop's REST APIs. Containers use it too, so it needs only the standard library."""

from __future__ import annotations

import base64
import http.client
import json
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from typing import Any
from urllib.parse import quote, urlencode, urljoin, urlsplit

from muster.model.errors import Unavailable

_TIMEOUT = 60.0
_MAX_HOPS = 8
_PASSING = re.compile(r"StandbyException|RetriableException|SafeModeException")


class Rejected(Exception):
    """The server has answered, and said no."""

    def __init__(self, status: int, body: bytes) -> None:
        said, self.status, self.exception = body.decode(errors="replace"), status, ""
        with suppress(ValueError, KeyError, TypeError):
            fields = json.loads(body)
            remote = fields.get("RemoteException", {})
            said = remote.get("message") or fields["diagnostics"]
            self.exception = remote.get("exception", "")
        said = re.sub(r"<[^>]*>|\n\tat .*", " ", said)
        super().__init__(" ".join(said.split())[:500] or f"it answered {status}")


class Rest:
    """One server, or an active one and its standbys. It may be used from any thread."""

    def __init__(self, urls: str, identity: Mapping[str, str]) -> None:
        """`identity` goes with each query, unless the server asks for Kerberos."""
        self.before_write: Callable[[], None] = lambda: None  # it may raise, to forbid one
        self._urls = [url.rstrip("/") for url in urls.split(",")]
        self._identity = identity
        self._negotiating: set[str] = set()  # hosts

    @property
    def uses_kerberos(self) -> bool:
        return bool(self._negotiating)

    def json(self, method: str, path: str, body: object = None, **query: object) -> Any:
        data = None if body is None else json.dumps(body).encode()
        with self.open(method, path, query, data) as reply:
            text = reply.read()
        try:
            return json.loads(text or "{}")
        except ValueError:
            raise Unavailable(f"{self._urls[0]} does not answer as Hadoop does") from None

    @contextmanager
    def open(
        self, method: str, path: str, query: Mapping[str, object], body: bytes | None = None
    ) -> Iterator[http.client.HTTPResponse]:
        """Raises Rejected, or Unavailable. Only a request that reached no one goes to a standby."""
        problem = ""
        for base in (urls := self._urls):
            identity = {} if self.uses_kerberos else self._identity
            url = f"{base}{quote(path)}?{urlencode({**query, **identity})}"
            try:
                reply = self._follow(method, url, body)
            except (Rejected, OSError, http.client.HTTPException) as error:
                if isinstance(error, Rejected) and not _PASSING.search(error.exception):
                    raise
                problem = f"{base}: {getattr(error, 'strerror', None) or error}"
                if method == "GET" or isinstance(error, Rejected | ConnectionRefusedError):
                    continue
                break
            self._urls = [base, *(other for other in urls if other != base)]
            try:
                with closing(reply):
                    yield reply
                return
            except (ConnectionError, TimeoutError, http.client.HTTPException) as error:
                raise Unavailable(f"{base}: {error}") from error
        raise Unavailable(problem)

    def _follow(self, method: str, url: str, body: bytes | None) -> http.client.HTTPResponse:
        is_hdfs = "/webhdfs/v1" in url
        holds_body = is_hdfs  # a NameNode takes no data, and names the DataNode that does
        for _ in range(_MAX_HOPS):
            if method != "GET":
                self.before_write()
            parts = urlsplit(url)
            kind = "application/octet-stream" if is_hdfs else "application/json"
            headers = {"Accept": "application/json", "Content-Type": kind, "Connection": "close"}
            headers["X-XSRF-HEADER"] = "1"  # any value will do, where a cluster asks for it
            if parts.netloc in self._negotiating:
                headers["Authorization"] = _negotiate(str(parts.hostname))
            is_tls = parts.scheme == "https"
            connect = http.client.HTTPSConnection if is_tls else http.client.HTTPConnection
            connection = connect(parts.netloc, timeout=_TIMEOUT)
            target = f"{parts.path}?{parts.query}"
            connection.request(method, target, None if holds_body else body, headers)
            if (reply := connection.getresponse()).status < 300:
                return reply
            with closing(connection):
                said = reply.read()
            asks = reply.getheader("WWW-Authenticate", "").startswith("Negotiate")
            if reply.status == 307:
                url, holds_body = urljoin(url, reply.getheader("Location")), False
            elif reply.status == 401 and asks and "Authorization" not in headers:
                self._negotiating.add(parts.netloc)
                url = re.sub(r"&?user\.name=[^&]*", "", url)
            else:
                raise Rejected(reply.status, said)
        raise ConnectionError("it redirects in a circle")


def _negotiate(host: str) -> str:
    """SPNEGO, with the ticket that `kinit` got or that KRB5_CLIENT_KTNAME can get."""
    try:
        import gssapi
    except ImportError:
        raise Unavailable("it asks for Kerberos; install Muster's `kerberos` extra") from None
    try:
        name = gssapi.Name(f"HTTP@{host}", gssapi.NameType.hostbased_service)
        token = gssapi.SecurityContext(name=name, usage="initiate").step()
    except gssapi.raw.misc.GSSError as error:
        raise Unavailable(f"it asks for Kerberos; run `kinit` ({error.args[0]})") from None
    return f"Negotiate {base64.b64encode(token or b'').decode()}"
