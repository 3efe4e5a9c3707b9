"""A job as the proxy needs to know it."""

from __future__ import annotations

from collections.abc import Callable

from muster.lifecycle.role_tasks import RoleTasks, service_of
from muster.model.job.resolved import ResolvedLink
from muster.model.proxy_routes import (
    Check,
    JobRoutes,
    LinkRoute,
    PodAddress,
    ServiceEndpoint,
    ServiceRoute,
    Target,
)
from muster.model.state.job import Attempt, AttemptState, Job

Locate = Callable[[Attempt], PodAddress | None]


def routes_of(job: Job, locate: Locate) -> JobRoutes | None:
    if not (job.spec.links or job.service_state):
        return None

    def target(attempt: Attempt, port: str) -> Target:
        return Target(attempt.name, attempt.ports[port], locate(attempt))

    links = []
    for name, link in job.spec.links.items():
        task = linked_task(job, link)
        links.append(
            LinkRoute(name, link.path, link.app, target(task, link.port) if task else None)
        )
    services = {}
    for crew in (
        [RoleTasks(job, job.service_state, role) for role in job.spec.roles]
        if job.service_state
        else ()
    ):
        if port := crew.port:
            started = (a for a in crew.tasks if a.started_at is not None)
            members = tuple(_member(job, crew, a, target(a, port)) for a in started)
            door = crew.service.protocol, crew.service.host, crew.service.listen
            services[crew.role] = ServiceRoute(f"{job.spec.name}/{crew.role}", *door, members)
    return JobRoutes(tuple(links), job.spec.idle, services) if links or services else None


def linked_task(job: Job, link: ResolvedLink) -> Attempt | None:
    """A service's tasks change their indexes, so its links lead to the first healthy one."""
    role = link.role_in(job.spec.roles)
    if job.service_state:
        return min(
            RoleTasks(job, job.service_state, role).healthy, key=lambda a: a.index, default=None
        )
    attempt = job.attempts.get((role, link.index))
    return attempt if attempt and attempt.state is AttemptState.RUNNING else None


def _member(job: Job, crew: RoleTasks, attempt: Attempt, target: Target) -> ServiceEndpoint:
    health = service_of(job.spec_of(attempt), crew.role).health
    check = Check(health.path, health.every, health.timeout, health.failures)
    return ServiceEndpoint(target, check, attempt in crew.healthy, attempt in crew.leaving)
