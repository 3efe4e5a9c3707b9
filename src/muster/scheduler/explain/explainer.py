"""Why a job waits, who is ahead of it, and what would start it now."""

from __future__ import annotations

from itertools import islice

from muster.model.units import counted
from muster.model.views.scheduler import Explanation
from muster.scheduler import quota
from muster.scheduler.backfill.reservations import ReservationPolicy, passable
from muster.scheduler.decisions import Decisions
from muster.scheduler.explain import blockers, wording
from muster.scheduler.explain.insufficient import Shortage
from muster.scheduler.explain.remedies import Finding, Remedy, makes_room
from muster.scheduler.preemption.planner import Planner
from muster.scheduler.preemption.victims import PreemptionPolicy
from muster.scheduler.requests.classes import RequestClass
from muster.scheduler.requests.gangs import Gang
from muster.scheduler.requests.resource_vector import FIELD
from muster.scheduler.scheduler_state import SchedulerState
from muster.scheduler.state.claims import Claim, lifted
from muster.scheduler.state.jobs import JobInfo, PendingRequest

_AHEAD = 5
_SAMPLE = 16  # nodes
_CROWDED = ("room", "topology", "affinity", "ports")  # causes that other jobs' ends may clear
_UNTRIED = ("reserved", "kept", "no_node")  # their remedies change neither a gang nor a known node
_NO_CHANGE = Remedy("")
_NEXT = Finding("next", "is about to start")


