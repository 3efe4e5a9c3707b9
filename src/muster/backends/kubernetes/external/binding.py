"""Binds a group's pods to its slots, and follows each slot until its attempt ends."""

from __future__ import annotations

import asyncio
import time
from collections import defaultdict
from collections.abc import Mapping

from muster.backends.kubernetes.api.client import MERGE
from muster.backends.kubernetes.api.errors import ApiError, ObjectNotFound
from muster.backends.kubernetes.api.events import post_event
from muster.backends.kubernetes.budgets import Budgets, guard_in
from muster.backends.kubernetes.external import conventions
from muster.backends.kubernetes.external.desired_job import is_held
from muster.backends.kubernetes.external.group import Group, Slot, ending
from muster.backends.kubernetes.external.objects import ExternalPod
from muster.backends.kubernetes.filters.filters import Filters
from muster.backends.kubernetes.nodes import convert
from muster.backends.kubernetes.tasks import removal
from muster.backends.kubernetes.view import ClusterView
from muster.backends.protocol import Listener
from muster.model.errors import Refused, without_places
from muster.model.reports import AttemptDelayed, AttemptKept, AttemptReclaimed
from muster.model.state.job import AttemptEnded, AttemptStarted, Outcome

HOLD_FOR = 300.0  # from when the first pod runs
_RETRY_AFTER = 2.0
_LOOK_AT_CLAIMS_EVERY = 0.25

Next = AttemptEnded | float | None  # the slot's end, or in how many seconds to look again


