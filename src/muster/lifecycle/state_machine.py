"""Every change to a job or an attempt.

    queued ──► starting ──► running ──► succeeded, failed or cancelled
      ▲           │            │
      ├───────────┴────────────┤  retry, preemption or loss
      └─────── suspended ◄─────┘

A run ends in two steps. The first cause sets `job.ending` and the other tasks are told to stop.
The job leaves the run only when the last of them is gone, so a task never runs twice at once.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

from muster.lifecycle import dependencies, external, reactions, restarts, turns, verdict
from muster.lifecycle.services import Services
from muster.lifecycle.timers import earliest
from muster.lifecycle.transitions import Changes, Transitions
from muster.model.errors import Conflict
from muster.model.job.recovery import TIMEOUT_EXIT_CODE
from muster.model.job.resolved import ResolvedJob
from muster.model.state.external import DesiredJob
from muster.model.state.job import (
    Attempt,
    AttemptEnded,
    AttemptState,
    Guard,
    Job,
    JobState,
    Outcome,
    Placement,
    Report,
    TaskKey,
)
from muster.model.units import counted, round_duration

START_TIMEOUT = 300.0
START_TIMEOUT_WITH_IMAGE = 1800.0  # a large image takes long to pull; failed pulls end sooner
FIRST_FAILURE_WAIT = 5.0
FIRST_OUTPUT_WAIT = 1.0  # a task that fails at once leaves its peers this long to print anything

_CLOCK_SKEW = 60.0
_LEFT_ON_SIGNAL = "ended after the signal of its timeout"
_FREE_ENDINGS = (Outcome.PREEMPTED, Outcome.RESIZED)
_STOPPED_BECAUSE = {
    Outcome.CANCELLED: "was cancelled",
    Outcome.PREEMPTED: "was preempted",
    Outcome.TIMED_OUT: "ran out of time",
    Outcome.STOPPED: "was stopped with its gang",
    Outcome.LOST: "did not start in time",
    Outcome.SUSPENDED: "was suspended",
    Outcome.RESIZED: "was stopped to resize the job",
    Outcome.REPLACED: "was retired",
    Outcome.UNHEALTHY: "was stopped as unhealthy",
}


class Lifecycle(Transitions):
    """Applies events to jobs, and collects in `changes` what must be stored and done."""

    def __init__(self, now: float) -> None:
        super().__init__()
        self._watching_since = now  # Muster's own downtime counts towards no start timeout
        self.services = Services(self, now)

    def take_changes(self) -> Changes:
        changes, self.changes = self.changes, Changes()
        return changes

    def submit(self, job: Job, now: float) -> None:
        self.note(job, now, "submitted", f"submitted to queue {job.queue}")

    def make(self, member: Job, now: float) -> None:
        needed = tuple(other for other in member.waits_for if other not in member.conditions)
        self.changes.members.append((member, needed))
        self.note(member, now, "submitted", f"made by {member.member_of}, in queue {member.queue}")

    def dependency_ended(self, job: Job, dependency: Job, now: float) -> None:
        self.changes.jobs[job] = None
        if result := dependencies.settle(job, dependency):
            self.finish(job, result, now)

    def best_found(
        self, job: Job, reference: str, winner: str | None, problem: str, now: float
    ) -> None:
        if winner is None:
            self.finish(job, verdict.Verdict(JobState.FAILED, problem, 1), now)
            return
        job.waits_for = tuple(other for other in job.waits_for if other != reference)
        del job.conditions[reference]
        named = job.spec.checkpoints_of
        sources = {variable: winner if it == reference else it for variable, it in named.items()}
        job.spec = job.spec.replace(checkpoints_of=sources)
        self.changes.revised[job] = None
        self.note(job, now, "notice", f"{reference} is {winner}")

    def finish(self, job: Job, result: verdict.Verdict, at: float) -> None:
        job.state, job.reason, job.exit_code = result.state, result.reason, result.exit_code
        job.finished_at, job.waits_for = at, ()
        job.ending = job.stop_at = job.not_before = None
        self.note(job, at, result.state.value, result.reason)

    def place(self, job: Job, placements: list[Placement], now: float) -> None:
        """Begin a run, or add tasks to the current one."""
        kind = "placed" if job.state is JobState.QUEUED else "grown"
        if job.state is JobState.QUEUED:
            job.state, job.reason, job.run_placed_at = JobState.STARTING, "", now
            job.run += 1
        job.last_attempt += 1
        attempts = [
            Attempt(
                job.id, p.role, p.index, job.last_attempt, job.run, p.node, p.devices, now,
                job.revision, job.external is not None,
            )
            for p in placements
        ]  # fmt: skip
        for attempt in attempts:
            before = job.attempts.get((attempt.role, attempt.index))
            if before and not job.service_state:
                attempt.ports = before.ports  # its peers were told these
            job.attempts[attempt.role, attempt.index] = attempt
            self.changes.attempts[attempt] = None
        if job.owed:
            placed = {(attempt.role, attempt.index) for attempt in attempts}
            job.owed = tuple(key for key in job.owed if key not in placed)
        if kind == "placed":
            turns.owe_due(self, job)
        job.starting += len(attempts)
        job.live += len(attempts)
        self.changes.starts.append((job, attempts))
        self.note(job, now, kind, f"attempt {job.last_attempt}: {counted(len(attempts), 'task')}")

    def report(self, job: Job, report: Report, now: float) -> Attempt | None:
        """Apply a backend's report. Returns its attempt, or None if it is late or repeated."""
        attempt = job.attempts.get((report.role, report.index))
        if attempt is None or attempt.number != report.number or attempt.outcome is not None:
            return None
        if isinstance(report, AttemptEnded):
            self._ended(job, attempt, report, now)
        elif attempt.started_at is None:
            attempt.image = report.image
            self._started(job, attempt, report.at, report.message)
        else:
            return None
        return attempt

    def ready(self, job: Job, attempt: Attempt) -> None:
        attempt.passed_probe = True
        turns.owe_due(self, job)

    def delayed(self, job: Job, attempt: Attempt, message: str, now: float) -> None:
        """Show why an attempt is slow. A gang that shares one cause adds one line of history."""
        if attempt.outcome is not None or attempt.message == message:
            return
        attempt.message = message
        self.changes.attempts[attempt] = None
        if not message:
            if job.ending is None and job.reason.startswith(f"{attempt.task} "):
                job.reason = ""
                self.note(job, now, "notice", f"{attempt.task} is back")
        elif not job.reason.endswith(message):
            is_news = job.state is JobState.STARTING or attempt.state is AttemptState.RUNNING
            if job.ending is None and is_news:
                job.reason = verdict.describe_end(attempt)
            self.note(job, now, "delayed", verdict.describe_end(attempt))

    def revise(self, job: Job, desired: DesiredJob | None) -> None:
        """An external workload's pods have come or gone. Its demand alone is not worth storing."""
        assert job.external is not None
        spec, workload = external.revised(job, job.external, desired)
        if spec != job.spec or workload != replace(job.external, demand=workload.demand):
            self.changes.jobs[job] = self.changes.revised[job] = None
        job.spec, job.external = spec, workload

    def cancel(self, job: Job, reason: str, now: float) -> None:
        if job.state in (JobState.QUEUED, JobState.SUSPENDED):
            self.finish(job, verdict.cancelled(reason), now)
        elif not job.state.finished and job.ending is not Outcome.CANCELLED:
            self._interrupt(job, Outcome.CANCELLED, reason, now)

    def abort(self, job: Job, now: float) -> None:
        """Fail a job that has a `fault`, once its tasks have stopped."""
        if not job.live:
            self.finish(job, verdict.Verdict(JobState.FAILED, job.fault, 1), now)
        elif job.ending is not Outcome.INTERNAL_ERROR:
            self.end_run(job, Outcome.INTERNAL_ERROR, job.fault, now)

    def complete(self, job: Job, reason: str, now: float) -> None:
        if job.state is JobState.RUNNING and job.ending is None:
            self._interrupt(job, Outcome.SUCCEEDED, reason, now)

    def suspend(self, job: Job, reason: str, now: float) -> None:
        """A run that is ending for another cause is judged first: the job may well be finished."""
        if job.state is JobState.QUEUED:
            self._enter_suspended(job, reason, now)
        elif job.state is not JobState.SUSPENDED and job.ending in (None, *_FREE_ENDINGS):
            self._interrupt(job, Outcome.SUSPENDED, reason, now)
        elif job.ending not in (None, Outcome.SUSPENDED):
            raise Conflict(f"{job.spec.name} ({job.id}) is stopping: {job.reason}; try again")

    def resume(self, job: Job, reason: str, now: float) -> None:
        if job.ending is Outcome.SUSPENDED:
            job.ending, job.reason = Outcome.RESIZED, reason  # likewise, it starts again for free
            self.note(job, now, "resumed", reason)
        elif job.state is JobState.SUSPENDED:
            job.state, job.reason = JobState.QUEUED, ""
            self.note(job, now, "resumed", reason)

    def respecify(self, job: Job, spec: ResolvedJob, reason: str, now: float) -> None:
        job.spec = spec
        self.changes.revised[job] = None
        self.note(job, now, "resized", reason)

    def scale(self, job: Job, role: str, *, in_place: bool, now: float) -> None:
        """After `respecify`. A framework that cannot take in a new peer starts again."""
        if not job.is_active or job.service_state:
            return
        if in_place:
            restarts.resize(self, job, role)
            self._conclude_if_over(job, now)
        else:
            self._interrupt(job, Outcome.RESIZED, "it starts again at its new size", now)

    def withhold(self, job: Job, unwanted: frozenset[TaskKey], now: float) -> None:
        job.unwanted = unwanted
        found = (job.attempts[task] for task in sorted(unwanted & job.attempts.keys()))
        if idle := [a for a in found if a.outcome is None and a.stop_cause is None]:
            for attempt in idle:
                self.stop(job, attempt, Outcome.RESIZED)
            self.note(job, now, "shrunk", f"gives up {counted(len(idle), 'idle task')}")

    def report_hang(self, job: Job, ending: Outcome, reason: str, now: float) -> None:
        """The watchdog found the job HUNG or IDLE. By default only the first ends the run."""
        event = "hung" if ending is Outcome.HUNG else "idle_gpu"
        reaction = reactions.to_event(job.spec, event)
        if job.ending is None:
            self.note(job, now, event, reason)
            if reaction.do != "ignore" if reaction else ending is Outcome.HUNG:
                self._interrupt(job, ending, reason, now)

    def evict(self, job: Job, tasks: Iterable[TaskKey] | None, reason: str, now: float) -> None:
        """Take the whole gang, or only the given elastic replicas."""
        if job.ending is not None:
            return
        if tasks is None:
            since = job.run_placed_at if job.run_started_at is None else job.run_started_at
            ran = max(now - (since or 0.0), 0.0)
            job.lost_seconds += ran % job.spec.checkpoints if job.spec.checkpoints else ran
            self._interrupt(job, Outcome.PREEMPTED, reason, now)
            return
        attempts = [job.attempts[task] for task in tasks]
        for attempt in attempts:
            self.stop(job, attempt, Outcome.PREEMPTED)
        self.note(job, now, "shrunk", f"gives up {counted(len(attempts), 'task')}: {reason}")

    def spare(self, job: Job, attempt: Attempt, reason: str, now: float) -> None:
        """Withdraw the eviction of one task, or of a job that has no other."""
        attempt.stop_cause, attempt.message = None, ""
        self.set_state(job, attempt, AttemptState.RUNNING)
        job.ending, job.reason = None, ""
        self.note(job, now, "notice", f"{attempt.task} runs on: {reason}")

    def deadline(self, job: Job) -> float | None:
        """When `tick` next has something to do."""
        own = self._state_deadline(job)
        if job.service_state:
            own = earliest(own, self.services.deadline(job))
        if job.state.finished or (job.restart_state is None and job.spec.deadline is None):
            return own
        avoided_nodes = job.restart_state.avoided_nodes.values() if job.restart_state else ()
        return earliest(own, _due_by(job), restarts.next_due(job), *avoided_nodes)

    def tick(self, job: Job, now: float) -> None:
        if (due := _due_by(job)) is not None and due <= now:
            job.ensure_restart_state().overdue = True
            limit = round_duration(job.spec.deadline or 0)
            self.note(job, now, "overdue", f"it is still {job.state}, past its deadline of {limit}")
        if state := job.restart_state:
            restarts.end_pauses(self, job, now)
            state.avoided_nodes = {node: at for node, at in state.avoided_nodes.items() if at > now}
        deadline = self._state_deadline(job)
        if deadline is None or deadline > now:
            return
        if job.state is JobState.QUEUED:
            job.not_before, job.reason = None, ""
            self.changes.jobs[job] = None
        elif job.ending is not None:
            self.stop_all(job)
        elif deadline == _run_deadline(job):
            self._interrupt(job, Outcome.TIMED_OUT, _timeout_reason(job), now)
        else:
            late = [a for a in job.attempts.values() if a.state is AttemptState.STARTING]
            for attempt in late:
                self.stop(job, attempt, Outcome.LOST)
            reason = f"{late[0].task} did not start within {round_duration(_start_timeout(job))}"
            reason += f": it {late[0].message}" if late[0].message else ""
            self.end_run(job, Outcome.LOST, reason, now)

    def _state_deadline(self, job: Job) -> float | None:
        if job.state is JobState.QUEUED:
            return job.not_before
        if job.ending is not None or job.state.finished:
            return job.stop_at
        return earliest(_run_deadline(job), self._start_deadline(job))

    def _start_deadline(self, job: Job) -> float | None:
        if not job.starting or job.run_placed_at is None or job.external or job.service_state:
            return None
        if next(iter(job.attempts.values())).capabilities.places_tasks:
            return None  # it waits its turn there
        placed_at = job.run_placed_at
        if job.state is JobState.RUNNING:
            starting = (a for a in job.attempts.values() if a.state is AttemptState.STARTING)
            placed_at = next(starting).placed_at
        return max(placed_at, self._watching_since) + _start_timeout(job)

    def _started(self, job: Job, attempt: Attempt, at: float, message: str) -> None:
        attempt.started_at, attempt.message = at, message
        self.changes.attempts[attempt] = None
        if attempt.state is AttemptState.STARTING:
            self.set_state(job, attempt, AttemptState.RUNNING)
        if job.run_started_at is None:
            job.run_started_at = at
            job.started_at = at if job.started_at is None else job.started_at
            self.changes.jobs[job] = None
        if job.state is JobState.STARTING and not job.starting and job.ending is None:
            job.state, job.reason = JobState.RUNNING, ""
            self.note(job, at, "running", "all tasks have started")
        if len(job.spec.roles) > 1:
            turns.owe_due(self, job)

    def _ended(self, job: Job, attempt: Attempt, report: AttemptEnded, now: float) -> None:
        self.set_state(job, attempt, AttemptState.ENDED)
        attempt.outcome, attempt.message = _interpret(job, attempt, report)
        attempt.ended_at, attempt.exit_code = report.at, report.exit_code
        attempt.lost_peer, attempt.usage = report.lost_peer, report.usage or attempt.usage
        job.live -= 1
        if job.reason and job.ending is None and job.reason.startswith(f"{attempt.task} "):
            job.reason = ""
        self.changes.ended.append((job, attempt, job.spec_of(attempt).roles[attempt.role].request))

        harmless = attempt.left_on_request or job.external
        if job.service_state and attempt.outcome is not Outcome.TIMED_OUT:
            self.services.ended(job, attempt, now)
        elif not (harmless or restarts.react(self, job, attempt, now)):
            self._on_task_failure(job, attempt, now)
        if len(job.spec.roles) > 1:
            turns.owe_due(self, job)
        self._conclude_if_over(job, now)

    def _interrupt(self, job: Job, ending: Outcome, reason: str, now: float) -> None:
        """End the run from outside. All its tasks may be between restarts."""
        self.end_run(job, ending, reason, now)
        self._conclude_if_over(job, now)

    def _conclude_if_over(self, job: Job, now: float) -> None:
        if not job.live and (job.ending is not None or not (job.service_state or job.awaited())):
            self._conclude(job, now)

    def _on_task_failure(self, job: Job, attempt: Attempt, now: float) -> None:
        if job.ending is Outcome.TIMED_OUT or (job.ending is not None and job.stop_at is None):
            return
        failed = verdict.first_failure(job)
        if failed is not None and not failed.lost_peer:
            self._fail_run(job, failed, (job.run_placed_at or 0.0) + FIRST_OUTPUT_WAIT, now)
        elif attempt.outcome is Outcome.TIMED_OUT and attempt.message == _LEFT_ON_SIGNAL:
            # Its peers may still be saving, and have until the timeout for that.
            job.ending, job.stop_at = Outcome.TIMED_OUT, _run_deadline(job)
            job.reason = f"ended on the signal before its timeout of {_timeout(job)}"
            job.await_nothing()
            self.changes.jobs[job] = None
        elif attempt.outcome is Outcome.TIMED_OUT:
            self.end_run(job, Outcome.TIMED_OUT, _timeout_reason(job), now)
        elif attempt.outcome is Outcome.LOST or failed is None:
            self.end_run(job, Outcome.LOST, verdict.describe_end(attempt), now)
        else:
            # The peer is probably exiting. SIGTERM now would hide its exit code.
            self._fail_run(job, failed, job.stop_at or now + FIRST_FAILURE_WAIT, now)

    def _fail_run(self, job: Job, failed: Attempt, stop_at: float, now: float) -> None:
        reason = verdict.describe_end(failed)
        if stop_at <= now:
            self.end_run(job, Outcome.FAILED, reason, now)
        else:
            job.ending, job.reason, job.stop_at = Outcome.FAILED, reason, stop_at
            job.await_nothing()
            self.changes.jobs[job] = None

    def _conclude(self, job: Job, now: float) -> None:
        # The tasks may have ended long ago, while no server ran.
        ended_at = max(a.ended_at or 0.0 for a in job.attempts.values())
        ran = 0.0 if job.run_started_at is None else max(ended_at - job.run_started_at, 0.0)
        job.run_seconds += ran
        job.losses = 0 if ran >= verdict.SETTLED_RUN else job.losses
        own_fault = job.ending is Outcome.FAILED and not verdict.causing_loss(job)
        if own_fault and (failed := verdict.first_failure(job)):
            job.first_failure = failed.name

        result = external.judge(job, job.external) if job.external else verdict.judge(job)
        if result.state.finished:
            self.finish(job, result, ended_at)
            return
        job.losses = job.losses + 1 if result.is_loss else 0
        job.retries_used += result.costs_retry
        job.preemptions += job.ending is Outcome.PREEMPTED
        if job.ending is Outcome.TIMED_OUT:
            job.ensure_restart_state().continued += 1
        job.state, job.attempts, job.guard = JobState.QUEUED, {}, Guard.NONE
        job.unwanted = frozenset()
        job.ending = job.stop_at = job.run_placed_at = job.run_started_at = None
        if job.restart_state:
            job.restart_state.tolerated.clear()
            job.restart_state.left_out.clear()
            job.restart_state.lost_at = None
        if result.state is JobState.SUSPENDED:
            self._enter_suspended(job, result.reason, now)
            return
        job.not_before = now + result.pause if result.pause else None
        job.reason = result.reason if result.pause else ""
        self.note(job, now, "requeued", result.reason)

    def _enter_suspended(self, job: Job, reason: str, now: float) -> None:
        job.state, job.reason, job.not_before = JobState.SUSPENDED, reason, None
        self.note(job, now, "suspended", reason)