class Explainer:
    """Tries placements, but undoes each. What it finds out about a shape is kept until a change."""

    def __init__(self, state: SchedulerState) -> None:
        self._state = state
        self._version = (-1, 0, 0)
        self._findings: dict[RequestClass | Claim, Finding | None] = {}
        self._blockers: dict[RequestClass | Claim, list[JobInfo]] = {}
        self._shortage = Shortage(state)

    def explain(self, job: JobInfo, now: float, *, brief: bool) -> Explanation:
        state = self._state
        ticket = next(iter(job.tickets), None)  # of a running job, that for its next task
        if ticket is None:
            return Explanation(cause="started", reason="does not wait for capacity")
        if self._version != (version := (state.version, len(state.holds), state.backlog.waiting)):
            self._version, self._findings, self._blockers = version, {}, {}
            self._shortage = Shortage(state)
        hold = ticket.hold
        if hold and not hold.reservation:
            tasks, jobs = counted(len(hold.awaited), "task"), sorted({t.job for t in hold.awaited})
            reason = (
                f"waits for {tasks} of {wording.listed(jobs)} to stop; the capacity is held for it"
            )
            return Explanation(cause="evicting", reason=reason if jobs else "is about to start")
        strict = job.member.queue.strict
        ahead = self._ahead(ticket) if ticket.rank and (strict or not brief) else ()
        passing = passable(state, ticket, now)
        passing += [hold] if hold and hold not in passing else []
        rules = (
            blockers.closed_queue(ticket),
            blockers.over_limit(state, ticket, passing),
            blockers.strict_order(ticket, ahead),
        )
        barred = [finding for finding in rules if finding]
        cause, reason, remedy = barred[0] if barred else self._room(ticket, passing, now)
        if cause in _CROWDED and self._state.tree.has_guarantees:
            reason += self._guarantee_note(ticket, passing, now)
        if hold:
            reason += "; capacity is reserved for it as it comes free"
        if brief:
            return Explanation(cause=cause, reason=reason)
        if barred:
            steps = [finding.remedy.text for finding in barred if finding.remedy]
            if not makes_room(state, ticket, _NO_CHANGE, passing, now):
                steps.append("free capacity on the nodes")
            advice = ", and ".join(steps)
        else:
            advice = self._ways_to_room(ticket, cause, remedy, passing, now, behind=bool(ahead))
        return Explanation(cause=cause, reason=reason, remedy=advice or None, ahead=ahead)

    def _ways_to_room(
        self,
        ticket: PendingRequest,
        cause: str,
        remedy: Remedy | None,
        passing: list[Claim],
        now: float,
        *,
        behind: bool,
    ) -> str:
        ways = []
        if remedy and (cause in _UNTRIED or makes_room(self._state, ticket, remedy, passing, now)):
            ways.append(remedy)
        if cause in _CROWDED and (running := self._blockers_of(ticket, passing, now)):
            jobs = wording.listed([job.id for job in running])
            ways.append(Remedy(f"wait for {jobs} to end", shared=True))
        text = ", or ".join(way.text for way in ways)
        contested = behind and any(way.shared for way in ways)
        return f"{text}, if the jobs ahead leave it capacity" if contested else text

    def _room(self, ticket: PendingRequest, passing: list[Claim], now: float) -> Finding:
        state, key = self._state, ticket.hold or ticket.shape
        if key not in self._findings:
            others, finding = [hold for hold in state.holds if hold not in passing], None
            with lifted(passing):
                if not state.placer.would_fit(ticket.gang, ticket.job):
                    with lifted(others):
                        finding = blockers.held_room(
                            state, ticket, others, now
                        ) or self._shortage.find(ticket)
            self._findings[key] = finding
        return self._findings[key] or blockers.kept_room(state, ticket, now) or _NEXT

    def _blockers_of(
        self, ticket: PendingRequest, passing: list[Claim], now: float
    ) -> list[JobInfo]:
        """The jobs that should end soonest, of those whose end would make room."""
        state, key = self._state, ticket.hold or ticket.shape
        if key not in self._blockers:
            with lifted(passing):
                planner = Planner(state, ticket, ReservationPolicy(state, ticket, now))
                plan = planner.plan(quota.deficits(state, ticket, now))
            jobs = [victim.job for victim in plan.victims] if plan else []
            self._blockers[key] = sorted(jobs, key=lambda job: job.id)
        return self._blockers[key]

    def _guarantee_note(self, ticket: PendingRequest, passing: list[Claim], now: float) -> str:
        """Why its queue's unused guarantee does not get it the room."""
        queue, judge = (
            ticket.job.member.queue,
            PreemptionPolicy(self._state, ticket, now, Decisions()),
        )
        if not judge.is_entitled:
            unused = any(queue.settled >> at & FIELD < n for at, n in queue.guarantee)
            asked = any(ticket.gang.charge >> at & FIELD for at, _ in queue.guarantee)
            partly = unused and asked and not ticket.gang.best_effort
            return f"; the guarantee of queue {queue.name} covers only part of it" * partly
        for job in self._blockers_of(ticket, passing, now):
            theirs = job.member.queue
            if judge.is_partly_guaranteed(job) and not theirs.policy.evict_partly_guaranteed:
                return (
                    f"; {job.id} borrows capacity that it is guaranteed, but stays since queue "
                    f"{theirs.name} would fall below its own (see `evict_partly_guaranteed`)"
                )
        return ""

    def _ahead(self, ticket: PendingRequest) -> tuple[str, ...]:
        """Of the jobs that want the same nodes, or all in a queue without backfill."""
        state, member = self._state, ticket.job.member
        strict, rivals = member.queue.strict, self._rivals_of(ticket.gang)
        held = (hold.ticket for hold in state.holds if hold.ticket.role is None)
        jobs = [
            other.job.id
            for other in held
            if (
                other.job.member.queue is member.queue
                if strict
                else rivals >> other.shape.index & 1
            )
        ]
        if strict:
            line = state.backlog.in_order(member.queue)
        else:
            line = state.backlog.in_order(state.tree.root, rivals)
        for head in islice(line, 4 * _AHEAD):
            lane = head.job.member.lanes[head.shape]
            mine = head.job.member is member and head.shape is ticket.shape
            if mine and ticket.rank:
                earlier = sorted(rank for rank in lane[: 2**_AHEAD] if rank < ticket.rank)
                jobs += [rank[-1].job.id for rank in earlier if rank[-1].rank is rank]
                break
            if head.role is None:
                jobs.append(head.job.id)
        return tuple(jobs[:_AHEAD])

    def _rivals_of(self, gang: Gang) -> int:
        """The shapes that may use its nodes, judged by a sample of those."""
        cluster, shapes = self._state.cluster, 0
        for part in gang.parts:
            for number in islice(cluster.pool(part.filter).members, _SAMPLE):
                shapes |= self._state.shapes.allowed_on(cluster.numbered[number])
            shapes |= self._state.shapes.with_filter(part.filter)
        return shapes
