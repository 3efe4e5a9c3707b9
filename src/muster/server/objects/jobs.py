"""Makes one job of each object, keeps its status, and cancels the job when the object goes.

The object's uid is the job's idempotency key. Objects get no finalizer, so that nothing waits for a
server that is down: the next one cancels the jobs whose objects are gone.
"""

from __future__ import annotations

import asyncio
import time
from asyncio import to_thread, wrap_future
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

from muster.api import LeaderServices
from muster.backends.kubernetes.api.client import MERGE, Client
from muster.backends.kubernetes.api.errors import ObjectNotFound
from muster.backends.kubernetes.api.events import post_event
from muster.backends.kubernetes.api.informer import Informer
from muster.backends.kubernetes.api.kinds import SERVED
from muster.backends.kubernetes.api.objects import Object, Unstructured
from muster.backends.kubernetes.reconciler import Reconciler
from muster.control import Submission
from muster.engine import Engine
from muster.model.errors import InvalidInput, MusterError, NotFound
from muster.model.node import CLUSTER_LABEL
from muster.model.state.job import JobState
from muster.server.objects import reading, status
from muster.server.objects.status import REFUSED, Standing
from muster.store import IdempotencyRecord, Store

_TRY_AGAIN_AFTER = 10.0  # a refusal may end, as when its queue is applied a moment later
_EXPLAIN_EVERY = 30.0
_SWEEP_EVERY = 60.0

_Key = tuple[str, str]  # what is served, and the object's key


class _PriorityClass(Object):
    value: int = 0


