"""One call of `schedule`.

1. Requests for which room is held start if they can.
2. The others are taken in order. Each starts, or sleeps until what blocked it changes, or evicts.
   What would start after an eviction is left to the next turn, which is due at once.
3. Best-effort jobs leave the nodes that have become too full.
"""

from __future__ import annotations

from operator import attrgetter

from muster.scheduler import quota
from muster.scheduler.backfill import reservations
from muster.scheduler.backfill.reservations import passable
from muster.scheduler.decisions import Decision, Decisions
from muster.scheduler.placement.placer import give_back
from muster.scheduler.preemption.preemptor import Preemptor
from muster.scheduler.scheduler_state import SchedulerState
from muster.scheduler.state.claims import Claim, lifted
from muster.scheduler.state.jobs import PendingRequest
from muster.scheduler.state.nodes import Allocation, opened


class Cycle:
    def __init__(self, state: SchedulerState, contention: Preemptor) -> None:
        self._state = state
        self._contention = contention
        self._now = 0.0
        self._decisions = Decisions()

    def run(self, now: float) -> list[Decision]:
        state, contention = self._state, self._contention
        self._now, self._decisions = now, Decisions()
        state.cut_short = repeat = False
        contention.begin_turn(now)
        if state.keeping.sleepers and state.shapes.grown:
            state.wake(state.keeping.sleepers)
        while True:
            if state.holds:
                self._serve_holds()
            version = state.version
            if state.disturbed and (shapes := contention.begin_sweep(now, finished=repeat)):
                self._contend_for_reservations(shapes)
            contested = self._serve_line()
            # What the line did may concern holds, or requests that had tried eviction before it.
            settled = state.version == version and (repeat or not state.disturbed)
            if settled or state.cut_short or not (state.holds or contested):
                break
            repeat = True
        if state.crowded:
            contention.relieve_crowding(now, self._decisions)
        contention.end_turn(now)
        state.backlog.refresh(now)
        if state.shapes.grown:
            state.shapes.settle(state.waiting_shapes(), now)
        return self._decisions.made()

    def _serve_line(self) -> bool:
        """Returns whether any request that is left might have someone to evict."""
        state, now = self._state, self._now
        backlog = state.backlog
        while backlog.size and not state.cut_short:
            fitting = state.shapes.may_fit(backlog.waiting, now)
            contending, reclaiming = self._contention.contenders()
            if not (contending or reclaiming):
                if not fitting & backlog.waiting:
                    return False
                if ticket := backlog.only(fitting):
                    self._try(ticket, backlog.waiting & ~fitting)
                    continue
            state.backlog.refresh(now)
            ticket = backlog.first(fitting, contending, reclaiming)
            if ticket is None:
                return bool(contending or reclaiming)
            if fitting >> ticket.shape.index & 1 and backlog.is_open(ticket):
                self._try(ticket, backlog.waiting & ~fitting)
            else:
                self._contention.contend(ticket, now, self._decisions)
        return False

    def _try(self, ticket: PendingRequest, blocked: int) -> None:
        """Start the request, or see to it that it is not offered again until it might start."""
        state, now, job = self._state, self._now, ticket.job
        if state.directory.repelling and state.name_if_repelled(ticket):
            return
        passing = passable(state, ticket, now) if state.reservations else []
        if job.limits and (limit := quota.exceeded_limit(ticket, passing)):
            quota.bar(state, ticket, limit, now)
            return
        if state.keeping.keepers and quota.kept_from(state, ticket, now):
            quota.bar_from_kept(state, ticket, now)
            return
        tasks, passed = state.placer.place(ticket.gang, job), []
        if not tasks:
            passed = [hold for hold in passing if _hides_room(hold)]
            tasks = self._place_on_time(ticket, passed)
        if not tasks:
            alike = not (state.cluster.draining or any(map(_hides_room, state.reservations)))
            state.shapes.sleep(ticket.shape, with_twins=alike)
            return
        if self._decisions.evicted:
            # The victims may be back in line at once, and ahead of it: they would evict it in turn.
            give_back(tasks)
            state.cut_short = True
            return
        may_overtake = blocked or job.limits
        if may_overtake and reservations.reserve_ahead_of(state, ticket, tasks, blocked, now):
            return
        for hold in passing:
            self._note_passing(ticket, tasks, hold, on_nodes=hold in passed)
        self._decisions.start(ticket, tasks, firm=False)
        state.start(ticket, tasks, now)

    def _place_on_time(
        self, ticket: PendingRequest, passed: list[Claim]
    ) -> list[Allocation] | None:
        """Use room that is free only for a while: reserved, or on a node that is being drained."""
        state = self._state
        if not (passed or state.cluster.draining):
            return None
        with lifted(passed), opened(state.cluster.open_until(self._now + ticket.shape.form.length)):
            return state.placer.place(ticket.gang, ticket.job)

    def _note_passing(
        self, ticket: PendingRequest, tasks: list[Allocation], hold: Claim, *, on_nodes: bool
    ) -> None:
        charge = ticket.gang.charge
        limits = (limit for limit in ticket.job.limits if hold in limit.holds)
        if not any(limit.shortfall(charge, limit.taken()) for limit in limits):
            tasks = [task for task in tasks if on_nodes and task.host in hold.planned]
        if tasks:
            reservations.note_passing(ticket, tasks, hold, self._now)

    def _serve_holds(self) -> None:
        state, now = self._state, self._now
        for hold in sorted(state.holds, key=attrgetter("reservation")):
            expired = now >= hold.expires
            if hold.moving:
                if expired:
                    state.unhold(hold)
                continue
            shape = hold.ticket.shape
            woken = state.shapes.grown and state.shapes.may_fit(shape.bit, now) >> shape.index & 1
            if not (hold.stirred or expired or woken) or self._start_held(hold):
                continue
            spent = not hold.awaited or not (
                hold.tasks or quota.exceeded_limit(hold.ticket, [hold])
            )
            if expired or spent:
                reservations.renew(state, hold, now)
            elif hold.stirred and hold.reservation:
                reservations.update_start(state, hold, now)
            hold.stirred = False

    def _start_held(self, hold: Claim) -> bool:
        """Start where it was planned, or anywhere else that has room sooner."""
        state, ticket = self._state, hold.ticket
        due = not hold.reservation and not hold.awaited
        # An eviction was planned around the other holds, so they cannot keep it from its room.
        if quota.exceeded_limit(ticket, state.holds if due else [hold]):
            return False
        crossed = {
            other: None for host in hold.planned for other in host.holds if other.reservation
        }
        with lifted([hold, *crossed] if due else [hold]):
            if not due and state.keeping.keepers and quota.kept_from(state, ticket, self._now):
                return False
            tasks = None if ticket.gang.sociable else _take_as_planned(hold)
            tasks = tasks or state.placer.place(ticket.gang, ticket.job)
        if tasks:
            self._decisions.start(ticket, tasks, firm=True)
            state.start(ticket, tasks, self._now)
        return bool(tasks)

    def _contend_for_reservations(self, disturbed: int) -> None:
        contending, reclaiming = self._contention.contenders()
        for hold in list(self._state.reservations):
            ticket = hold.ticket
            guaranteed = any(queue.guarantee for queue in ticket.job.member.queue.ancestry())
            shapes = disturbed & (reclaiming if guaranteed else contending)
            if ticket.hold is hold and shapes >> ticket.shape.index & 1:
                self._contention.contend(ticket, self._now, self._decisions)


def _hides_room(hold: Claim) -> bool:
    return any(host.hidden for host in hold.planned)


def _take_as_planned(hold: Claim) -> list[Allocation] | None:
    tasks: list[Allocation] = []
    for planned in hold.tasks:
        if not planned.host.fits_as_placed(planned):
            give_back(tasks)
            return None
        tasks.append(planned)
        planned.host.take(planned)
    return tasks
