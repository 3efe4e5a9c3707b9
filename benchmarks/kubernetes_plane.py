"""A real etcd and API server on loopback, with fake nodes, for the Kubernetes benchmarks."""

from __future__ import annotations

import asyncio
import json
import os
import secrets
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Iterator
from contextlib import ExitStack, asynccontextmanager, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import aiohttp
import msgspec
import psutil

import muster
from muster.backends.kubernetes.api.client import IN_FLIGHT, METADATA_ONLY, Client
from muster.backends.kubernetes.api.credentials import Credentials
from muster.backends.kubernetes.api.errors import ApiError
from muster.backends.kubernetes.api.objects import Object

sys.path.append(str(Path(__file__).parent.parent))

from tests.support.kubernetes import TOOLS
from tests.support.postgres import Postgres

T = TypeVar("T")

PODS = "/api/v1/namespaces/default/pods"
TASK = {"image": "example.org/app:1", "command": ["true"], "resources": {"cpu": 1, "memory": "1Gi"}}

_NAMES_ONLY = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1"
_GO_MEMORY = "6GiB"  # left alone, the API server takes twice what its objects need


class _Event(msgspec.Struct):
    object: Object


_read_event = msgspec.json.Decoder(_Event).decode


@dataclass(frozen=True)
class Server:
    process: psutil.Process
    operator: muster.Client
    user: muster.Client  # with a token of her own, and no more rights than a submitter


class Plane:
    def __init__(self, folder: Path, stack: ExitStack, durable: bool) -> None:
        self.folder = folder
        self.kubeconfig = str(folder / "kubeconfig")
        self.postgres: psutil.Process | None = None
        self._stack, self._database = stack, ""
        etcd, peers = (f"http://127.0.0.1:{_free_port()}" for _ in range(2))
        port, token = _free_port(), secrets.token_hex(16)
        (folder / "tokens.csv").write_text(f"{token},admin,1,system:masters\n")
        subprocess.run(
            ["openssl", "genrsa", "-out", folder / "key"], check=True, capture_output=True
        )
        cluster = {"server": f"https://127.0.0.1:{port}", "certificate-authority": "apiserver.crt"}
        config = {
            "current-context": "a",
            "contexts": [{"name": "a", "context": {"cluster": "a", "user": "a"}}],
            "clusters": [{"name": "a", "cluster": cluster}],
            "users": [{"name": "a", "user": {"token": token}}],
        }
        Path(self.kubeconfig).write_text(json.dumps(config))
        self.etcd = self.start(
            "etcd", "--data-dir=etcd", f"--quota-backend-bytes={8 << 30}",
            f"--listen-client-urls={etcd}", f"--advertise-client-urls={etcd}",
            f"--listen-peer-urls={peers}", f"--initial-advertise-peer-urls={peers}",
            f"--initial-cluster=default={peers}", *([] if durable else ["--unsafe-no-fsync"]),
        )  # fmt: skip
        self.api_server = self.start(
            "kube-apiserver", f"--etcd-servers={etcd}", "--bind-address=127.0.0.1",
            f"--secure-port={port}", "--advertise-address=127.0.0.1", "--cert-dir=.",
            "--endpoint-reconciler-type=none", "--token-auth-file=tokens.csv",
            "--authorization-mode=RBAC", "--service-cluster-ip-range=10.96.0.0/16",
            "--disable-admission-plugins=TaintNodesByCondition", "--feature-gates=WatchList=false",
            "--service-account-issuer=https://issuer.invalid", "--service-account-key-file=key",
            "--service-account-signing-key-file=key",
        )  # fmt: skip
        self.credentials = Credentials(self.kubeconfig)
        self.client = Client(self.credentials)

    def start(self, program: str | Path, *arguments: str) -> psutil.Process:
        """`program` is one of Kubernetes' own, or an absolute path."""
        with (self.folder / f"{Path(program).name}.log").open("w") as log:
            command, env = [TOOLS / program, *arguments], {"GOMEMLIMIT": _GO_MEMORY, **os.environ}
            child = subprocess.Popen(command, cwd=self.folder, env=env, stdout=log, stderr=log)
        self._stack.enter_context(child)
        self._stack.callback(child.kill)
        return psutil.Process(child.pid)

    def start_kube_scheduler(self) -> psutil.Process:
        settings = {
            "apiVersion": "kubescheduler.config.k8s.io/v1",
            "kind": "KubeSchedulerConfiguration",
            "leaderElection": {"leaderElect": False},
            "clientConnection": {"kubeconfig": self.kubeconfig, "qps": 5000, "burst": 5000},
            "percentageOfNodesToScore": 10,
        }
        (self.folder / "scheduler.json").write_text(json.dumps(settings))
        return self.start("kube-scheduler", "--config=scheduler.json", "--secure-port=0")

    def use_postgres(self) -> None:
        """For the servers that start from now on. Each commit is flushed to disk."""
        postgres = self._stack.enter_context(Postgres(durable=True))
        self._database = postgres.new_database()
        self.postgres = psutil.Process(
            int((postgres.folder / "data/postmaster.pid").read_text().split()[0])
        )

    @contextmanager
    def muster(self) -> Iterator[Server]:
        """A shared server that is killed at the end. The next one has its state."""
        port, token, log = _free_port(), secrets.token_hex(16), self.folder / "muster.log"
        (self.folder / "operator").write_text(token)
        command = [sys.executable, "-m", "muster", "server", "--listen=127.0.0.1"]
        command += [f"--port={port}", f"--token-file={self.folder / 'operator'}"]
        settings = {"MUSTER_HOME": str(self.folder / "home"), "MUSTER_DATABASE": self._database}
        settings["MUSTER_RATE_LIMIT"] = "0"  # one user stands for thousands
        url = f"http://127.0.0.1:{port}"
        with ExitStack() as stack:
            output = stack.enter_context(log.open("w"))
            child = subprocess.Popen(command, env=os.environ | settings, stderr=output)
            stack.enter_context(child)
            stack.callback(child.kill)
            while " serves " not in log.read_text():
                if child.poll() is not None:
                    raise RuntimeError(log.read_text())
                time.sleep(0.05)
            operator = stack.enter_context(muster.Client(url, token, patience=600))
            own = operator.create_token(user="ann").token
            user = stack.enter_context(muster.Client(url, own, patience=600))
            yield Server(psutil.Process(child.pid), operator, user)

    async def until_placed(self, count: int, watching: asyncio.Event) -> None:
        """Return once so many pods have a node. Begin before they are made."""
        access, placed, version = await self.credentials.get(), set[str](), "0"
        query = {"watch": "true", "fieldSelector": "spec.nodeName!="}
        headers = access.headers | {"Accept": METADATA_ONLY}
        async with aiohttp.ClientSession(timeout=aiohttp.ClientTimeout()) as session:
            while True:  # the server closes watches during bursts of writes
                async with session.get(
                    access.server + PODS,
                    params=query | {"resourceVersion": version},
                    headers=headers,
                    ssl=access.tls,
                ) as reply:
                    watching.set()
                    async for line in reply.content:
                        metadata = _read_event(line).object.metadata
                        version = metadata.resource_version or "0"
                        placed.update(filter(None, [metadata.name]))
                        if len(placed) >= count:
                            return

    async def pods(self) -> AsyncIterator[dict[str, Any]]:
        query: dict[str, str | int] = {"limit": 500}
        while True:
            page = json.loads(await self.client.call("GET", PODS, query=query, accept=_NAMES_ONLY))
            for pod in page["items"]:
                yield pod
            if not (more := page["metadata"].get("continue")):
                return
            query["continue"] = more