class JobObjects:
    def __init__(
        self,
        leader: LeaderServices,
        store: Store,
        client: Client,
        cluster: str,
        kinds: Sequence[str],
    ) -> None:
        self._leader = leader
        self._control = leader.control
        self._store = store
        self._client = client
        self._cluster = cluster
        self._informers = {
            kind: Informer(
                client,
                SERVED[kind].path(),
                Unstructured,
                partial(self._changed, kind),
                optional=True,
            )
            for kind in kinds
        }
        path = "/apis/scheduling.k8s.io/v1/priorityclasses"
        self._classes = Informer(client, path, _PriorityClass, optional=True)
        self._reconciler = Reconciler(self._step)
        self._keys: dict[str, _Key] = {}  # by job
        self._written: dict[str, tuple[object, str]] = {}  # by uid: what mattered, and the reason
        self._deleted = asyncio.Event()

    async def run(self) -> None:
        listeners = self._leader.subscriptions.listeners
        listeners.append(self._jobs_changed)
        try:
            async with asyncio.TaskGroup() as group:
                group.create_task(self._classes.run())
                for informer in self._informers.values():
                    informer.on_state = self._deleted.set
                    group.create_task(informer.run())
                while True:
                    with suppress(TimeoutError):
                        async with asyncio.timeout(_SWEEP_EVERY):
                            await self._deleted.wait()
                    self._deleted.clear()
                    with suppress(MusterError):
                        await self._cancel_orphans()
        finally:
            listeners.remove(self._jobs_changed)
            self._reconciler.close()

    def _changed(self, kind: str, old: Unstructured | None, new: Unstructured | None) -> None:
        if new is None and old is not None:
            self._written.pop(old.metadata.uid, None)
            self._keys.pop(status.job_id(old) or "", None)
            self._deleted.set()
        elif new is not None:
            self._reconciler.wake((kind, new.key))

    def _jobs_changed(self, job_ids: Collection[str]) -> None:
        for key in filter(None, map(self._keys.get, job_ids)) if self._keys else ():
            self._reconciler.wake(key)

    async def _cancel_orphans(self) -> None:
        def from_objects(engine: Engine, _: float) -> list[str]:
            return [
                job.id
                for job in (*engine.jobs.values(), *engine.parents.jobs.values())
                if (space := job.submitter.namespace) and not (job.external or job.member_of)
                if any(job.submitter == reading.submitter_of(k, space) for k in self._informers)
                if job.spec.select.get(CLUSTER_LABEL) == self._cluster
            ]

        ids = await wrap_future(self._control.ask(from_objects))
        if not all(each.watching or each.is_absent for each in self._informers.values()):
            return
        kinds = self._informers.items()
        objects = [(kind, each) for kind, some in kinds for each in some.objects.values()]
        keys = [_request_of(kind, each) for kind, each in objects if status.job_id(each) is None]
        made = await to_thread(self._store.submitted_with_any, keys) if keys else {}
        wanted = {status.job_id(each) for _, each in objects} | {job for job, _ in made.values()}
        for job in set(ids) - wanted:
            self._keys.pop(job, None)
            await wrap_future(self._control.cancel(job, "its object was deleted"))

    async def _step(self, key: _Key) -> float | None:
        found = self._informers[key[0]].objects.get(key[1])
        if found is None:
            return None
        if (ended := status.ended_at(found)) is not None:
            self._keys.pop(status.job_id(found) or "", None)
            return await self._expire(key[0], found, ended)
        try:
            job = status.job_id(found) or await self._submit(key[0], found)
            self._keys[job] = key
            now = await self._standing(job, _request_of(key[0], found)[0])
        except InvalidInput as refusal:
            now = Standing(REFUSED, words := reading.in_words(refusal), words)
        except MusterError:
            return 1.0
        await self._write(key[0], found, now)
        return {REFUSED: _TRY_AGAIN_AFTER, JobState.QUEUED: _EXPLAIN_EVERY}.get(now.state)

    async def _submit(self, kind: str, found: Unstructured) -> str:
        if earlier := await to_thread(self._store.submitted_with, *_request_of(kind, found)):
            return earlier[0]
        while not self._classes.listed:
            await asyncio.sleep(0.1)
        priorities = {name: each.value for name, each in self._classes.objects.items()}
        spec = await to_thread(reading.job_of, kind, found, self._cluster, priorities)
        submitter = reading.submitter_of(kind, found.metadata.namespace)
        once = IdempotencyRecord(found.metadata.uid, "")
        submitted = await wrap_future(self._control.submit(Submission(spec, submitter, None, once)))
        if found.key not in self._informers[kind].objects:
            self._deleted.set()
        return submitted.id

    async def _standing(self, job_id: str, user: str) -> Standing:
        """Whoever may write a status could name any job in it, so its user must match."""

        def look(engine: Engine, now: float) -> Standing | None:
            if (job := engine.find(job_id)) is None or job.submitter.user != user:
                return None
            if job.state is JobState.QUEUED and (why := engine.explain(job_id, now, brief=True)):
                return status.standing_of(job, why.reason, why.cause)
            return status.standing_of(job, job.reason, job.reason)

        if unfinished := await wrap_future(self._control.ask(look)):
            return unfinished
        with suppress(NotFound):
            job = (await to_thread(self._store.detail, job_id)).job
            if job.submitter.user == user:
                return status.standing_of(job, job.reason)
        reason = "Muster has no job of this object's; delete it and apply it again"
        return Standing(JobState.FAILED, reason, finished_at=time.time())

    async def _write(self, served: str, found: Unstructured, now: Standing) -> None:
        """A reason that differs only in its numbers is not worth a write."""
        kind, uid = SERVED[served], found.metadata.uid
        gist = now.state, now.cause, now.retries, found.metadata.generation
        before = self._written.get(uid)
        if before and before[0] == gist:
            now = replace(now, reason=before[1])
        wanted = (status.of_job if served == "MusterJob" else status.of_volcano_job)(found, now)
        if status.differs(found, wanted):
            patch = {"metadata": {"uid": uid}, "status": wanted}
            with suppress(ObjectNotFound):
                await self._client.call(
                    "PATCH", f"{kind.path(found)}/status", patch, content_type=MERGE
                )
        self._written[uid] = gist, now.reason
        if not before or before[0] != gist:
            message = now.reason or f"job {now.id} is {now.state}"
            await post_event(self._client, found, now.state.capitalize(), message, kind)

    async def _expire(self, served: str, found: Unstructured, ended: float) -> float | None:
        if (keep := found.spec.get("ttlSecondsAfterFinished")) is None:
            return None
        if (left := float(ended + keep - time.time())) > 0:
            return left
        await self._client.delete(SERVED[served].path(found), found.metadata.uid)
        return None


def _request_of(kind: str, found: Unstructured) -> tuple[str, str]:
    return reading.submitter_of(kind, found.metadata.namespace).user, found.metadata.uid
