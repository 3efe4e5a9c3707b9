"""Muster's view of one cluster, and whether that view is up to date."""

from __future__ import annotations

import asyncio
import logging
import time
from collections.abc import Callable
from typing import Any, TypeVar

from muster.backends.kubernetes.api.client import Client
from muster.backends.kubernetes.api.credentials import Credentials
from muster.backends.kubernetes.api.errors import ApiError
from muster.backends.kubernetes.api.informer import Informer
from muster.backends.kubernetes.api.objects import KubeNode, Object, Pod, RuntimeClass
from muster.model.cluster import ClusterSpec

T = TypeVar("T", bound=Object)

_RUNTIME_CLASSES = "/apis/node.k8s.io/v1/runtimeclasses"
# A cut network closes no connection, and a quiet watch looks the same as a dead one.
_PROBE_EVERY = 3.0
_PROBE_TIMEOUT = 10.0

logger = logging.getLogger(__name__)


class ClusterView:
    """Lives on the cluster's event loop."""

    def __init__(self, spec: ClusterSpec, installation: str) -> None:
        self.spec = spec
        self.installation = installation
        self.credentials = Credentials(*spec.access)
        self.client = Client(self.credentials)
        self.version = ""
        self.current = False  # nodes and pods are as the API server has them
        self.problem: str | None = None
        self.lost_at: float | None = time.monotonic()  # since when it has not been current
        self.on_node: list[Callable[[KubeNode | None, KubeNode | None], None]] = []
        self.on_pod: list[Callable[[Pod | None, Pod | None], None]] = []
        self.on_health: list[Callable[[], None]] = []
        self._informers: list[Informer[Any]] = []
        self._running: tuple[asyncio.TaskGroup, list[asyncio.Task[None]]] | None = None
        self._probe_error: str | None = None
        self._down_since: dict[str, float] = {}
        self.nodes = self.watch("/api/v1/nodes", KubeNode, self._node_changed)
        self.pods = self.watch("/api/v1/pods", Pod, self._pod_changed)
        self.namespaces = self.watch("/api/v1/namespaces", Object, optional=True)
        self.runtimes = self.watch(_RUNTIME_CLASSES, RuntimeClass, optional=True)

    def watch(self, path: str, kind: type[T], *on_change: Any, **options: Any) -> Informer[T]:
        informer = Informer(self.client, path, kind, *on_change, **options)
        informer.on_state = self._update_health
        self._informers.append(informer)
        if self._running:
            self._running[1].append(self._running[0].create_task(informer.run()))
        return informer

    def down_for(self, node: str) -> float | None:
        """How long Muster has itself watched a node be down."""
        since = self._down_since.get(node)
        return None if since is None else time.monotonic() - since

    async def run(self) -> None:
        while True:
            await self._until_probe(answers=True)
            async with asyncio.TaskGroup() as group:
                running = [group.create_task(informer.run()) for informer in self._informers]
                self._running = group, running
                await self._until_probe(answers=False)
                self._running = None
                for task in running:
                    task.cancel()

    async def _until_probe(self, *, answers: bool) -> None:
        failures = 0
        while True:
            try:
                self.version = await self.client.probe(_PROBE_TIMEOUT) or self.version
            except ApiError as error:
                failures += 1
                if answers or failures > 1:
                    self._probe_error = str(error)
                    self._update_health()
                    if not answers:
                        return
            else:
                failures, self._probe_error = 0, None
                if answers:
                    return
            await asyncio.sleep(1 if failures else _PROBE_EVERY)

    def _update_health(self) -> None:
        problem = self._probe_error or self.nodes.problem or self.pods.problem
        # At first every informer must have answered, or its objects would be taken for deleted.
        waits = not all(informer.listed or informer.problem for informer in self._informers)
        waits &= not self.current
        current = problem is None and self.nodes.watching and self.pods.watching and not waits
        if (problem, current) == (self.problem, self.current):
            return
        if current:
            self.lost_at = None
            self._down_since = dict.fromkeys(self._down_since, time.monotonic())
            logger.info("cluster %s is ready", self.spec.name)
        elif self.current:
            self.lost_at = time.monotonic()
        if problem and problem != self.problem:
            logger.warning("cluster %s is unreachable: %s", self.spec.name, problem)
        self.problem, self.current = problem, current
        for listener in self.on_health:
            listener()

    def _node_changed(self, old: KubeNode | None, new: KubeNode | None) -> None:
        if new is not None and new.readiness != "True":
            self._down_since.setdefault(new.key, time.monotonic())
        elif old is not None:
            self._down_since.pop(old.key, None)
        for listener in self.on_node:
            listener(old, new)

    def _pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        for listener in self.on_pod:
            listener(old, new)
