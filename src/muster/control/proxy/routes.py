"""A job as the proxy needs to know it."""

from __future__ import annotations

from collections.abc import Callable

from muster.lifecycle.role_tasks import RoleTasks, service_of
from muster.model.job.resolved import ResolvedLink
from muster.model.proxy_routes import (
    Check,
    Gate,
    JobRoutes,
    LinkRoute,
    ServiceEndpoint,
    ServiceRoute,
    Target,
    Way,
)
from muster.model.state.job import Attempt, AttemptState, Job


def routes_of(
    job: Job, locate: Callable[[Attempt], Way], uid_of: Callable[[Job], int | None]
) -> JobRoutes | None:
    if not (job.spec.links or job.service_state):
        return None

    def target(attempt: Attempt, port: str) -> Target:
        if isinstance(way := locate(attempt), tuple):
            return Target(attempt.name, attempt.ports[port], command=way)
        if isinstance(way, Gate):
            return Target(attempt.name, attempt.ports[port], gate=way)
        return Target(attempt.name, attempt.ports[port], way)

    links = []
    for name, link in job.spec.links.items():
        task = linked_task(job, link)
        upstream = target(task, link.port) if task else None
        links.append(LinkRoute(name, link.path, link.app, upstream, job.revoked_at))
    services = {}
    state = job.service_state
    for tasks in [RoleTasks(job, state, role) for role in job.spec.roles] if state else ():
        if port := tasks.port:
            started = (a for a in tasks.tasks if a.started_at is not None)
            endpoints = tuple(_endpoint(job, tasks, a, target(a, port)) for a in started)
            name, service = f"{job.spec.name}/{tasks.role}", tasks.service
            address = service.protocol, service.host, service.listen
            access = service.public, None if job.revoked_at else uid_of(job), job.revoked_at
            services[tasks.role] = ServiceRoute(name, *address, endpoints, *access)
    return JobRoutes(tuple(links), job.spec.idle, services) if links or services else None


def linked_task(job: Job, link: ResolvedLink) -> Attempt | None:
    """A service's tasks change their indexes, so its links lead to the first healthy one."""
    role = link.role_in(job.spec.roles)
    if job.service_state:
        healthy = RoleTasks(job, job.service_state, role).healthy
        return min(healthy, key=lambda a: a.index, default=None)
    attempt = job.attempts.get((role, link.index))
    return attempt if attempt and attempt.state is AttemptState.RUNNING else None


def _endpoint(job: Job, tasks: RoleTasks, attempt: Attempt, target: Target) -> ServiceEndpoint:
    health = service_of(job.spec_of(attempt), tasks.role).health
    check = Check(health.path, health.every, health.timeout, health.failures)
    return ServiceEndpoint(target, check, attempt in tasks.healthy, attempt in tasks.leaving)
