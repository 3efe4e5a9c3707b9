"""Keeps each role of a service at its number of healthy tasks of the current revision.

    starting ──► healthy ──► draining ──► stopping
        └───────────┴──► exits or fails its checks: replaced, after a pause that grows

A replacement starts beside the task that it replaces, under another index. That task drains once
the replacement is healthy or, if there is no capacity for both, first, as far as the floor allows.
Events only record facts. `reconcile` then draws every conclusion from the state alone, so it makes
no difference how many events came at once, or whether a server restarted in between.
"""

from __future__ import annotations

from muster.lifecycle import reactions, verdict
from muster.lifecycle.role_tasks import RoleTasks, service_of
from muster.lifecycle.timers import earliest
from muster.lifecycle.transitions import Transitions
from muster.model.errors import Conflict
from muster.model.job.resolved import ResolvedJob
from muster.model.proxy_routes import Health, TaskHealth
from muster.model.state.job import Attempt, AttemptState, Job, JobState, Outcome
from muster.model.state.service import ReplicaHealth, RoleHealth, ServiceState
from muster.model.units import counted, round_duration

CAPACITY_WAIT = 2.0  # for a replacement to be placed, before an old task frees its capacity
_MAX_PROVEN = 5  # revisions kept for a rollback
_STEADY = 60.0  # a task that was healthy this long ends a streak of failures