def _interpret(job: Job, attempt: Attempt, report: AttemptEnded) -> tuple[Outcome, str]:
    """A backend knows that it stopped a task; only the lifecycle knows why."""
    if (signal := job.spec.signal) and (deadline := _run_deadline(job)):
        is_warned = report.at >= deadline - signal.before - _CLOCK_SKEW
        if is_warned and (report.outcome, report.exit_code) == (Outcome.FAILED, TIMEOUT_EXIT_CODE):
            return Outcome.TIMED_OUT, _LEFT_ON_SIGNAL
    if report.outcome is not Outcome.STOPPED:
        return report.outcome, report.message or report.outcome.value.replace("_", " ")
    if attempt.stop_cause is None:
        return Outcome.LOST, "was stopped from outside Muster"
    return attempt.stop_cause, _STOPPED_BECAUSE[attempt.stop_cause]


def _run_deadline(job: Job) -> float | None:
    if job.spec.timeout is None or job.run_started_at is None:
        return None
    return job.run_started_at + job.spec.timeout


def _start_timeout(job: Job) -> float:
    return START_TIMEOUT if job.spec.image is None else START_TIMEOUT_WITH_IMAGE


def _due_by(job: Job) -> float | None:
    reported = job.restart_state and job.restart_state.overdue
    if job.spec.deadline is None or job.state.finished or reported:
        return None
    return job.submitted_at + job.spec.deadline


def _timeout_reason(job: Job) -> str:
    return f"reached its timeout of {_timeout(job)}"


def _timeout(job: Job) -> str:
    return round_duration(job.spec.timeout or 0)
