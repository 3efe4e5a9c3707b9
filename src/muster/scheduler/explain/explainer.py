"""Why a job waits, who is ahead of it, and what would start it now."""

from __future__ import annotations

from dataclasses import replace
from itertools import islice

from muster.model.units import counted
from muster.model.views.scheduler import Explanation
from muster.scheduler import quota
from muster.scheduler.backfill.reservations import (
    ReservationPolicy,
    backfillable,
    in_sight_until,
    would_lose,
)
from muster.scheduler.decisions import Decisions
from muster.scheduler.explain import blockers, wording
from muster.scheduler.explain.blockers import Finding, Remedy
from muster.scheduler.explain.insufficient import InsufficientCapacity
from muster.scheduler.preemption.planner import Planner
from muster.scheduler.preemption.victims import PreemptionPolicy
from muster.scheduler.requests.classes import NO_CLASSES, ClassSet, RequestClass
from muster.scheduler.requests.gangs import Gang
from muster.scheduler.resources import FIELD
from muster.scheduler.scheduler_state import SchedulerState
from muster.scheduler.state.claims import Claim, ignoring
from muster.scheduler.state.jobs import JobInfo, PendingRequest
from muster.scheduler.state.nodes import as_if_schedulable, deallocate

_AHEAD = 5
_LONG_WAIT = 1.0  # a job that has only just arrived is explained without a search
_SAMPLE = 16  # nodes
_CONTENDED = ("room", "topology", "affinity", "ports")  # other jobs' ends may clear these
_UNTRIED = ("reserved", "kept", "no_node")  # their remedies cannot be tested by a trial placement
_NO_CHANGE = Remedy("")
_NEXT = Finding("next", "is about to start")


