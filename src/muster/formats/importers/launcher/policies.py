"""The retry and completion policies that both systems share.

A task's retries come first. Then its role's completion policy says whether the run is over, and
then the framework's retries say whether there is another.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from muster.formats.importers.assembly import NO_LIMIT, reaction
from muster.formats.parsing.fields import Field, Fields, stated

_EVEN_AFTER_SUCCESS, _AFTER_ANY_FAILURE = -2, -1
_MAX_RETRIES = 10_000  # that a job may have


@dataclass(frozen=True, slots=True)
class TaskRole:
    fields: Fields
    retry: Field
    completion: Field


@dataclass(frozen=True, slots=True)
class _Retry:
    count: int
    fancy: bool  # transient failures are free, and permanent ones final

    @classmethod
    def read(cls, policy: Field) -> _Retry:
        count = policy["maxRetryCount"].whole(0, least=_EVEN_AFTER_SUCCESS)
        return cls(count, policy["fancyRetryPolicy"].flag())


def apply(retry: Field, roles: Sequence[TaskRole], exit_codes: Fields) -> Fields:
    """Gives the roles their rules, and returns the job's fields."""
    whole, each = _Retry.read(retry), [_Retry.read(role.retry) for role in roles]
    fancy = whole.fancy or any(task.fancy for task in each)
    for role, task in zip(roles, each, strict=True):
        if fancy and task.count and not task.fancy:
            role.retry.warn(
                "exit codes are transient or permanent for the whole job, this role too"
            )
        role.fields["on"] = _task_rules(task, whole)
        _complete(role)
    if fancy and whole.count and not whole.fancy:
        retry.warn("exit codes are transient or permanent for the whole job, as for its tasks")
    rules = []
    if whole.count == _EVEN_AFTER_SUCCESS and any(task.count != whole.count for task in each):
        if sum(role.fields["replicas"] for role in roles) > 1:
            retry["maxRetryCount"].refuse(
                "a job that has succeeded ends; give the tasks -2 as well"
            )
        rules.append(reaction("succeeded", "restart_job", NO_LIMIT))
    if fancy and (whole.count or any(task.count for task in each)):
        for role in roles:
            role.fields["on"].insert(0, reaction("out_of_memory", "fail"))
    retries = _MAX_RETRIES if whole.count < 0 else whole.count
    return stated(retries=retries or None, on=rules, exit_codes=exit_codes if fancy else None)


def _task_rules(task: _Retry, whole: _Retry) -> list[Fields]:
    if not task.count and not task.fancy:
        return []
    events = ["failed", "lost", *(["succeeded"] if task.count == _EVEN_AFTER_SUCCESS else [])]
    if task.count < 0:
        return [reaction(events, "restart_task", NO_LIMIT)]
    rule = reaction(events, "restart_task", task.count)
    return [rule | {"then": "restart_job"} if whole.count else rule]


def _complete(role: TaskRole) -> None:
    size, policy = role.fields["replicas"], role.completion
    is_null = isinstance(policy.value, dict) and policy.value.get("minFailedTaskCount", 1) is None
    failed = policy["minFailedTaskCount"].whole(-1 if is_null else 1, least=-1)
    succeeded = policy["minSucceededTaskCount"].whole(-1, least=-1)
    counts = stated(min_succeeded=succeeded if 0 < succeeded <= size else None)
    if not 0 < failed <= size and not role.fields["on"]:
        role.fields["on"] = [reaction("failed", "ignore")]
    elif failed != 1:
        counts["min_failed"] = failed if failed > 0 else size + 1
    role.fields["completion"] = counts
