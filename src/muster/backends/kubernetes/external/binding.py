"""Binds a group's pods to its seats, and sees each seat through to its end."""

from __future__ import annotations

import asyncio
import time
from collections import defaultdict
from collections.abc import Mapping

from muster.backends.kubernetes.api.errors import ApiError
from muster.backends.kubernetes.external import conventions, volume_binding, writes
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
_LOOK_AGAIN = 2.0

Next = AttemptEnded | float | None  # the seat's end, or in how many seconds to look again


class Binder:
    def __init__(self, view: ClusterView, tell: Listener) -> None:
        self._view = view
        self._tell = tell

    def match(self, group: Group) -> list[AttemptEnded]:
        """Give each empty seat the pod that has waited longest. Those with none end."""
        empty = [s for s in group.seats.values() if not s.pod and not is_held(s.attempt.role)]
        waiting: dict[str | None, list[ExternalPod]] = defaultdict(list)
        for pod in reversed(group.unseated() if empty else []):
            waiting[group.role_of.get(pod.metadata.uid)].append(pod)
        for seat in empty:
            had_one = seat.attempt.started_at is not None
            if seat.stop_at is None and not had_one and waiting[seat.attempt.role]:
                seat.pod = waiting[seat.attempt.role].pop()
        left = [seat for seat in empty if seat.pod is None]
        begun = any(
            seat.bound or seat.attempt.started_at
            for seat in group.seats.values()
            if not is_held(seat.attempt.role)
        )
        if not begun and any(seat.core for seat in left):  # the gang is no longer whole
            left = list(group.seats.values())
            for seat in left:
                seat.pod = None
        return [
            seat.end(Outcome.STOPPED)
            if seat.stop_at is not None
            else seat.end(Outcome.CANCELLED, "has no pod: its own or one of its gang was deleted")
            for seat in left
        ]

    def surplus(self, group: Group, wanted: Mapping[str, int]) -> list[AttemptEnded]:
        """End the held seats that pods have come for, or that have been held long enough."""
        now = time.monotonic()
        running = next((p for p in group.pods.values() if p.status.phase == "Running"), None)
        if group.hold_until is None and running:
            group.hold_until = now + (conventions.placeholder_timeout(running) or HOLD_FOR)
        left = dict(wanted) if group.hold_until is None or now < group.hold_until else {}
        ended = []
        for seat in (seat for seat in group.seats.values() if is_held(seat.attempt.role)):
            if seat.stop_at is not None:
                ended.append(seat.end(Outcome.STOPPED))
            elif left.get(seat.attempt.role, 0) <= 0:
                ended.append(seat.end(Outcome.SUCCEEDED, "no longer holds capacity"))
            else:
                left[seat.attempt.role] -= 1
                self._tell_start(seat, "holds capacity for a pod that is still to come")
        return ended

    async def advance(self, group: Group) -> list[Next]:
        seats = [seat for seat in group.seats.values() if seat.pod]
        return await asyncio.gather(*(self._advance(group, seat) for seat in seats))

    async def _advance(self, group: Group, seat: Slot) -> Next:
        assert seat.pod is not None
        pod, gone = seat.pod, seat.pod.metadata.uid not in group.pods
        if pod.spec.node_name and pod.mark(conventions.SEAT) != seat.attempt.name:
            return seat.end(Outcome.CANCELLED, "was bound by another scheduler")
        if pod.spec.node_name:
            seat.bound = True
            self._tell_start(seat, f"pod {pod.key}")
        if gone or pod.finished:
            return ending(seat, pod)
        try:
            return await (
                self._watch_over(seat, pod) if seat.bound else self._bind(group, seat, pod)
            )
        except ApiError as error:  # one pod's trouble must not hold up the group's others
            self._delay(seat, f"waits for the API server: {error}")
            return max(error.retry_after, _LOOK_AGAIN)

    async def _bind(self, group: Group, seat: Slot, pod: ExternalPod) -> Next:
        client, known = self._view.client, group.claims.get(pod.metadata.uid)
        if seat.stop_at is not None:  # deleting it also bars a binding whose reply was lost
            await client.delete(pod.path, pod.metadata.uid)
            return None
        if known and known.to_provision:
            known = group.claims[pod.metadata.uid] = await volume_binding.look_up(client, pod)
            await volume_binding.provision(client, known, seat.node)
            if known.to_provision or known.problem:
                if time.monotonic() - seat.given_at > self._view.spec.start_timeout:
                    return seat.end(Outcome.LOST, "got no volume in time")
                self._delay(seat, f"waits for a volume to be made on {seat.node}")
                return _LOOK_AGAIN
        try:
            await writes.bind(client, pod, seat.node, seat.attempt.name)
        except ApiError as error:
            if error.reason != "Conflict" and not error.not_found:
                raise
            return _LOOK_AGAIN  # it is bound or deleted already, and the watch will say which
        seat.bound = True
        return None

    async def _watch_over(self, seat: Slot, pod: ExternalPod) -> Next:
        view, now = self._view, time.monotonic()
        if pod.deleting and seat.deleted_at is None:
            seat.deleted_at = now
        grace = pod.spec.termination_grace_period_seconds
        patience = removal.patience_left(view, seat.node, seat.deleted_at, grace)
        if isinstance(patience, str):
            return seat.end(Outcome.LOST, patience)
        node = view.nodes.objects.get(seat.node)
        notice = node and convert.reclaim_notice(view.spec, node)
        if seat.stop_at is None and notice and seat.notice_told != notice:
            seat.notice_told = notice
            reason = f"node {seat.attempt.node} is being reclaimed ({notice})"
            self._tell(AttemptReclaimed(*seat.attempt.identity, reason))
        if seat.stop_at is None or seat.deleted_at is not None:
            return patience
        preempted = seat.attempt.stop_cause is Outcome.PREEMPTED
        asks_budget = preempted and not notice
        if kept := await removal.take_away(view, pod, seat.stop_at if asks_budget else None):
            self._delay(seat, kept)
            return _LOOK_AGAIN
        seat.deleted_at = now
        why = f"see `muster status {seat.attempt.job}`"
        await writes.post_event(view.client, pod, "Preempted" if preempted else "Cancelled", why)
        return grace + view.spec.stuck_timeout

    def _tell_start(self, seat: Slot, message: str) -> None:
        if not seat.start_told:
            seat.start_told = True
            self._tell(AttemptStarted(*seat.attempt.identity, time.time(), message))

    def _delay(self, seat: Slot, message: str) -> None:
        if seat.notice_told != message:
            seat.notice_told = message
            self._tell(AttemptDelayed(*seat.attempt.identity, message))
