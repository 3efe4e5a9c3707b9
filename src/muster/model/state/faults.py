"""Stands in for the spec of a job that cannot be read, or that made the server raise."""

from __future__ import annotations

from collections.abc import Iterable

from muster.model.job.resolved import ResolvedExitCodes, ResolvedJob, ResolvedReplicas, ResolvedRole
from muster.model.state.job import Attempt

_GRACE = 10.0


def placeholder(name: str, attempts: Iterable[Attempt] = ()) -> ResolvedJob:
    """Just enough to show the job, and to stop its tasks. It is never stored."""
    sizes: dict[str, int] = {}
    for attempt in attempts:
        sizes[attempt.role] = max(sizes.get(attempt.role, 0), attempt.index + 1)
    roles = {role: ResolvedRole(replicas=ResolvedReplicas(n, n)) for role, n in sizes.items()}
    return ResolvedJob(
        name=name, preemptible=False, grace=_GRACE, exit_codes=ResolvedExitCodes(), roles=roles
    )
