"""Phrases that refusals and explanations share."""

from __future__ import annotations

from collections.abc import Sequence

from muster.model.resources import describe
from muster.model.units import counted
from muster.scheduler.requests.filters import ANY, Filter, Terms
from muster.scheduler.requests.gangs import AffinityRule, Gang, RoleRequest
from muster.scheduler.resources import JOBS, ResourceLayout, ResourceVector
from muster.scheduler.state.queue_tree import QuotaLimit


def amount(name: str, quantity: int) -> str:
    return counted(quantity, "running job") if name == JOBS else describe(name, quantity)


def listed(names: Sequence[str], limit: int = 3) -> str:
    if len(names) > limit:
        return f"{', '.join(names[:limit])} and {len(names) - limit:,} more"
    return " and ".join([", ".join(names[:-1]), names[-1]]) if len(names) > 1 else "".join(names)


def request(layout: ResourceLayout, amounts: ResourceVector) -> str:
    return listed([describe(name, n) for name, n in layout.unpack(amounts).items()], 8)


def tasks_of(gang: Gang, role_req: RoleRequest) -> str:
    return counted(role_req.count, f"{role_req.role} task" if len(gang.roles) > 1 else "task")


def labels(terms: Terms) -> str:
    return ", ".join(key if ANY in values else f"{key}={'|'.join(values)}" for key, values in terms)


def matching(wanted: Filter) -> str:
    """The phrase after "node" that says which nodes are meant; empty if all are."""
    phrases = [f" with {labels(wanted.select)}"] if wanted.select else []
    phrases += [f" without {labels(wanted.avoid)}"] if wanted.avoid else []
    phrases += [" with enough GPU memory"] if wanted.gpu_sizes is not None else []
    return " and".join(phrases)


def holder(limit: QuotaLimit) -> str:
    queue = f"queue {limit.queue.name}"
    if limit.kind == "non_preemptible":
        return f"non-preemptible work in {queue}"
    if limit.kind == "group":
        return f"group {limit.group} in {queue}"
    return f"user {limit.user} in {queue}" if limit.kind == "user" else queue


def setting(limit: QuotaLimit, resource: str) -> str:
    """The field of the queue file that sets the limit."""
    field = "max_running" if resource == JOBS else "max"
    if limit.kind == "user":
        named = limit.user in limit.queue.spec.users
        field = f"users.{limit.user}.{field}" if named else f"per_user.{field}"
    elif limit.kind == "group":
        field = f"groups.{limit.group}.{field}"
    elif limit.kind == "non_preemptible":
        field = "max_non_preemptible"
    return f"`{field}` of queue {limit.queue.name}"


def rule(term: AffinityRule) -> str:
    role = f"{term.role} " if term.role else ""
    whose = f"of job {term.job}" if term.job else "of its own"
    if term.at_most is None:
        return f"must share a {term.per} with a {role}task {whose}"
    others = f"more than {term.at_most} other {role}tasks" if term.at_most else None
    return f"may not share a {term.per} with {others or f'another {role}task'} {whose}"
