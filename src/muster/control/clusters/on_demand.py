"""Has an operator's hook create a cluster when jobs need one, and delete it once it is idle.

Nothing is stored but the clusters. Their names are the pattern's with a number, so a new leader
finds what a crash left half made by having the hook delete each that it does not know.
"""

from __future__ import annotations

import asyncio
import json
import logging
import os
import signal
import time
from collections import Counter
from collections.abc import Callable, Coroutine
from contextlib import suppress
from subprocess import PIPE
from typing import Any

from muster.backends.router import BackendRouter
from muster.control.clusters.autoscaling import AutoscalerDemand
from muster.control.clusters.changes import ClusterChanges
from muster.control.loop import ControlLoop
from muster.formats.parsing.document import parse_documents
from muster.model.cluster import ClusterSpec, OnDemand
from muster.model.errors import Conflict, InvalidInput, MusterError, Unavailable

_LOOK_EVERY = 1.0
_PAUSE_AFTER_FAILURE = 60.0

logger = logging.getLogger(__name__)


class Provisioner:
    def __init__(
        self, control: ControlLoop, backends: BackendRouter, autoscaler: AutoscalerDemand
    ) -> None:
        self._control = control
        self._backends = backends
        self._autoscaler = autoscaler
        self._running: dict[str, asyncio.Task[None]] = {}  # by the name of the cluster
        self._creating: set[str] = set()
        self._deleted: set[str] = set()  # known not to exist
        self._busy_at: dict[str, float] = {}
        self._created_at = 0.0

    async def run(self) -> None:
        async with asyncio.TaskGroup() as self._group:
            while True:
                await asyncio.sleep(_LOOK_EVERY)
                for pattern in [each.spec for each in self._backends.clusters.values()]:
                    if pattern.on_demand:
                        self._look(pattern, pattern.on_demand)

    def _look(self, pattern: ClusterSpec, rules: OnDemand) -> None:
        names = [f"{pattern.name}-{number + 1}" for number in range(rules.max)]
        clusters, wanted, now = self._backends.clusters, self._autoscaler.wanted, time.monotonic()
        asked = Counter(each.pool for each in wanted if each.cluster == pattern.name)
        is_current = self._autoscaler.computed_at > self._created_at
        for name in (name for name in names if name not in self._running):
            if (cluster := clusters.get(name)) is not None:
                self._deleted.discard(name)
                if any(each.cluster == name for each in wanted) or not cluster.is_idle():
                    self._busy_at[name] = now
                elif now >= self._busy_at.setdefault(name, now) + rules.idle:
                    self._start(name, self._retire(name, rules))
            elif asked and is_current and not self._creating:
                self._creating.add(name)
                self._start(name, self._create(name, pattern, rules, asked))
            elif name not in self._deleted:
                self._start(name, self._delete(name, rules))

    def _start(self, name: str, work: Coroutine[Any, Any, None]) -> None:
        async def attempt() -> None:
            try:
                await work
            except (MusterError, OSError) as error:
                logger.error("cluster %s: %s", name, error)
                await asyncio.sleep(_PAUSE_AFTER_FAILURE)
            finally:
                self._creating.discard(name)
                del self._running[name]

        self._running[name] = self._group.create_task(attempt())

    async def _create(
        self, name: str, pattern: ClusterSpec, rules: OnDemand, nodes: Counter[str]
    ) -> None:
        self._deleted.discard(name)
        logger.info("creating cluster %s, since waiting jobs need it", name)
        printed = await _call(rules, "create", name, {"nodes": nodes})
        stated = parse_documents(printed, "what its hook printed")[0].data
        if not isinstance(stated, dict) or not stated.get("kubeconfig"):
            raise InvalidInput.at((), "its hook must print `kubeconfig: PATH`")
        settings = {key: value for key, value in pattern.dump().items() if key != "on_demand"}
        spec = ClusterSpec.parse(settings | stated | {"name": name})
        await self._change(lambda clusters, now: clusters.put(spec, now))
        while (added := self._backends.clusters.get(name)) and added.is_connecting():
            await asyncio.sleep(0.1)
        self._created_at = self._busy_at[name] = time.monotonic()

    async def _retire(self, name: str, rules: OnDemand) -> None:
        with suppress(Conflict):  # a job has just started there
            await self._change(lambda clusters, now: clusters.remove(name, False, now))
            logger.info("deleting cluster %s, which is idle", name)
            await self._delete(name, rules)

    async def _delete(self, name: str, rules: OnDemand) -> None:
        await _call(rules, "delete", name, {})
        self._deleted.add(name)

    async def _change(self, change: Callable[[ClusterChanges, float], None]) -> None:
        await asyncio.wrap_future(self._control.change_clusters(change))


async def _call(rules: OnDemand, verb: str, name: str, details: object) -> str:
    hook = await asyncio.create_subprocess_exec(
        rules.hook, verb, name, stdin=PIPE, stdout=PIPE, stderr=PIPE, start_new_session=True
    )
    try:
        async with asyncio.timeout(rules.timeout):
            output, errors = await hook.communicate(json.dumps(details).encode())
    except TimeoutError:
        raise Unavailable(f"its hook did not {verb} it within its `timeout`") from None
    finally:
        if hook.returncode is None:
            with suppress(ProcessLookupError):
                os.killpg(hook.pid, signal.SIGKILL)
    if hook.returncode:
        said = errors.decode(errors="replace").strip()[-500:]
        raise Unavailable(f"its hook failed to {verb} it, with code {hook.returncode}: {said}")
    return output.decode(errors="replace")