@asynccontextmanager
async def control_plane(nodes: int, durable: bool = True) -> AsyncIterator[Plane]:
    with ExitStack() as stack:
        plane = Plane(Path(stack.enter_context(tempfile.TemporaryDirectory())), stack, durable)
        try:
            await _until_ready(plane.client)
            await each(lambda n: plane.client.create("/api/v1/nodes", _node(n)), range(nodes))
            yield plane
        finally:
            await plane.client.close()


async def each(call: Callable[[T], Awaitable[object]], items: Iterable[T]) -> None:
    remaining = iter(items)

    async def work() -> None:
        for item in remaining:
            await call(item)

    await asyncio.gather(*(work() for _ in range(IN_FLIGHT)))


def cpu_seconds(process: psutil.Process) -> float:
    return float(sum(process.cpu_times()[:2]))


def cpu_of_family(parent: psutil.Process | None) -> float:
    children = parent.children() if parent else []
    return sum(map(cpu_seconds, children)) + (sum(parent.cpu_times()[:4]) if parent else 0)


async def _until_ready(client: Client) -> None:
    account = {"metadata": {"name": "default"}}
    async with asyncio.timeout(180):
        while True:
            try:
                await client.call("GET", "/readyz")
                return await client.create("/api/v1/namespaces/default/serviceaccounts", account)
            except ApiError:
                await asyncio.sleep(0.2)


def _node(number: int) -> dict[str, Any]:
    name, offer = f"node-{number}", {"cpu": "32", "memory": "256Gi", "pods": "110"}
    labels = {
        "kubernetes.io/hostname": name,
        "kubernetes.io/arch": "amd64",
        "kubernetes.io/os": "linux",
    }
    ready = [{"type": "Ready", "status": "True"}]
    status = {"capacity": offer, "allocatable": offer, "conditions": ready}
    return {"metadata": {"name": name, "labels": labels}, "status": status}


def _free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])
