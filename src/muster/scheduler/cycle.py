"""One scheduling cycle.

Requests that have a claim start first, if they can. Then each pending request, in order, starts,
preempts, or is skipped until what blocked it changes. Last, best-effort jobs are evicted from
overcommitted nodes.
"""

from __future__ import annotations

from operator import attrgetter

from muster.scheduler import quota
from muster.scheduler.backfill import reservations
from muster.scheduler.backfill.reservations import backfillable
from muster.scheduler.decisions import Decision, Decisions
from muster.scheduler.preemption.preemptor import Preemptor
from muster.scheduler.requests.classes import ClassSet
from muster.scheduler.scheduler_state import SchedulerState
from muster.scheduler.state.claims import Claim, ignoring
from muster.scheduler.state.jobs import PendingRequest
from muster.scheduler.state.nodes import Allocation, as_if_schedulable, deallocate


class Cycle:
    def __init__(self, state: SchedulerState, preemptor: Preemptor) -> None:
        self._state = state
        self._preemptor = preemptor
        self._now = 0.0
        self._decisions = Decisions()

    def run(self, now: float) -> list[Decision]:
        state, preemptor = self._state, self._preemptor
        self._now, self._decisions = now, Decisions()
        state.needs_another_cycle = repeat = False
        preemptor.begin_cycle(now, self._decisions)
        if state.reserved_quota.over_quota and state.classes.freed_nodes:
            state.recheck_quota(state.reserved_quota.over_quota)
        while True:
            if state.claims:
                self._serve_claims()
            version = state.version
            if state.retry_classes and (classes := preemptor.begin_sweep(now, finished=repeat)):
                self._preempt_for_reservations(classes)
            may_preempt = self._serve_pending()
            # Starts and evictions may unblock claims, or requests that failed to preempt earlier.
            settled = state.version == version and (repeat or not state.retry_classes)
            if settled or state.needs_another_cycle or not (state.claims or may_preempt):
                break
            repeat = True
        if state.overcommitted:
            preemptor.relieve_overcommit()
        preemptor.end_cycle(now)
        state.pending.refresh(now)
        if state.classes.freed_nodes:
            state.classes.flush_freed(state.waiting_classes(), now)
        return self._decisions.made()

    def _serve_pending(self) -> bool:
        """Returns whether a request that is still pending may have a victim."""
        state, pending, now = self._state, self._state.pending, self._now
        while pending.size and not state.needs_another_cycle:
            fitting = state.classes.may_fit(pending.waiting, now)
            preempting, reclaiming = self._preemptor.preemptor_classes()
            if not (preempting or reclaiming):
                if not fitting & pending.waiting:
                    return False
                if request := pending.sole_candidate(fitting):
                    self._try(request, pending.waiting & ~fitting)
                    continue
            pending.refresh(now)
            request = pending.first(fitting, preempting, reclaiming)
            if request is None:
                return bool(preempting or reclaiming)
            if fitting >> request.req_class.index & 1 and pending.is_within_quota(request):
                self._try(request, pending.waiting & ~fitting)
            else:
                self._preemptor.try_preempt(request)
        return False

    def _try(self, request: PendingRequest, blocked: ClassSet) -> None:
        """Start the request, or mark it so that it is skipped until it might start."""
        state, now, job = self._state, self._now, request.job
        if state.affinity_index.anti_affine and state.reclassify_if_excluded(request):
            return
        ignored = backfillable(state, request, now) if state.reservations else []
        if job.limits and (limit := quota.exceeded_limit(request, ignored)):
            quota.block_on_limit(state, request, limit, now)
            return
        if state.reserved_quota.owners and quota.reserved_shortfall(state, request, now):
            quota.block_on_reserved_quota(state, request, now)
            return
        tasks, backfilled = state.placer.place(request.gang, job), []
        if not tasks:
            backfilled = [claim for claim in ignored if _claims_idle(claim)]
            tasks = self._backfill(request, backfilled)
        if not tasks:
            alike = not (state.cluster.draining or any(map(_claims_idle, state.reservations)))
            state.classes.mark_unschedulable(request.req_class, same_gang_too=alike)
            return
        if self._decisions.evicted:
            # Wait a cycle: the victims may be requeued ahead of this job, and would preempt it.
            deallocate(tasks)
            state.needs_another_cycle = True
            return
        may_overtake = blocked or job.limits
        if may_overtake and reservations.reserve_ahead_of(state, request, tasks, blocked, now):
            return
        for claim in ignored:
            self._note_backfill(request, tasks, claim, on_nodes=claim in backfilled)
        self._decisions.start(request, tasks, firm=False)
        state.start(request, tasks, now)
        self._preemptor.note_start()

    def _backfill(self, request: PendingRequest, claims: list[Claim]) -> list[Allocation] | None:
        """Use capacity that is free only for a while: reserved, or on a draining node."""
        state = self._state
        if not (claims or state.cluster.draining):
            return None
        draining = state.cluster.draining_after(self._now + request.req_class.length)
        with ignoring(claims), as_if_schedulable(draining):
            return state.placer.place(request.gang, request.job)

    def _note_backfill(
        self, request: PendingRequest, tasks: list[Allocation], claim: Claim, *, on_nodes: bool
    ) -> None:
        charge = request.gang.charge
        limits = (limit for limit in request.job.limits if claim in limit.claims)
        if not any(limit.shortfall(charge, limit.taken()) for limit in limits):
            tasks = [task for task in tasks if on_nodes and task.node in claim.planned]
        if tasks:
            reservations.note_backfill(request, tasks, claim, self._now)

    def _serve_claims(self) -> None:
        state, now = self._state, self._now
        for claim in sorted(state.claims, key=attrgetter("is_reservation")):
            expired = now >= claim.expires or now >= claim.lapses
            if claim.is_move:
                if expired:
                    state.remove_claim(claim)
                continue
            bit = claim.request.req_class.bit
            woken = state.classes.freed_nodes and state.classes.may_fit(bit, now) & bit
            if not (claim.dirty or expired or woken) or self._start_claimed(claim):
                continue
            waits = claim.awaited and (claim.tasks or quota.exceeded_limit(claim.request, [claim]))
            if expired or not waits:
                reservations.renew(state, claim, now)
            elif claim.dirty and claim.is_reservation:
                reservations.update_start(state, claim, now)
            claim.dirty = False

    def _start_claimed(self, claim: Claim) -> bool:
        """Start on the planned nodes, or on any others that are free sooner."""
        state, request = self._state, claim.request
        due = not claim.is_reservation and not claim.awaited
        # A preemption was planned around the other claims, so they cannot block it.
        if quota.exceeded_limit(request, state.claims if due else [claim]):
            return False
        crossed = {c: None for node in claim.planned for c in node.claims if c.is_reservation}
        with ignoring([claim, *crossed] if due else [claim]):
            if not due and quota.reserved_shortfall(state, request, self._now):
                return False
            tasks = state.placer.take(request.gang, request.job, claim.tasks)
            tasks = tasks or state.placer.place(request.gang, request.job)
        if tasks:
            self._decisions.start(request, tasks, firm=True)
            state.start(request, tasks, self._now)
        return bool(tasks)

    def _preempt_for_reservations(self, retry_classes: ClassSet) -> None:
        preempting, reclaiming = self._preemptor.preemptor_classes()
        for claim in list(self._state.reservations):
            request = claim.request
            guaranteed = any(queue.guarantee for queue in request.job.assoc.queue.ancestry())
            classes = retry_classes & (reclaiming if guaranteed else preempting)
            if request.claim is claim and classes >> request.req_class.index & 1:
                self._preemptor.try_preempt(request)


def _claims_idle(claim: Claim) -> bool:
    return any(node.claimed for node in claim.planned)