class Services:
    def __init__(self, transitions: Transitions, watching_since: float) -> None:
        self._transitions = transitions
        self._note = transitions.note
        self._watching_since = watching_since  # Muster's own downtime fails no task

    def report_health(self, job: Job, attempt: Attempt, seen: TaskHealth, now: float) -> None:
        """Apply what the proxy sees of a task. A repeat changes nothing."""
        if not job.is_active or attempt.state is not AttemptState.RUNNING:
            return
        replica = _replica(job, attempt)
        if replica.draining_since is not None:
            if seen.health is Health.DRAINED:
                self._transitions.stop(job, attempt, Outcome.REPLACED)
        elif seen.health is Health.UNHEALTHY:
            self._mark_unhealthy(job, attempt, f"is unhealthy: {seen.detail}", now)
        elif seen.health is Health.HEALTHY:
            self._mark_healthy(job, attempt, now)
        elif replica.problem != seen.detail:
            replica.problem = seen.detail
            self._transitions.changes.jobs[job] = None

    def ended(self, job: Job, attempt: Attempt, now: float) -> None:
        """Any end that Muster did not ask for is a failure, even with exit code 0."""
        job.ensure_restart_state().tolerated[attempt.task] = attempt.number
        self._transitions.changes.jobs[job] = None
        unasked = attempt.stop_cause is None and _replica(job, attempt).draining_since is None
        if unasked and job.is_active:
            self._count_failure(job, attempt, verdict.describe_end(attempt), now)

    def move(self, job: Job, attempt: Attempt, reason: str, now: float) -> None:
        if job.is_active and attempt.outcome is None and not _replica(job, attempt).unwanted:
            _replica(job, attempt).unwanted = reason
            self._note(job, now, "moving", f"{attempt.task} is to be replaced: {reason}")

    def evict(self, job: Job, attempt: Attempt, reason: str, now: float) -> None:
        """For a task that cannot wait for its replacement."""
        if job.is_active and attempt.state in (AttemptState.STARTING, AttemptState.RUNNING):
            self._transitions.stop(job, attempt, Outcome.PREEMPTED)
            self._note(job, now, "shrunk", f"gives up {attempt.task}: {reason}")

    def update(self, job: Job, spec: ResolvedJob, by: str, now: float) -> None:
        """Change the revision to run. The tasks then follow, a few at a time."""
        state = _state_of(job)
        state.latest, state.setback = state.latest + 1, ""
        self._switch(job, state.latest, spec)
        self._note(job, now, "updating", f"to revision {job.revision}, {by}")

    def roll_back(self, job: Job, to: int, why: str, now: float) -> None:
        state, left = _state_of(job), job.revision
        if to == left:
            return
        if to not in state.proven:
            kept = ", ".join(str(r) for r in state.proven if r != left) or "none"
            raise Conflict(f"{job.spec.name} has no revision {to} to go back to; it has {kept}")
        del state.proven[state.proven.index(to) + 1 :]  # so that the next rollback goes further
        self._switch(job, to, state.earlier[to])
        state.setback = f"revision {left} was rolled back: {why}"
        self._note(job, now, "rollback", f"from revision {left} to {to}: {why}")

    def reconcile(self, job: Job, now: float) -> None:
        state = _state_of(job)
        live = [attempt for attempt in job.attempts.values() if attempt.outcome is None]
        state.tasks = {a.name: state.tasks.get(a.name) or ReplicaHealth() for a in live}
        for attempt in live:
            if (due := self._due(job, attempt)) is not None and due <= now:
                self._expire(job, attempt, now)
        if not job.is_active:
            return
        for role in job.spec.roles:
            self._retire_surplus(job, role, now)
        roles = [RoleTasks(job, state, role) for role in job.spec.roles]
        if all(tasks.settled for tasks in roles):
            self._prove(job, state, now)
        owed = tuple((tasks.role, index) for tasks in roles for index in tasks.vacancies())
        for tasks in roles:
            waits = any(role == tasks.role for role, _ in owed) and not tasks.leaving
            since = tasks.role_health.waiting_since
            tasks.role_health.waiting_since = (now if since is None else since) if waits else None
        reason = _describe(job, roles) if job.state is JobState.RUNNING else job.reason
        if (owed, reason) != (job.owed, job.reason):
            job.owed, job.reason = owed, reason
            self._transitions.changes.jobs[job] = None

    def deadline(self, job: Job) -> float | None:
        if not job.is_active:
            return None
        moments: list[float | None] = []
        for tasks in (RoleTasks(job, _state_of(job), role) for role in job.spec.roles):
            moments += [self._due(job, attempt) for attempt in tasks.tasks]
            moments += [*tasks.role_health.pauses, self._capacity_due(tasks)]
        return earliest(*moments)

    def _switch(self, job: Job, revision: int, spec: ResolvedJob) -> None:
        state = _state_of(job)
        state.earlier[job.revision] = job.spec
        state.earlier.pop(revision, None)
        job.revision, job.spec, state.trial_failures = revision, spec, 0
        for role_health in state.roles.values():  # the pauses were for the other revision's faults
            role_health.streak, role_health.pauses, role_health.waiting_since = 0, [], None
        self._transitions.changes.revised[job] = None

    def _prove(self, job: Job, state: ServiceState, now: float) -> None:
        """Every task is healthy, and of the current revision."""
        if job.revision not in state.proven:
            state.proven = [*state.proven, job.revision][-_MAX_PROVEN:]
            self._note(job, now, "healthy", f"all tasks of revision {job.revision} are healthy")
        if unneeded := state.earlier.keys() - state.proven:
            state.earlier = {r: spec for r, spec in state.earlier.items() if r not in unneeded}
            self._transitions.changes.jobs[job] = None

    def _due(self, job: Job, attempt: Attempt) -> float | None:
        if not job.is_active or attempt.state is AttemptState.STOPPING:
            return None
        spec, replica = job.spec_of(attempt), _replica(job, attempt)
        service = service_of(spec, attempt.role)
        if replica.draining_since is not None:
            return replica.draining_since + service.drain
        if replica.healthy_since is not None:
            return None
        if attempt.started_at is not None and not spec.roles[attempt.role].ports:
            return attempt.started_at + service.health.every
        return max(attempt.placed_at, self._watching_since) + service.health.start

    def _capacity_due(self, tasks: RoleTasks) -> float | None:
        since = tasks.role_health.waiting_since
        if since is None or not tasks.may_free_capacity:
            return None
        return max(since, self._watching_since) + CAPACITY_WAIT

    def _expire(self, job: Job, attempt: Attempt, now: float) -> None:
        spec, replica = job.spec_of(attempt), _replica(job, attempt)
        if replica.draining_since is not None:
            self._transitions.stop(job, attempt, Outcome.REPLACED)
        elif attempt.started_at is not None and not spec.roles[attempt.role].ports:
            self._mark_healthy(job, attempt, now)  # with no port to probe, staying up is enough
        else:
            limit = round_duration(service_of(spec, attempt.role).health.start)
            found = replica.problem or (attempt.message and f"it {attempt.message}")
            what = f"was not healthy within {limit}" + (f": {found}" if found else "")
            self._mark_unhealthy(job, attempt, what, now)

    def _mark_healthy(self, job: Job, attempt: Attempt, now: float) -> None:
        if (replica := _replica(job, attempt)).healthy_since is None:
            replica.healthy_since, replica.problem = now, ""
            _role_health(job, attempt.role).has_served = True
            self._transitions.changes.jobs[job] = None

    def _mark_unhealthy(self, job: Job, attempt: Attempt, what: str, now: float) -> None:
        self._transitions.stop(job, attempt, Outcome.UNHEALTHY)
        self._count_failure(job, attempt, f"{attempt.task} {what}", now)

    def _count_failure(self, job: Job, attempt: Attempt, what: str, now: float) -> None:
        state, role_health = _state_of(job), _role_health(job, attempt.role)
        own_fault = attempt.outcome in (None, Outcome.SUCCEEDED, *reactions.OWN_FAILURES)
        if own_fault:
            job.first_failure = attempt.name
        if attempt.revision != job.revision:
            self._note(job, now, "restarting", f"{what}; it was to be replaced anyway")
            return
        if own_fault and job.revision not in state.proven:
            state.trial_failures += 1
            spent = state.trial_failures > job.spec.retries
            if spent or reactions.is_permanent(job.spec, attempt):
                if state.proven:  # none of them is this revision
                    self.roll_back(job, state.proven[-1], what, now)
                    return
                if not role_health.has_served:
                    self._transitions.end_run(job, Outcome.UNHEALTHY, what, now)
                    return
        since = _replica(job, attempt).healthy_since
        steady = since is not None and (attempt.ended_at or now) - since >= _STEADY
        # Tasks that fail together, as with their node, make one round and not a long streak.
        if steady or attempt.number > role_health.round_of or not role_health.streak:
            role_health.streak = 1 if steady else role_health.streak + 1
            role_health.round_of = job.last_attempt
        if pause := reactions.pause_before(role_health.streak, job.spec.backoff):
            role_health.pauses.append(now + pause)
        when = f" after a pause of {round_duration(pause)}" if pause else ""
        self._note(job, now, "restarting", f"{what}; it is replaced{when}")

    def _retire_surplus(self, job: Job, role: str, now: float) -> None:
        role_health = _role_health(job, role)
        role_health.pauses = [until for until in role_health.pauses if until > now]
        tasks = RoleTasks(job, _state_of(job), role)
        # Those that cost least to lose come first.
        old, new = (
            sorted(some, key=lambda a: (a in tasks.healthy, not tasks.tasks[a].unwanted, -a.index))
            for some in (tasks.outdated, tasks.current)
        )
        useless = [attempt for attempt in old if attempt not in tasks.healthy]
        surplus = new[: max(len(new) - tasks.wanted, 0)]
        spare = len(tasks.healthy.difference(surplus)) - tasks.wanted
        if spare <= 0 and (due := self._capacity_due(tasks)) is not None and due <= now:
            spare = 1
        for attempt in (*useless, *surplus, *old[len(useless) :][: max(spare, 0)]):
            if attempt in tasks.healthy and tasks.port:
                tasks.tasks[attempt].draining_since = now
            else:
                self._transitions.stop(job, attempt, Outcome.REPLACED)
            self._note(job, now, "retiring", f"{attempt.task} of revision {attempt.revision}")


def _state_of(job: Job) -> ServiceState:
    assert job.service_state is not None
    return job.service_state


def _replica(job: Job, attempt: Attempt) -> ReplicaHealth:
    return _state_of(job).tasks.setdefault(attempt.name, ReplicaHealth())


def _role_health(job: Job, role: str) -> RoleHealth:
    return _state_of(job).roles.setdefault(role, RoleHealth())


def _describe(job: Job, roles: list[RoleTasks]) -> str:
    healthy, wanted = sum(len(r.healthy) for r in roles), sum(r.wanted for r in roles)
    facts = [f"{min(healthy, wanted)} of {counted(wanted, 'task')} healthy"]
    if any(a.revision != job.revision for tasks in roles for a in tasks.tasks):
        facts.append(f"changing to revision {job.revision}")
    for tasks in roles:
        if tasks.role_health.waiting_since is not None:
            stuck = tasks.outdated and not tasks.above_floor
            floor = f", and `min_available` ({tasks.floor}) lets no old one go first"
            fact = f"a new task of {tasks.role} waits for capacity"
            facts.append(fact + floor if stuck else fact)
    return "; ".join(facts)
