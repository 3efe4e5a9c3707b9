"""Keeps each role of a service at its number of healthy tasks of the current revision.

    starting ──► healthy ──► draining ──► stopping
        └───────────┴──► exits or fails its checks: replaced, after a pause that grows

A replacement starts beside the task that it replaces, under another index. That task drains once
the replacement is healthy or, if there is no room for both, first, as far as the floor allows.
Events only record facts. `reconcile` then draws every conclusion from the state alone, so it makes
no difference how many events came at once, or whether a server restarted in between.
"""

from __future__ import annotations

from muster.lifecycle import reactions, revisions, verdict
from muster.lifecycle.role_tasks import RoleTasks, service_of
from muster.lifecycle.transitions import Transitions
from muster.model.proxy_routes import Health, TaskHealth
from muster.model.state.job import Attempt, AttemptState, Job, JobState, Outcome
from muster.model.state.service import ReplicaHealth, RoleHealth, ServiceState
from muster.model.units import counted, round_duration

ROOM_WAIT = 2.0  # for a replacement's room, before an old task gives up its own
_STEADY = 60.0  # a task that was healthy this long ends a streak of failures


class Services:
    def __init__(self, moves: Transitions, watching_since: float) -> None:
        self._moves = moves
        self._watching_since = watching_since  # Muster's own downtime fails no task

    def enlist(self, job: Job) -> None:
        if job.service_state is None and job.spec.is_service:
            job.service_state = ServiceState()

    def hear(self, job: Job, attempt: Attempt, condition: TaskHealth, now: float) -> None:
        """Take what the proxy sees of a task. Hearing it again changes nothing."""
        if not _is_active(job) or attempt.state is not AttemptState.RUNNING:
            return
        post = _post(job, attempt)
        if post.draining_since is not None:
            if condition.health is Health.DRAINED:
                self._moves.stop(job, attempt, Outcome.REPLACED)
        elif condition.health is Health.UNHEALTHY:
            self._give_up_on(job, attempt, f"is unhealthy: {condition.detail}", now)
        elif condition.health is Health.HEALTHY:
            self._pass(job, attempt, now)
        elif post.problem != condition.detail:
            post.problem = condition.detail
            self._moves.changes.jobs[job] = None

    def ended(self, job: Job, attempt: Attempt, now: float) -> None:
        """However it went: even a task that exits with 0 is missed."""
        job.ensure_restart_state().tolerated[attempt.task] = attempt.number
        self._moves.changes.jobs[job] = None
        unasked = attempt.stop_cause is None and _post(job, attempt).draining_since is None
        if unasked and _is_active(job):
            self._count_failure(job, attempt, verdict.describe_end(attempt), now)

    def move(self, job: Job, attempt: Attempt, reason: str, now: float) -> None:
        if _is_active(job) and attempt.outcome is None and not _post(job, attempt).unwanted:
            _post(job, attempt).unwanted = reason
            self._moves.note(job, now, "moving", f"{attempt.task} is to be replaced: {reason}")

    def evict(self, job: Job, attempt: Attempt, reason: str, now: float) -> None:
        """For a task that cannot wait for its replacement."""
        if _is_active(job) and attempt.state in (AttemptState.STARTING, AttemptState.RUNNING):
            self._moves.stop(job, attempt, Outcome.PREEMPTED)
            self._moves.note(job, now, "shrunk", f"gives up {attempt.task}: {reason}")

    def reconcile(self, job: Job, now: float) -> None:
        serving = _serving(job)
        live = [attempt for attempt in job.attempts.values() if attempt.outcome is None]
        serving.tasks = {a.name: serving.tasks.get(a.name) or ReplicaHealth() for a in live}
        for attempt in live:
            if (due := self._due(job, attempt)) is not None and due <= now:
                self._expire(job, attempt, now)
        if not _is_active(job):
            return
        for role in job.spec.roles:
            self._thin_out(job, role, now)
        roles = [RoleTasks(job, serving, role) for role in job.spec.roles]
        if all(tasks.settled for tasks in roles):
            revisions.prove(self._moves, job, serving, now)
        owed = tuple((tasks.role, index) for tasks in roles for index in tasks.vacancies())
        for tasks in roles:
            waits = any(role == tasks.role for role, _ in owed) and not tasks.leaving
            since = tasks.role_health.waiting_since
            tasks.role_health.waiting_since = (now if since is None else since) if waits else None
        reason = _in_words(job, roles) if job.state is JobState.RUNNING else job.reason
        if (owed, reason) != (job.owed, job.reason):
            job.owed, job.reason = owed, reason
            self._moves.changes.jobs[job] = None

    def deadline(self, job: Job) -> float | None:
        if not _is_active(job):
            return None
        moments: list[float | None] = []
        for tasks in (RoleTasks(job, _serving(job), role) for role in job.spec.roles):
            moments += [self._due(job, attempt) for attempt in tasks.tasks]
            moments += [*tasks.role_health.pauses, self._room_due(tasks)]
        return min((at for at in moments if at is not None), default=None)

    def _due(self, job: Job, attempt: Attempt) -> float | None:
        if not _is_active(job) or attempt.state is AttemptState.STOPPING:
            return None
        spec, post = job.spec_of(attempt), _post(job, attempt)
        service = service_of(spec, attempt.role)
        if post.draining_since is not None:
            return post.draining_since + service.drain
        if post.healthy_since is not None:
            return None
        if attempt.started_at is not None and not spec.roles[attempt.role].ports:
            return attempt.started_at + service.health.every
        return max(attempt.placed_at, self._watching_since) + service.health.start

    def _room_due(self, tasks: RoleTasks) -> float | None:
        since = tasks.role_health.waiting_since
        if since is None or not tasks.may_make_room:
            return None
        return max(since, self._watching_since) + ROOM_WAIT

    def _expire(self, job: Job, attempt: Attempt, now: float) -> None:
        spec, post = job.spec_of(attempt), _post(job, attempt)
        if post.draining_since is not None:
            self._moves.stop(job, attempt, Outcome.REPLACED)
        elif attempt.started_at is not None and not spec.roles[attempt.role].ports:
            self._pass(job, attempt, now)  # with nothing to ask, staying up has to do
        else:
            limit = round_duration(service_of(spec, attempt.role).health.start)
            found = post.problem or (attempt.message and f"it {attempt.message}")
            what = f"was not healthy within {limit}" + (f": {found}" if found else "")
            self._give_up_on(job, attempt, what, now)

    def _pass(self, job: Job, attempt: Attempt, now: float) -> None:
        if (post := _post(job, attempt)).healthy_since is None:
            post.healthy_since, post.problem = now, ""
            _staffing(job, attempt.role).has_served = True
            self._moves.changes.jobs[job] = None

    def _give_up_on(self, job: Job, attempt: Attempt, what: str, now: float) -> None:
        self._moves.stop(job, attempt, Outcome.UNHEALTHY)
        self._count_failure(job, attempt, f"{attempt.task} {what}", now)

    def _count_failure(self, job: Job, attempt: Attempt, what: str, now: float) -> None:
        serving, role_health = _serving(job), _staffing(job, attempt.role)
        own_fault = attempt.outcome in (None, Outcome.SUCCEEDED, *reactions.OWN_FAILURES)
        if own_fault:
            job.first_failure = attempt.name
        if attempt.revision != job.revision:
            self._moves.note(job, now, "restarting", f"{what}; it was to be replaced anyway")
            return
        if own_fault and job.revision not in serving.proven:
            serving.trial_failures += 1
            spent = serving.trial_failures > job.spec.retries
            if spent or reactions.is_permanent(job.spec, attempt):
                if (earlier := revisions.fallback(job, serving)) is not None:
                    revisions.roll_back(self._moves, job, serving, earlier, what, now)
                    return
                if not role_health.has_served:
                    self._moves.end_run(job, Outcome.UNHEALTHY, what, now)
                    return
        since = _post(job, attempt).healthy_since
        steady = since is not None and (attempt.ended_at or now) - since >= _STEADY
        role_health.streak = 1 if steady else role_health.streak + 1
        # Tasks that fail together, as with their node, make one round and not a long streak.
        rounds = -(-role_health.streak // job.spec.roles[attempt.role].replicas.max)
        if pause := reactions.pause_before(rounds, job.spec.backoff):
            role_health.pauses.append(now + pause)
        when = f" after a pause of {round_duration(pause)}" if pause else ""
        self._moves.note(job, now, "restarting", f"{what}; it is replaced{when}")

    def _thin_out(self, job: Job, role: str, now: float) -> None:
        role_health = _staffing(job, role)
        role_health.pauses = [until for until in role_health.pauses if until > now]
        tasks = RoleTasks(job, _serving(job), role)
        # Those that cost least to lose come first.
        old, new = (
            sorted(some, key=lambda a: (a in tasks.healthy, not tasks.tasks[a].unwanted, -a.index))
            for some in (tasks.outdated, tasks.current)
        )
        useless = [attempt for attempt in old if attempt not in tasks.healthy]
        surplus = new[: max(len(new) - tasks.wanted, 0)]
        spare = len(tasks.healthy.difference(surplus)) - tasks.wanted
        if spare <= 0 and (due := self._room_due(tasks)) is not None and due <= now:
            spare = 1
        for attempt in (*useless, *surplus, *old[len(useless) :][: max(spare, 0)]):
            if attempt in tasks.healthy and tasks.port:
                tasks.tasks[attempt].draining_since = now
            else:
                self._moves.stop(job, attempt, Outcome.REPLACED)
            self._moves.note(job, now, "retiring", f"{attempt.task} of revision {attempt.revision}")


def _is_active(job: Job) -> bool:
    return job.state in (JobState.STARTING, JobState.RUNNING) and job.ending is None


def _serving(job: Job) -> ServiceState:
    assert job.service_state is not None
    return job.service_state


def _post(job: Job, attempt: Attempt) -> ReplicaHealth:
    return _serving(job).tasks.setdefault(attempt.name, ReplicaHealth())


def _staffing(job: Job, role: str) -> RoleHealth:
    return _serving(job).roles.setdefault(role, RoleHealth())


def _in_words(job: Job, roles: list[RoleTasks]) -> str:
    healthy, wanted = sum(len(r.healthy) for r in roles), sum(r.wanted for r in roles)
    facts = [f"{min(healthy, wanted)} of {counted(wanted, 'task')} healthy"]
    if any(a.revision != job.revision for tasks in roles for a in tasks.tasks):
        facts.append(f"changing to revision {job.revision}")
    for tasks in roles:
        if tasks.role_health.waiting_since is not None:
            stuck = tasks.outdated and not tasks.above_floor
            floor = f", and `min_available` ({tasks.floor}) lets no old one go first"
            facts.append(
                f"a new task of {tasks.role} waits for capacity" + (floor if stuck else "")
            )
    return "; ".join(facts)
