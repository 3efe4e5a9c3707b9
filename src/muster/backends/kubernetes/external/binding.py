"""Binds a group's pods to its slots, and follows each slot until its attempt ends."""

from __future__ import annotations

import asyncio
import logging
import time
import uuid
from collections import defaultdict
from collections.abc import Mapping
from datetime import UTC, datetime

from muster.backends.kubernetes.api.client import Client
from muster.backends.kubernetes.api.errors import ApiError, ObjectNotFound
from muster.backends.kubernetes.external import conventions, volume_binding
from muster.backends.kubernetes.external.desired_job import is_held
from muster.backends.kubernetes.external.group import Group, Slot, ending
from muster.backends.kubernetes.external.objects import ExternalPod
from muster.backends.kubernetes.nodes import convert
from muster.backends.kubernetes.tasks import removal
from muster.backends.kubernetes.view import ClusterView
from muster.backends.protocol import Listener
from muster.model.reports import AttemptDelayed, AttemptReclaimed
from muster.model.state.job import AttemptEnded, AttemptStarted, Outcome

HOLD_FOR = 300.0  # from when the first pod runs
_RETRY_AFTER = 2.0

Next = AttemptEnded | float | None  # the slot's end, or in how many seconds to look again

logger = logging.getLogger(__name__)


