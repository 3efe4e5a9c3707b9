"""`Client`, which combines the groups of calls and finds the server."""

from __future__ import annotations

import os
from collections.abc import Callable
from pathlib import Path
from typing import Self

from muster.client import logins
from muster.client.access import AccessCalls
from muster.client.admin import AdminCalls
from muster.client.connection import Connection
from muster.client.interactive import InteractiveCalls
from muster.client.services import ServiceCalls
from muster.client.usage import UsageCalls
from muster.home import Home


class Client(AccessCalls, InteractiveCalls, AdminCalls, ServiceCalls, UsageCalls):
    """A connection to Muster, safe to share between threads.

        with muster.Client() as client:
            job = client.submit(command=["python", "train.py"], replicas=2, framework="pytorch")
            print(client.wait(job).state, client.logs(job))

    The server is `url`, or else MUSTER_URL, or else the one of `muster login`. With none of these,
    or with only a `home`, it is the private server of that directory (by default MUSTER_HOME or
    `~/.muster`), which starts on demand. While the server is unreachable, a call retries for
    `patience` seconds and then raises Unavailable.
    """

    def __init__(
        self,
        url: str | None = None,
        token: str | None = None,
        *,
        home: str | os.PathLike[str] | None = None,
        patience: float = 60.0,
        ca_file: str | None = None,
    ) -> None:
        local = Home.from_environment() if home is None else Home.of_this_host(Path(home))
        if (url or home is None) and (login := logins.current(local, url, token)):
            ca_file = ca_file or login.ca_file
            self._connection = Connection(login.url, login.token, local, patience, ca_file)
        else:
            self._connection = Connection(None, None, local, patience)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def report_stalls(self, say: Callable[[str], None]) -> None:
        """Have `say` told, from another thread, when a call waits for a server that has stalled."""
        self._connection.report_stalls(say)

    def close(self) -> None:
        """Jobs and the server keep running."""
        self._connection.close()
