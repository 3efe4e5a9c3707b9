"""HTTP to a server that may restart at any moment. Every request of the API is safe to repeat."""

from __future__ import annotations

import json
import os
import random
import re
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, closing, nullcontext, suppress
from typing import IO, Any
from urllib.parse import quote, urlencode, urlsplit

import msgspec

from muster import trust
from muster.client import private_server
from muster.client.stall_watch import StallWatch
from muster.client.transport import Reply, Transport, TransportError
from muster.home import Home
from muster.model.errors import InvalidInput, MusterError, Problem, Unavailable, quoted
from muster.model.views.errors import ErrorReply
from muster.model.views.stream import HEARTBEAT_EVERY

MAX_POLL = 30.0
_TIMEOUT = MAX_POLL + 60
_SILENCE_TIMEOUT = 2.5 * HEARTBEAT_EVERY  # for a stream, or when there is another replica to try
_FIRST_CONTACT_TIMEOUT = 1.0  # a server that never answered is more likely a wrong address
_STALL_TIMEOUT = 2.0


class Backoff:
    """Exponential backoff between retries, until a timeout."""

    def __init__(self, timeout: float) -> None:
        self.timeout = timeout
        self._began: float | None = None
        self._delay = 0.02

    def wait(self, problem: str | MusterError, min_delay: float = 0) -> None:
        """Sleep until the next try, or raise `problem` if that would be past the timeout."""
        now = time.monotonic()
        self._began = now if self._began is None else self._began
        if now + min_delay - self._began >= self.timeout:
            raise (Unavailable(problem) if isinstance(problem, str) else problem) from None
        time.sleep(min_delay + self._delay * random.uniform(0.5, 1))  # with jitter
        self._delay = min(self._delay * 2, 2.0)


