"""Makes the members of arrays, workflows and schedules, each when it is due.

The scheduler never sees a parent. A parent acts only when its timer fires, so that all events of
one iteration are applied before it makes a member or ends. One iteration makes or cancels only so
many members, and the next then none, so that the requests that came meanwhile are answered quickly.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace

from muster.lifecycle import Lifecycle, dependencies, parents, schedules
from muster.lifecycle.timers import Timers
from muster.lifecycle.verdict import Verdict
from muster.model.errors import Conflict, Refused
from muster.model.job.resolved import ResolvedJob
from muster.model.job.workflow import in_dependency_order
from muster.model.state import members
from muster.model.state.job import Job, JobState, Outcome, Submitter
from muster.model.state.parents import Kind, Progress, member_id, split_member
from muster.model.views.scheduler import Explanation

LOOKAHEAD = 100  # how many members of one array may wait in the scheduler
_MAX_WAITING_JOBS = 2000  # of those members, if they are workflows
_BUDGET = 500  # members in one iteration; a workflow's are never split
_MAX_NOTED = 20  # failures in an array's or a schedule's history, which must not grow without end


@dataclass(slots=True)
class _ParentState:
    parent: Job
    progress: Progress
    unfinished: dict[str, Job] = field(default_factory=dict)
    running: set[str] = field(default_factory=set)
    to_cancel: list[Job] | None = None  # None until the parent is cancelled


class ParentController:
    def __init__(
        self,
        lifecycle: Lifecycle,
        timers: Timers,
        track: Callable[[Job, float], None],
        follow: Callable[[Job, float], None],
        admit: Callable[[ResolvedJob, Submitter, float], str],
    ) -> None:
        """`track` hands the engine a new job, and `follow` tells it that one has changed.

        `admit` gives a new job's queue, or raises Refused.
        """
        self.jobs: dict[str, Job] = {}  # the unfinished ones
        self._states: dict[str, _ParentState] = {}
        self._lifecycle = lifecycle
        self._timers = timers
        self._track = track
        self._follow = follow
        self._admit = admit
        self._budget, self._rests = _BUDGET, False
        self._put_off: dict[str, None] = {}

    def begin_iteration(self) -> None:
        self._rests = self._budget <= 0
        self._budget = _BUDGET

    def end_iteration(self, now: float) -> None:
        for parent in self._put_off:
            self._timers.set(parent, now if parent in self.jobs else None)
        self._put_off = {}

    def add(self, parent: Job) -> None:
        assert parent.progress is not None
        self.jobs[parent.id] = parent
        self._states[parent.id] = _ParentState(parent, parent.progress)

    def note(self, job: Job, now: float) -> None:
        """Take in that a job, which may be a parent, a member or both, is new or has changed."""
        if job.id in self.jobs and job.state.finished:
            del self.jobs[job.id], self._states[job.id]
            self._timers.set(job.id, None)
        elif job.id in self.jobs:
            self._timers.set(job.id, now)
        self._update_parent(job, now)

    def tick(self, parent: Job, now: float) -> None:
        state = self._states[parent.id]
        progress = state.progress
        before = replace(progress), parent.state, parent.reason
        if self._rests or self._budget <= 0:
            self._put_off[parent.id] = None
        elif parent.ending is None and not parent.waits_for and not progress.paused:
            self._make_members(state, now)
        elif parent.ending is Outcome.CANCELLED and not parent.spec.schedule:
            self._cancel_together(self._next_to_cancel(state), parent.reason, now)
        _refresh(state)
        if before != (progress, parent.state, parent.reason):
            self._lifecycle.changes.jobs[parent] = None
        if not state.unfinished and (result := parents.judge(parent, progress)):
            self._lifecycle.finish(parent, result, now)
            self._follow(parent, now)
            return
        self._timers.set(parent.id, None if parent.id in self._put_off else progress.next_at)
        self._update_parent(parent, now)

    def cancel(self, job_id: str, reason: str, now: float) -> None:
        """Cancel a parent with all its members, or an array's member that is not yet made."""
        if parent := self.jobs.get(job_id):
            self._cancel_together([parent], reason, now)
        elif member := self.unmade(job_id):
            state = self._states[member.member_of or ""]
            state.progress.withdrawn.append(member.member_index or 0)
            self._lifecycle.make(member, now)
            self._lifecycle.cancel(member, reason, now)
            self._add_member(state, member, now)

    def unmade(self, job_id: str) -> Job | None:
        parent, index = split_member(job_id) or ("", 0)
        found = self.jobs.get(parent)
        return members.unmade_member(found, index) if found else None

    def family(self, job: Job) -> list[Job]:
        """The job, its unfinished members, and theirs."""
        found = [job]
        for each in found:
            if state := self._states.get(each.id):
                found += state.unfinished.values()
        return found

    def pause(self, job_id: str, reason: str, now: float) -> None:
        """Make no more members. Times that pass meanwhile are not made up for."""
        state = self._unfinished(job_id)
        if not state.progress.paused and state.parent.ending is None:
            state.progress.paused = True
            self._halt(state, "paused", reason, now)

    def suspend(self, job_id: str, reason: str, now: float) -> None:
        """Pause, and suspend the unfinished members too."""
        self.pause(job_id, reason, now)
        for member in list(self._states[job_id].unfinished.values()):
            if member.progress:
                self.suspend(member.id, reason, now)
                continue
            with suppress(Conflict):  # it is stopping already, and that has to be judged
                self._lifecycle.suspend(member, reason, now)
            self._follow(member, now)

    def resume(self, job_id: str, reason: str, now: float) -> None:
        state = self._unfinished(job_id)
        parent, progress = state.parent, state.progress
        if progress.paused and parent.ending is None:
            progress.paused = False
            if parent.spec.schedule:
                progress.next_at = next(parent.spec.schedule.times_after(now), None)
            self._lifecycle.note(parent, now, "resumed", reason)
            self._follow(parent, now)
        for member in list(state.unfinished.values()):
            if member.progress:
                self.resume(member.id, reason, now)
            else:
                self._lifecycle.resume(member, reason, now)
                self._follow(member, now)

    def remove(self, job_id: str, reason: str, now: float) -> None:
        """The schedule ends once its unfinished runs have."""
        if (state := self._states.get(job_id)) and state.parent.ending is None:
            state.parent.ending, state.parent.reason = Outcome.CANCELLED, reason
            self._halt(state, "removed", reason, now)

    def explain(self, parent: Job, of: Callable[[str], Explanation | None]) -> Explanation | None:
        """A parent waits for what the first of its members that is free to start waits for."""
        waiting = self._states[parent.id].unfinished.values()
        member = min(waiting, key=lambda member: bool(member.waits_for), default=None)
        if member is None:
            return Explanation(cause="schedule", reason=parent.reason)
        why = of(member.id) if member.state is JobState.QUEUED else None
        return why and why.model_copy(update={"reason": f"{member.spec.name}: {why.reason}"})

    def _unfinished(self, job_id: str) -> _ParentState:
        if job_id not in self._states:
            raise Conflict(f"job {job_id} has finished")
        return self._states[job_id]

    def _halt(self, state: _ParentState, kind: str, reason: str, now: float) -> None:
        state.progress.next_at, state.progress.backlog = None, []
        self._lifecycle.note(state.parent, now, kind, reason)
        self._follow(state.parent, now)

    def _update_parent(self, member: Job, now: float) -> None:
        if (state := self._states.get(member.member_of or "")) is None:
            return
        parent = state.parent
        if member.started_at is not None and parent.started_at is None:
            parent.started_at = member.started_at
        if member.state in (JobState.STARTING, JobState.RUNNING):
            state.running.add(member.id)
        else:
            state.running.discard(member.id)
        if not member.state.finished:
            state.unfinished[member.id] = member
        elif state.unfinished.pop(member.id, None):
            parents.count_end(state.progress, member)
            failed = member.state is JobState.FAILED and state.progress.failed <= _MAX_NOTED
            if parent.spec.kind is Kind.WORKFLOW or failed:
                self._lifecycle.note(parent, now, "member", _describe_end(member))
        _refresh(state)
        if member in self._lifecycle.changes.jobs:  # it is not when the engine is restored
            self._lifecycle.changes.jobs[parent] = None
        self._timers.set(parent.id, now)

    def _make_members(self, state: _ParentState, now: float) -> None:
        makers = {
            Kind.ARRAY: self._next_of_array,
            Kind.WORKFLOW: self._jobs_of_workflow,
            Kind.SCHEDULE: self._due_runs,
        }
        for member in makers[state.parent.spec.kind](state, now):
            self._lifecycle.make(member, now)
            self._add_member(state, member, now)
            self._budget -= 1 + len(member.spec.jobs)

    def _add_member(self, state: _ParentState, member: Job, now: float) -> None:
        state.unfinished[member.id] = member
        self._track(member, now)

    def _next_of_array(self, state: _ParentState, now: float) -> Iterator[Job]:
        progress, array = state.progress, state.parent.spec.array
        assert array is not None
        indices = array.indices()
        ahead = min(LOOKAHEAD, max(_MAX_WAITING_JOBS // len(state.parent.spec.parts), 2))
        limit = min(array.parallel or len(indices), len(state.running) + ahead)
        while progress.made < len(indices) and len(state.unfinished) < limit:
            if self._budget <= 0:
                self._put_off[state.parent.id] = None
                return
            index = indices[progress.made]
            progress.made += 1
            if index in progress.withdrawn:
                progress.withdrawn.remove(index)
            else:
                yield members.array_member(state.parent, index)

    def _jobs_of_workflow(self, state: _ParentState, now: float) -> Iterator[Job]:
        parent, jobs = state.parent, state.parent.spec.jobs
        if state.progress.made:
            return
        state.progress.made = len(jobs)
        ids = {job.name: member_id(parent.id, position) for position, job in enumerate(jobs)}
        for position in in_dependency_order(jobs):
            job = members.workflow_job(parent, position)
            dependencies.wait_for(job, [ids[name] for _, _, name in job.spec.dependencies()])
            dependencies.wait_for_best(job)
            yield job

    def _due_runs(self, state: _ParentState, now: float) -> Iterator[Job]:
        parent, progress, schedule = state.parent, state.progress, state.parent.spec.schedule
        assert schedule is not None
        plan = schedules.advance(schedule, progress, now, busy=bool(state.unfinished))
        for kind, message in plan.notes:
            self._lifecycle.note(parent, now, kind, message)
        if plan.replace and state.unfinished:
            reason = f"replaced by a later run of {parent.spec.name}"
            self._cancel_together([*state.unfinished.values()], reason, now)
            if not state.unfinished:  # they had yet to start
                plan.runs = schedules.advance(schedule, progress, now, busy=False).runs
        for due in plan.runs:
            progress.made += 1
            refusal = self._route_again(state, now)
            run = members.scheduled_run(parent, progress.made, due, now)
            if refusal is None:
                yield run
            else:  # as a failed run it shows and alerts, and the next one tries again
                self._lifecycle.make(run, now)
                self._lifecycle.finish(run, Verdict(JobState.FAILED, f"refused: {refusal}", 1), now)
                self._add_member(state, run, now)

    def _route_again(self, state: _ParentState, now: float) -> str | None:
        """Each run is a new job to the queues, which may have changed. Returns their refusal."""
        parent = state.parent
        for position, part in enumerate(parent.spec.parts):
            try:
                state.progress.queues[position] = self._admit(part, parent.submitter, now)
            except Refused as refusal:  # for capacity it waits, since nodes may come back
                if (problem := refusal.problems[0]).path in (
                    ("queue",),
                    ("priority",),
                    ("max_wait",),
                ):
                    return problem.message
        return None

    def _cancel_together(self, jobs: Iterable[Job], reason: str, now: float) -> None:
        """All are marked before any is followed, or one's end would start or fail another."""
        cancelled = list(jobs)
        for job in cancelled:  # grows by the members of each parent
            if state := self._states.get(job.id):
                state.progress.next_at, state.progress.backlog = None, []
                if job.ending is None:
                    job.ending, job.reason, job.waits_for = Outcome.CANCELLED, reason, ()
                self._lifecycle.changes.jobs[job] = None
                cancelled += self._next_to_cancel(state)
            else:
                self._lifecycle.cancel(job, reason, now)
        for job in cancelled:
            self._follow(job, now)

    def _next_to_cancel(self, state: _ParentState) -> list[Job]:
        """Those that the budget allows. The parent's timer brings the others."""
        if state.to_cancel is None:
            state.to_cancel = [*state.unfinished.values()]
        left, kind = state.to_cancel, state.parent.spec.kind
        whole = kind is Kind.SCHEDULE or (kind is Kind.WORKFLOW and self._budget > 0)
        # The last were made last, and go first, so that none starts in the place of another.
        kept = 0 if whole else max(len(left) - max(self._budget, 0), 0)
        state.to_cancel, chosen = left[:kept], left[kept:]
        self._budget -= len(chosen)
        if kept:
            self._put_off[state.parent.id] = None
        return [member for member in chosen if not member.state.finished]


def _refresh(state: _ParentState) -> None:
    parent, state.progress.running = state.parent, len(state.running)
    parent.state, parent.reason = parents.current_state(parent, state.progress)


def _describe_end(member: Job) -> str:
    named = f"{member.spec.name} ({member.id})"
    if member.state is JobState.SUCCEEDED:
        return f"{named} succeeded"
    how = "did not run" if dependencies.was_blocked(member) else member.state
    state = "" if member.skipped else f"{how}: "
    return f"{named} {state}{member.reason}"