class Binder:
    def __init__(self, view: ClusterView, emit: Listener) -> None:
        self._view = view
        self._emit = emit

    def match(self, group: Group) -> list[AttemptEnded]:
        """Give each empty slot the pod that has waited longest. Those with none end."""
        empty = [s for s in group.slots.values() if not s.pod and not is_held(s.attempt.role)]
        waiting: dict[str | None, list[ExternalPod]] = defaultdict(list)
        for pod in reversed(group.unassigned() if empty else []):
            waiting[group.role_of.get(pod.metadata.uid)].append(pod)
        for slot in empty:
            had_one = slot.attempt.started_at is not None
            if slot.stop_at is None and not had_one and waiting[slot.attempt.role]:
                slot.pod = waiting[slot.attempt.role].pop()
        left = [slot for slot in empty if slot.pod is None]
        begun = any(
            slot.bound or slot.attempt.started_at
            for slot in group.slots.values()
            if not is_held(slot.attempt.role)
        )
        if not begun and any(slot.core for slot in left):  # the gang is no longer whole
            left = list(group.slots.values())
            for slot in left:
                slot.pod = None
        return [
            slot.end(Outcome.STOPPED)
            if slot.stop_at is not None
            else slot.end(Outcome.CANCELLED, "has no pod: its own or one of its gang was deleted")
            for slot in left
        ]

    def surplus(self, group: Group, wanted: Mapping[str, int]) -> list[AttemptEnded]:
        """End the held slots that pods have come for, or that have been held long enough."""
        now = time.monotonic()
        running = next((p for p in group.pods.values() if p.status.phase == "Running"), None)
        if group.hold_until is None and running:
            group.hold_until = now + (conventions.placeholder_timeout(running) or HOLD_FOR)
        left = dict(wanted) if group.hold_until is None or now < group.hold_until else {}
        ended = []
        for slot in (slot for slot in group.slots.values() if is_held(slot.attempt.role)):
            if slot.stop_at is not None:
                ended.append(slot.end(Outcome.STOPPED))
            elif left.get(slot.attempt.role, 0) <= 0:
                ended.append(slot.end(Outcome.SUCCEEDED, "no longer holds capacity"))
            else:
                left[slot.attempt.role] -= 1
                self._report_start(slot, "holds capacity for a pod that is still to come")
        return ended

    async def advance(self, group: Group) -> list[Next]:
        slots = [slot for slot in group.slots.values() if slot.pod]
        return await asyncio.gather(*(self._advance(group, slot) for slot in slots))

    async def _advance(self, group: Group, slot: Slot) -> Next:
        assert slot.pod is not None
        pod, gone = slot.pod, slot.pod.metadata.uid not in group.pods
        if pod.spec.node_name and pod.mark(conventions.SLOT) != slot.attempt.name:
            return slot.end(Outcome.CANCELLED, "was bound by another scheduler")
        if pod.spec.node_name:
            slot.bound = True
            self._report_start(slot, f"pod {pod.key}")
        if gone or pod.finished:
            return ending(slot, pod)
        try:
            return await (self._monitor(slot, pod) if slot.bound else self._bind(group, slot, pod))
        except ApiError as error:  # one pod's error must not hold up the group's others
            self._delay(slot, f"waits for the API server: {error}")
            return max(error.retry_after, _RETRY_AFTER)

    async def _bind(self, group: Group, slot: Slot, pod: ExternalPod) -> Next:
        client, known = self._view.client, group.claims.get(pod.metadata.uid)
        if slot.stop_at is not None:  # deleting it also bars a binding whose reply was lost
            await client.delete(pod.path, pod.metadata.uid)
            return None
        if known and known.to_provision:
            known = group.claims[pod.metadata.uid] = await volume_binding.look_up(client, pod)
            await volume_binding.provision(client, known, slot.node)
            if known.to_provision or known.problem:
                if time.monotonic() - slot.given_at > self._view.spec.start_timeout:
                    return slot.end(Outcome.LOST, "got no volume in time")
                self._delay(slot, f"waits for a volume to be made on {slot.node}")
                return _RETRY_AFTER
        mark = {conventions.SLOT: slot.attempt.name}
        metadata = {"name": pod.metadata.name, "uid": pod.metadata.uid, "annotations": mark}
        binding = {"apiVersion": "v1", "kind": "Binding", "metadata": metadata}
        binding["target"] = {"name": slot.node}
        try:
            await client.call("POST", f"{pod.path}/binding", binding)
        except ApiError as error:
            if error.reason != "Conflict" and not isinstance(error, ObjectNotFound):
                raise
            return _RETRY_AFTER  # it is bound or deleted already, and the watch will say which
        slot.bound = True
        return None

    async def _monitor(self, slot: Slot, pod: ExternalPod) -> Next:
        view, now = self._view, time.monotonic()
        if pod.deleting and slot.deleted_at is None:
            slot.deleted_at = now
        grace = pod.spec.termination_grace_period_seconds
        wait = removal.time_until_lost(view, slot.node, slot.deleted_at, grace)
        if isinstance(wait, str):
            return slot.end(Outcome.LOST, wait)
        node = view.nodes.objects.get(slot.node)
        notice = node and convert.reclaim_notice(view.spec, node)
        if slot.stop_at is None and notice and slot.last_notice != notice:
            slot.last_notice = notice
            reason = f"node {slot.attempt.node} is being reclaimed ({notice})"
            self._emit(AttemptReclaimed(*slot.attempt.identity, reason))
        if slot.stop_at is None or slot.deleted_at is not None:
            return wait
        preempted = slot.attempt.stop_cause is Outcome.PREEMPTED
        asks_budget = preempted and not notice
        if kept := await removal.delete_or_evict(view, pod, slot.stop_at if asks_budget else None):
            self._delay(slot, kept)
            return _RETRY_AFTER
        slot.deleted_at = now
        why = f"see `muster status {slot.attempt.job}`"
        await post_event(view.client, pod, "Preempted" if preempted else "Cancelled", why)
        return grace + view.spec.stuck_timeout

    def _report_start(self, slot: Slot, message: str) -> None:
        if not slot.start_reported:
            slot.start_reported = True
            self._emit(AttemptStarted(*slot.attempt.identity, time.time(), message))

    def _delay(self, slot: Slot, message: str) -> None:
        if slot.last_notice != message:
            slot.last_notice = message
            self._emit(AttemptDelayed(*slot.attempt.identity, message))


async def post_event(client: Client, pod: ExternalPod, reason: str, message: str) -> None:
    """Only an event: the condition `Unschedulable` would have autoscalers add nodes past quota."""
    meta, now = pod.metadata, datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
    subject = {"name": meta.name, "namespace": meta.namespace, "uid": meta.uid}
    event = {
        "metadata": {"name": f"{meta.name[:200].rstrip('.-')}.{uuid.uuid4().hex[:16]}"},
        "involvedObject": {"apiVersion": "v1", "kind": "Pod", **subject},
        "type": "Warning" if reason == "FailedScheduling" else "Normal",
        "reason": reason,
        "message": message[:1024],
        "source": {"component": "muster"},
        "firstTimestamp": now,
        "lastTimestamp": now,
        "count": 1,
    }
    try:
        await client.call("POST", f"/api/v1/namespaces/{meta.namespace}/events", event)
    except ApiError as error:  # a pod must not wait for the sake of its explanation
        logger.debug("cannot post an event on %s: %s", pod.key, error)