class Connection:
    def __init__(
        self,
        url: str | None,
        token: str | None,
        home: Home,
        retry_timeout: float,
        ca_file: str | None = None,
        root: str = "/v1",
    ) -> None:
        """`url` is None for the private server, and may list several replicas, with commas."""
        self._urls = [] if url is None else [*dict.fromkeys(map(_checked_url, url.split(",")))]
        self.url = self._urls[0] if self._urls else None  # the one that is in use
        self.home = home
        self._root = root
        self.retry_timeout = retry_timeout
        self._token = None if token is None else _checked_token(token)
        self._has_answered = self.url is None
        self._waiting: AbstractContextManager[None] = nullcontext()
        schemes = {urlsplit(each).scheme for each in self._urls}
        if len(schemes) > 1:
            raise InvalidInput(Problem("mixes http and https", source="MUSTER_URL"))
        self._http = Transport(trust.context(ca_file) if "https" in schemes else None)

    def close(self) -> None:
        self._http.close()

    def report_stalls(self, say: Callable[[str], None]) -> None:
        self._waiting = StallWatch(self._diagnose, say)

    def address(self) -> str:
        return self._locate()[0]

    def request(
        self,
        method: str,
        path: str,
        *,
        body: object = None,
        query: Mapping[str, Any] | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> bytes:
        with self._waiting:
            return self._send(method, path, body, query or {}, headers or {}, stream=False).content

    def lines(self, path: str, body: object) -> Iterator[bytes]:
        """The whole lines of a streamed reply. If the connection is cut, they just stop."""
        with (
            self._waiting,
            closing(self._send("POST", path, body, {}, {}, stream=True)) as response,
        ):
            unfinished = b""
            try:
                for chunk in response.chunks():
                    *whole, unfinished = (unfinished + chunk).split(b"\n")
                    yield from whole
            except TransportError:
                return

    def download(self, path: str, file: IO[bytes]) -> None:
        with closing(self._send("GET", path, None, {}, {}, stream=True)) as response:
            try:
                for chunk in response.chunks():
                    file.write(chunk)
            except TransportError:
                raise Unavailable("the download broke off, or a file changed; try again") from None

    def _send(
        self,
        method: str,
        path: str,
        body: object,
        query: Mapping[str, Any],
        headers: Mapping[str, str],
        *,
        stream: bool,
    ) -> Reply:
        content = body if body is None or isinstance(body, bytes) else as_json(body)
        target = quote(self._root + path, safe="/%:@", errors="backslashreplace") + _query(query)
        limit = self.retry_timeout if self._has_answered else _FIRST_CONTACT_TIMEOUT
        backoff = Backoff(min(limit, self.retry_timeout))
        timeout, untried = self._timeout(query, stream), len(self._urls)
        while True:
            url, token = self._locate()
            authorization = {"Authorization": f"Bearer {token}"} if token else {}
            sent = {"Content-Type": "application/json", **authorization, **headers}
            try:
                response = self._http.send(method, url + target, sent, content, timeout)
                is_success = 200 <= response.status < 300
                if not (stream and is_success):
                    response.read()
                if is_success:
                    self._has_answered = True
                    return response
            except TransportError as error:
                if error.disconnected:  # the server may have acted on it, so retry to find out
                    backoff.timeout = self.retry_timeout
                self._fail_over(url)
                if (untried := untried - 1) > 0:
                    continue
                hint = "check MUSTER_URL" if self.url else f"see {self.home.server_log}"
                if "CERTIFICATE_VERIFY_FAILED" in str(error):
                    hint = "if a private authority signed it, name its file in MUSTER_CA_FILE"
                backoff.wait(f"cannot reach the server at {url}: {error}; {hint}")
                continue
            api_error, pause = _read_error(response), _retry_after(response)
            problem = f"{url} answered {response.status} {response.reason}"
            if pause is not None:
                backoff.timeout = self.retry_timeout
            elif api_error or response.status not in (502, 503, 504):  # a proxy's, in a restart
                raise api_error or Unavailable(f"{problem}; is it a Muster server?")
            if response.status >= 500:
                self._fail_over(url)
            backoff.wait(api_error or problem, pause or 0)

    def _diagnose(self) -> str | None:
        url, token, server, fix = self.url, self._token, f"the server at {self.url}", ""
        with suppress(MusterError):
            if url is None:
                if not (record := self.home.running_server()) or not record.url:
                    return None
                url, token, server = (
                    record.url,
                    self.home.token(),
                    f"the server (process {record.pid})",
                )
                fix = "; `muster server stop` replaces it, and jobs keep running"
            headers = {"Authorization": f"Bearer {token}"} if token else {}
            try:
                self._http.send("GET", f"{url}/healthz", headers, None, _STALL_TIMEOUT).close()
            except TransportError as error:
                return f"still waiting: {server} does not answer{fix}" if error.timed_out else None
        return None

    def _timeout(self, query: Mapping[str, Any], stream: bool) -> float:
        if stream or len(self._urls) > 1:
            return _SILENCE_TIMEOUT + float(query.get("wait") or 0)
        return _TIMEOUT

    def _fail_over(self, url: str) -> None:
        """Use the next replica, unless another thread has just switched."""
        if url == self.url:
            self.url = self._urls[(self._urls.index(url) + 1) % len(self._urls)]

    def _locate(self) -> tuple[str, str | None]:
        if self.url is not None:
            return self.url, self._token
        return private_server.ensure_running(self.home).url, self.home.token()


def as_json(body: object) -> bytes:
    def plain(value: object) -> object:
        if isinstance(value, os.PathLike):
            return os.fspath(value)
        if isinstance(value, Mapping):
            return dict(value)
        raise InvalidInput(Problem(f"{quoted(value)} is not text, a number, a list or a mapping"))

    return json.dumps(body, default=plain).encode()  # its escapes carry bytes that are not UTF-8


def _query(fields: Mapping[str, Any]) -> str:
    given = {name: value for name, value in fields.items() if value is not None}
    return f"?{text}" if (text := urlencode(given, doseq=True, errors="backslashreplace")) else ""


def _retry_after(response: Reply) -> float | None:
    seconds = response.headers.get("Retry-After", "")
    return float(seconds) if seconds.isascii() and seconds.isdecimal() else None


def _read_error(response: Reply) -> MusterError | None:
    try:
        return msgspec.convert(json.loads(response.content), ErrorReply).exception()
    except (ValueError, msgspec.ValidationError):
        return None


def _checked_url(url: str) -> str:
    try:
        parsed = urlsplit(url.strip())
        host = (parsed.hostname or "").encode("idna")
        is_plain = re.fullmatch(r"[^\s\x00-\x1f?#]+", url.strip()) and parsed.path.isascii()
        usable = parsed.scheme in ("http", "https") and host and parsed.port != 0 and is_plain
    except ValueError:
        usable = False
    if not usable:
        message = f"{quoted(url)} is not an address like https://muster.example.org"
        raise InvalidInput(Problem(message, source="MUSTER_URL"))
    return url.strip().rstrip("/")


def _checked_token(token: str) -> str:
    if not (token.isascii() and token.strip().isprintable()):
        raise InvalidInput(Problem("has characters that no token has", source="MUSTER_TOKEN"))
    return token.strip()