class Binder:
    def __init__(
        self, view: ClusterView, filters: Filters, budgets: Budgets, emit: Listener
    ) -> None:
        self._view = view
        self._filters = filters
        self._budgets = budgets
        self._emit = emit

    def match(self, group: Group) -> list[AttemptEnded]:
        """Give each empty slot the pod that has waited longest. Those with none end."""
        empty = [s for s in group.slots.values() if not s.pod and not is_held(s.attempt.role)]
        waiting: dict[str | None, list[ExternalPod]] = defaultdict(list)
        for pod in reversed(group.unassigned() if empty else []):
            waiting[group.role_of.get(pod.metadata.uid)].append(pod)
        had_pods, objection = any(waiting.values()), "its pod must be placed again"
        for slot in empty:
            had_one = slot.attempt.started_at is not None
            if slot.stop_at is None and not had_one and waiting[slot.attempt.role]:
                objection = self._take(group, slot, waiting[slot.attempt.role].pop()) or objection
        left = [slot for slot in empty if slot.pod is None]
        if any(slot.core for slot in left) and not _has_begun(group):  # the gang is no longer whole
            left = list(group.slots.values())
        return [
            slot.end(Outcome.STOPPED)
            if slot.stop_at is not None
            else self._give_back(slot, objection)
            if had_pods and slot.attempt.started_at is None
            else slot.end(Outcome.CANCELLED, "has no pod: its own or one of its gang was deleted")
            for slot in left
        ]

    def _take(self, group: Group, slot: Slot, pod: ExternalPod) -> str | None:
        """The one check that every binding passes. Returns why this pod cannot have the slot."""
        if not pod.is_gated:
            try:
                needs = self._filters.needs(pod)
            except Refused as refusal:
                return f"its pod {without_places(refusal)}"
            if objection := self._filters.objection(needs, slot.node):
                group.refused.setdefault(pod.metadata.uid, {})[slot.node] = objection
                return f"on {slot.node}, {objection}"
            self._filters.assume(needs, slot.node)
        slot.pod = pod
        return None

    def _give_back(self, slot: Slot, why: str) -> AttemptEnded:
        if slot.pod:
            self._filters.unassume(slot.pod)
        slot.pod = None
        return slot.end(Outcome.DEFERRED, f"was given back: {why}")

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
        waiting = [slot for slot in slots if self._lacks_volumes(group, slot)]
        results = await asyncio.gather(*(self._bind_volumes(slot) for slot in waiting))
        if any(slot.core for slot in waiting) and not _has_begun(group):
            if failed := next((end for end in results if isinstance(end, AttemptEnded)), None):
                why = failed.message.partition("given back: ")[2]
                return [self._give_back(slot, why) for slot in group.slots.values()]
            waiting = [s for s in slots if s in waiting or (s.core and _is_unbound(group, s))]
        others = (self._advance(group, slot) for slot in slots if slot not in waiting)
        return [*results, *await asyncio.gather(*others)]

    def _lacks_volumes(self, group: Group, slot: Slot) -> bool:
        assert slot.pod is not None
        has_claims = slot.pod.spec.volumes and not slot.pod.is_gated
        is_due = has_claims and _is_unbound(group, slot)
        return bool(is_due) and not self._filters.volumes.are_bound(slot.pod)

    async def _bind_volumes(self, slot: Slot) -> Next:
        assert slot.pod is not None
        if time.monotonic() - slot.given_at > self._view.spec.start_timeout:
            return self._give_back(slot, "its pod got no volume in time")
        try:
            if not await self._filters.volumes.bind(self._view.client, slot.pod):
                return self._give_back(slot, f"its pod's volume cannot be made on {slot.node}")
        except ApiError as error:
            self._delay(slot, f"waits for the API server: {error}")
            return max(error.retry_after, _RETRY_AFTER)
        self._delay(slot, f"waits for a volume on {slot.node}")
        return _LOOK_AT_CLAIMS_EVERY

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
            if slot.bound and pod.is_gated and not pod.spec.node_name and slot.stop_at is None:
                return await self._await_node(group, slot)
            return await (self._monitor(slot, pod) if slot.bound else self._bind(slot, pod))
        except ApiError as error:  # one pod's error must not hold up the group's others
            self._delay(slot, f"waits for the API server: {error}")
            return max(error.retry_after, _RETRY_AFTER)

    async def _await_node(self, group: Group, slot: Slot) -> Next:
        """No gate can be put back, so a gang that does not get all its nodes is deleted."""
        if (left := slot.given_at + self._view.spec.start_timeout - time.monotonic()) > 0:
            return left
        for each in group.slots.values() if slot.core else (slot,):
            if (pod := each.pod) and not pod.deleting and (each.core or each is slot):
                await post_event(self._view.client, pod, "Failed", "its gang got no nodes in time")
                await self._view.client.delete(pod.path, pod.metadata.uid)
        return None

    async def _bind(self, slot: Slot, pod: ExternalPod) -> Next:
        client = self._view.client
        if slot.stop_at is not None:  # deleting it also bars a binding whose reply was lost
            await client.delete(pod.path, pod.metadata.uid)
            return None
        mark = {conventions.SLOT: slot.attempt.name}
        metadata = {"name": pod.metadata.name, "uid": pod.metadata.uid, "annotations": mark}
        binding = {"apiVersion": "v1", "kind": "Binding", "metadata": metadata}
        binding["target"] = {"name": slot.node}
        try:
            if pod.is_gated:
                patch = {"metadata": metadata, "spec": {"schedulingGates": None}}
                await client.call("PATCH", pod.path, patch, content_type=MERGE)
            else:
                await client.call("POST", f"{pod.path}/binding", binding)
        except ApiError as error:
            if error.reason != "Conflict" and not isinstance(error, ObjectNotFound):
                raise
            return _RETRY_AFTER  # it is bound or deleted already, and the watch will say which
        slot.bound = True
        return 0 if pod.is_gated else None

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
        if slot.attempt.stop_cause is None:  # an eviction may have been withdrawn
            slot.first_stop_at = None
        if slot.stop_at is None or slot.deleted_at is not None:
            return wait
        preempted = slot.attempt.stop_cause is Outcome.PREEMPTED
        asks_budget = preempted and not notice
        slot.first_stop_at = slot.first_stop_at or slot.stop_at
        if slot.stop_at != slot.first_stop_at and (left := slot.stop_at + _RETRY_AFTER - now) > 0:
            return left
        since = slot.first_stop_at if asks_budget else None
        if kept := await removal.delete_or_evict(view, pod, since):
            self._delay(slot, kept)
            slot.stop_at = None
            self._budgets.note_refusal(pod.metadata.namespace, slot.attempt.job)
            self._emit(AttemptKept(*slot.attempt.identity, guard_in(view.spec)))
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


def _has_begun(group: Group) -> bool:
    return any(
        slot.bound or slot.attempt.started_at
        for slot in group.slots.values()
        if not is_held(slot.attempt.role)
    )


def _is_unbound(group: Group, slot: Slot) -> bool:
    """Whether its pod is still to be bound."""
    is_there = slot.pod is not None and slot.pod.waiting and slot.pod.metadata.uid in group.pods
    return is_there and not slot.bound and slot.stop_at is None
