"""A service role's live tasks, sorted by what is to become of them."""

from __future__ import annotations

from muster.model.job.resolved import ResolvedJob, ResolvedService
from muster.model.state.job import Attempt, AttemptState, Job
from muster.model.state.service import ReplicaHealth, RoleHealth, ServiceState


def service_of(spec: ResolvedJob, role: str) -> ResolvedService:
    service = spec.roles[role].service
    assert service is not None
    return service


class RoleTasks:
    """It only reads, and is out of date after any change."""

    def __init__(self, job: Job, state: ServiceState, role: str) -> None:
        self.role = role
        self.service = service_of(job.spec, role)
        self.port = self.service.port_of(job.spec.roles[role])
        self.wanted = job.spec.roles[role].replicas.max
        self.floor = self.service.floor(self.wanted)
        self.role_health = state.roles.get(role) or RoleHealth()
        self.tasks: dict[Attempt, ReplicaHealth] = {
            attempt: state.tasks.get(attempt.name) or ReplicaHealth()
            for attempt in job.attempts.values()
            if attempt.role == role and attempt.outcome is None
        }
        self.leaving: list[Attempt] = []  # draining or stopping
        self.outdated: list[Attempt] = []  # of another revision, or to be moved
        self.current: list[Attempt] = []
        for attempt, replica in self.tasks.items():
            if attempt.state is AttemptState.STOPPING or replica.draining_since is not None:
                self.leaving.append(attempt)
            elif attempt.revision != job.revision or replica.unwanted:
                self.outdated.append(attempt)
            else:
                self.current.append(attempt)
        staying = (*self.outdated, *self.current)
        self.healthy = {a for a in staying if self.tasks[a].healthy_since is not None}

    @property
    def settled(self) -> bool:
        complete = len(self.tasks) == len(self.current) == self.wanted
        return complete and len(self.healthy) == self.wanted

    @property
    def may_free_capacity(self) -> bool:
        """Whether an old task could go before its replacement has started, one at a time."""
        unproven = any(attempt not in self.healthy for attempt in self.current)
        return bool(self.outdated) and not (self.leaving or unproven) and self.above_floor

    @property
    def above_floor(self) -> bool:
        return len(self.healthy) > self.floor

    def vacancies(self) -> list[int]:
        """The indexes at which to start tasks now. A replacement never takes a live task's."""
        slots = self.wanted + self.service.surge
        count = min(self.wanted - len(self.current), slots - len(self.tasks))
        taken = {attempt.index for attempt in self.tasks}
        free = [index for index in range(slots) if index not in taken]
        return free[: max(count - len(self.role_health.pauses), 0)]