class Explainer:
    """Makes trial placements and undoes them. Findings are cached by class until a change."""

    def __init__(self, state: SchedulerState) -> None:
        self._state = state
        self._version = (-1, 0, NO_CLASSES)
        self._findings: dict[RequestClass | Claim, Finding | None] = {}
        self._blockers: dict[RequestClass | Claim, list[JobInfo]] = {}
        self._insufficient = InsufficientCapacity(state)

    def explain(self, job: JobInfo, now: float, *, brief: bool) -> Explanation:
        state = self._state
        request = next(iter(job.requests), None)  # for a running job, that of its next task
        if request is None:
            return Explanation(cause="started", reason="does not wait for capacity")
        if self._version != (version := (state.version, len(state.claims), state.pending.waiting)):
            self._version, self._findings, self._blockers = version, {}, {}
            self._insufficient = InsufficientCapacity(state)
        claim = request.claim
        if claim and not claim.is_reservation:
            tasks = counted(len(claim.awaited), "task")
            jobs = wording.listed(sorted({task.job for task in claim.awaited}))
            reason = f"waits for {tasks} of {jobs} to stop; the capacity is held for it"
            return Explanation(
                cause="evicting", reason=reason if claim.awaited else "is about to start"
            )
        strict = job.assoc.queue.strict
        ahead = self._ahead(request) if request.rank and (strict or not brief) else ()
        ignored = backfillable(state, request, now)
        ignored += [claim] if claim and claim not in ignored else []
        rules = blockers.closed_queue(request), blockers.over_quota(state, request, ignored)
        findings = [*filter(None, (*rules, blockers.strict_order(request, ahead)))]
        first = findings[0] if findings else self._capacity(request, ignored, now)
        cause, reason = first.cause, first.reason
        if cause in _CONTENDED and self._state.tree.has_guarantees:
            reason += self._guarantee_note(request, ignored, now)
        if claim:
            reason += "; capacity is reserved for it as it comes free"
        elif cause in _CONTENDED and request.role is None and now >= job.since + _LONG_WAIT:
            blocking = self._blocking(request, ignored, now)
            if ids := [j.id for j in blocking if in_sight_until(state, j, request, now) <= now]:
                reason += f"; nothing is reserved for it, since no end of {wording.listed(ids)}"
                reason += " is in sight"
        if brief:
            return Explanation(cause=cause, reason=reason)
        if findings:
            steps = [finding.remedy.text for finding in findings if finding.remedy]
            if not would_start(state, request, _NO_CHANGE, ignored, now):
                steps.append("free capacity on the nodes")
            advice = ", and ".join(steps)
        else:
            remedies = self._remedies(request, first, ignored, now)
            advice = ", or ".join(remedy.text for remedy in remedies)
            if ahead and any(remedy.shared for remedy in remedies):
                advice += ", if the jobs ahead leave it capacity"
        return Explanation(cause=cause, reason=reason, remedy=advice or None, ahead=ahead)

    def _remedies(
        self, request: PendingRequest, finding: Finding, ignored: list[Claim], now: float
    ) -> list[Remedy]:
        state, (cause, _, remedy), remedies = self._state, finding, []
        if remedy and (cause in _UNTRIED or would_start(state, request, remedy, ignored, now)):
            remedies.append(remedy)
        if cause in _CONTENDED and (running := self._blocking(request, ignored, now)):
            jobs = wording.listed([job.id for job in running])
            remedies.append(Remedy(f"wait for {jobs} to end", shared=True))
        return remedies

    def _capacity(self, request: PendingRequest, ignored: list[Claim], now: float) -> Finding:
        state, key = self._state, request.claim or request.req_class
        if key not in self._findings:
            others, finding = [claim for claim in state.claims if claim not in ignored], None
            with ignoring(ignored):
                if not state.placer.would_fit(request.gang, request.job):
                    with ignoring(others):
                        finding = blockers.claimed_capacity(state, request, others, now)
                        finding = finding or self._insufficient.find(request)
            self._findings[key] = finding
        return self._findings[key] or blockers.reserved_quota(state, request, now) or _NEXT

    def _blocking(self, request: PendingRequest, ignored: list[Claim], now: float) -> list[JobInfo]:
        """The jobs expected to end soonest, among those whose end would let the request start."""
        state, key = self._state, request.claim or request.req_class
        if key not in self._blockers:
            with ignoring(ignored):
                planner = Planner(
                    state, request, ReservationPolicy(state, request, now, any_end=True)
                )
                plan = planner.plan(quota.deficits(state, request, now))
            jobs = [victim.job for victim in plan.victims] if plan else []
            self._blockers[key] = sorted(jobs, key=lambda job: job.id)
        return self._blockers[key]

    def _guarantee_note(self, request: PendingRequest, ignored: list[Claim], now: float) -> str:
        """Why the unused guarantee of its queue does not get it the capacity."""
        queue = request.job.assoc.queue
        policy = PreemptionPolicy(self._state, request, now, Decisions())
        if not policy.is_entitled:
            unused = any(queue.settled >> at & FIELD < n for at, n in queue.guarantee)
            asked = any(request.gang.charge >> at & FIELD for at, _ in queue.guarantee)
            partly = unused and asked and not request.gang.best_effort
            return f"; the guarantee of queue {queue.name} covers only part of it" * partly
        for job in self._blocking(request, ignored, now):
            theirs = job.assoc.queue
            if policy.is_partly_guaranteed(job) and not theirs.policy.evict_partly_guaranteed:
                return (
                    f"; {job.id} borrows capacity that it is guaranteed, but stays since queue "
                    f"{theirs.name} would fall below its own (see `evict_partly_guaranteed`)"
                )
        return ""

    def _ahead(self, request: PendingRequest) -> tuple[str, ...]:
        """The jobs ahead that want the same nodes or, without backfill, are in the same queue."""
        state, assoc = self._state, request.job.assoc
        rivals = self._rivals_of(request.gang)
        claiming = (claim.request for claim in state.claims if claim.request.role is None)
        if assoc.queue.strict:
            jobs = [r.job.id for r in claiming if r.job.assoc.queue is assoc.queue]
            queued = state.pending.in_order(assoc.queue)
        else:
            jobs = [r.job.id for r in claiming if rivals & r.req_class.bit]
            queued = state.pending.in_order(state.tree.root, rivals)
        for head in islice(queued, 4 * _AHEAD):
            heap = head.job.assoc.heaps[head.req_class]
            mine = head.job.assoc is assoc and head.req_class is request.req_class
            if mine and request.rank:
                earlier = sorted(rank for rank in heap[: 2**_AHEAD] if rank < request.rank)
                jobs += [rank[-1].job.id for rank in earlier if rank[-1].rank is rank]
                break
            if head.role is None or (assoc.queue.strict and not head.is_optional):
                jobs.append(head.job.id)
        return tuple(jobs[:_AHEAD])

    def _rivals_of(self, gang: Gang) -> ClassSet:
        """The classes that may use the gang's nodes, estimated from a sample of those."""
        cluster, classes, rivals = self._state.cluster, self._state.classes, NO_CLASSES
        for wanted in (role_req.filter for role_req in gang.role_reqs):
            sample = islice(cluster.node_set(wanted).numbers, _SAMPLE)
            rivals |= classes.allowed_on_any(cluster.by_number[number] for number in sample)
            rivals |= classes.with_filter(wanted)
        return rivals


def would_start(
    state: SchedulerState, request: PendingRequest, remedy: Remedy, ignored: list[Claim], now: float
) -> bool:
    """Whether, with the remedy, the job gets nodes that no other job or queue has a right to."""
    changed = replace(request, gang=remedy.gang or request.gang)
    with ignoring(ignored), as_if_schedulable(remedy.reopened):
        if quota.reserved_shortfall(state, changed, now):
            return False
        tasks = state.placer.place(changed.gang, request.job) or []
        deallocate(tasks)
    nodes = {task.node for task in tasks}
    uncontested = remedy.shared or not (nodes and would_lose(state, request, nodes, now))
    return bool(nodes) and uncontested
