"""A shared server on simulated nodes, with users who have signed in, for the `service_*` scripts.

Nothing is turned off for them: tokens, roles, the rate limit, the audit trail, history and
synchronous commits are all as an operator gets them.
"""

from __future__ import annotations

import argparse
import asyncio
import json
import os
import random
import secrets
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import AsyncExitStack, asynccontextmanager, closing, contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import aiohttp
import psutil
from sqlalchemy import Connection

from muster.home import Home
from muster.model.auth.identity import TokenKind
from muster.model.job.batch import MAX_BATCH_SIZE
from muster.store import Store, tables
from muster.store.auth.tokens import Token, digest

sys.path.append(str(Path(__file__).parent.parent))

from tests.support.postgres import Postgres

DATABASES = ("sqlite", "postgresql")
GPUS = 8  # of a node
_TEAMS = 100
_SMALLEST_BATCH = 50
_KINDS = ("train", "finetune", "evaluate", "embed", "sweep")
_POSTGRES_SETTINGS = {"shared_buffers": "1GB", "max_wal_size": "4GB"}


@dataclass(frozen=True)
class Site:
    """Users belong to 100 teams in 10 departments, and see only their own team's jobs."""

    nodes: int = 10_000
    clusters: int = 1
    users: int = 2000

    def scenario(self) -> dict[str, Any]:
        node = {"cpu": 128, "memory": "1Ti", "gpu": GPUS}
        each = {"count": self.nodes // self.clusters, "resources": node}
        nodes = [each | {"name": f"c{n}", "cluster": f"c{n}"} for n in range(self.clusters)]
        teams = [
            {"name": f"team{n}", "access": {"submitters": {"groups": [f"team{n}"]}}}
            for n in range(_TEAMS)
        ]
        queues = [{"name": f"department{n}", "queues": teams[n::10]} for n in range(10)]
        return {"nodes": nodes, "queues": queues}


def name_of(user: int) -> str:
    return f"user{user}"


def team_of(user: int) -> str:
    return f"team{user % _TEAMS}"


def queue_of(user: int) -> str:
    return f"department{user % 10}.{team_of(user)}"


class Jobs:
    """Each has a name and a command of its own, and one of eight sizes of task."""

    def __init__(self) -> None:
        self.random = random.Random(1)
        self._made = 0

    def draw(self, user: int, replicas: int = 1, runs: float | None = None) -> dict[str, Any]:
        """Its tasks run for a half to one and a half times `runs` seconds, or else for ever."""
        self._made += 1
        pick = self.random.choice
        kind, gpus = pick(_KINDS), pick((1, 2, 4, 8))
        job = {
            "name": f"{kind}-{self._made}",
            "queue": queue_of(user),
            "command": f"python {kind}.py --config configs/{kind}.yaml --seed {self._made}",
            "replicas": replicas,
            "resources": {"gpu": gpus, "cpu": gpus * pick((8, 16)), "memory": f"{gpus * 64}Gi"},
        }
        if runs is not None:
            job["env"] = {"SIMULATE_RUNS": f"{runs * self.random.uniform(0.5, 1.5):.2f}s"}
        return job


class Service:
    """A folder that has been served before keeps its jobs. A `user` of None is the operator."""

    def __init__(self, folder: Path, site: Site, url: str | None, settings: dict[str, str]) -> None:
        self.site = site
        self.home = Home(folder)
        self.database = url or self.home.database
        self._tokens: dict[int | None, str] = {None: secrets.token_hex(16)}
        self._env = os.environ | settings
        self._env |= {"MUSTER_HOME": str(folder), "MUSTER_DATABASE": url or ""}
        self.home.create()
        (folder / "operator").write_text(self._tokens[None])
        (folder / "site.json").write_text(json.dumps(site.scenario()))
        self._flags = ["--simulate", str(folder / "site.json")]

    async def start(self) -> None:
        """Returns once it leads, and its control loop answers."""
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        command = [sys.executable, "-m", "muster", "server", "--listen", "127.0.0.1"]
        command += ["--port", str(port), "--token-file", str(self.home.path / "operator")]
        with self.home.server_log.open("a") as log:
            self._child = subprocess.Popen([*command, *self._flags], env=self._env, stderr=log)
        self.process, self._flags = psutil.Process(self._child.pid), []
        self.url = f"http://127.0.0.1:{port}"
        self._http = aiohttp.ClientSession(
            self.url, connector=aiohttp.TCPConnector(limit=0), timeout=aiohttp.ClientTimeout()
        )
        while True:
            if self._child.poll() is not None:
                raise RuntimeError(self.home.server_log.read_text())
            try:
                return await self.call(None, "GET", "/queues")
            except (aiohttp.ClientError, ServerError):
                await asyncio.sleep(0.05)

    async def stop(self, *, kill: bool = False) -> None:
        await self._http.close()
        self._child.kill() if kill else self._child.terminate()
        self._child.wait()

    async def sign_in(self) -> None:
        """Tokens that have been in use for a while, and so have had that noted."""
        now, rows = time.time(), []
        for user in range(self.site.users):
            self._tokens[user] = secret = f"muster_{secrets.token_hex(32)}"
            who = name_of(user), (team_of(user),)
            token = Token(secrets.token_hex(6), TokenKind.TOKEN, "", *who, now, now + 86400)
            rows.append(asdict(token) | {"digest": digest(secret), "used_at": now})
        with closing(Store(self.database)) as store, store.transactions.writing() as connection:
            connection.execute(tables.tokens.insert(), rows)

    async def call(
        self, user: int | None, method: str, path: str, body: object = None, *, close: bool = False
    ) -> Any:
        """Like the SDK, it sends an idempotency key with whatever it posts."""
        headers = {"Authorization": f"Bearer {self._tokens[user]}"}
        if method == "POST":
            headers["Idempotency-Key"] = secrets.token_hex(16)
        if close:
            headers["Connection"] = "close"
        async with self._http.request(method, f"/v1{path}", json=body, headers=headers) as reply:
            text = await reply.read()
        if not reply.ok:
            raise ServerError(f"{method} {path}: {reply.status} {text.decode()}")
        return json.loads(text)

    async def submit(self, user: int, jobs: list[dict[str, Any]]) -> list[str]:
        return (await self.call(user, "POST", "/jobs/batch", {"jobs": jobs}))["ids"]

    async def pile_up(self, jobs: Jobs, count: int, **fields: Any) -> list[tuple[int, str]]:
        """Submit for users in turn, four batches at once. Returns users with ids."""
        size = min(max(count // self.site.users, _SMALLEST_BATCH), MAX_BATCH_SIZE)
        batches, made = enumerate(range(0, count, size)), []

        async def work() -> None:
            for number, done in batches:
                user = number % self.site.users
                some = [jobs.draw(user, **fields) for _ in range(min(size, count - done))]
                made.extend((user, job) for job in await self.submit(user, some))

        await asyncio.gather(*(work() for _ in range(4)))
        return made

    async def ready(self, options: argparse.Namespace) -> None:
        """Between preparing and measuring."""
        progress(f"ready to measure process {self.process.pid}")
        if options.pause:
            await asyncio.to_thread(input)

    @contextmanager
    def reading(self) -> Iterator[Connection]:
        """Straight from the database, so that nothing is counted before it is committed."""
        with closing(Store(self.database)) as store, store.transactions.reading(600) as connection:
            yield connection

    def cpu_seconds(self) -> float:
        return sum(self.process.cpu_times()[:2])

    def peak_memory(self) -> int:
        """Resident, in bytes. Only Linux keeps it."""
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(status.partition("VmHWM:")[2].split()[0]) * 1024


class ServerError(Exception):
    pass


@asynccontextmanager
async def served(
    database: str, site: Site, folder: Path | None = None, **settings: str
) -> AsyncIterator[Service]:
    """`database` is one of DATABASES, or a URL. The server has yet to be started."""
    async with AsyncExitStack() as stack:
        folder = folder or Path(stack.enter_context(tempfile.TemporaryDirectory()))
        url = None if database == "sqlite" else database
        if database == "postgresql":
            url = stack.enter_context(Postgres(durable=True, **_POSTGRES_SETTINGS)).new_database()
        service = Service(folder, site, url, settings)
        try:
            yield service
        finally:
            if hasattr(service, "process"):
                await service.stop(kill=True)
                sys.stderr.writelines(_complaints(service.home.server_log))


def _complaints(log: Path) -> Iterator[str]:
    return (line for line in log.read_text().splitlines(True) if "info" not in line.lower())


def parser_for(description: str | None, *, timed: bool = True) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument(
        "--database", nargs="+", default=DATABASES, help="sqlite, postgresql or an empty one's URL"
    )
    if timed:
        parser.add_argument("--users", type=int, default=2000)
        parser.add_argument(
            "--pause",
            action="store_true",
            help="await Enter before measuring, to attach a profiler",
        )
    return parser


def progress(step: str) -> None:
    print(time.strftime("%X"), step, file=sys.stderr, flush=True)
