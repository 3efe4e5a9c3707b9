"""Whether a queue file sets quotas or roles, which close the ways around its queues."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Self

from muster.model.queue.spec import QueueConfig, QueueSpec, QueueTemplate


@dataclass(frozen=True, slots=True)
class Restrictions:
    anywhere: bool  # the file sets a quota or a role
    in_queues: bool  # one of the queues that it lists does
    assigns_queues: bool  # its roles say who submits where
    caps_own_queues: bool  # its top-level template has a limit

    @classmethod
    def of(cls, config: QueueConfig) -> Self:
        listed = [s for _, _, queue in config.walk() for s in (queue, queue.template) if s]
        top, access = config.template, config.access
        in_queues = any(_has_quota(each) or each.access for each in listed)
        has_roles = any(each and each.access for each in (top, *listed))
        return cls(
            anywhere=bool(in_queues or has_roles or access or (top and _has_quota(top))),
            in_queues=in_queues,
            assigns_queues=bool(has_roles or (access and access.submitters)),
            caps_own_queues=bool(top and _caps_everyone(top)),
        )


def _caps_everyone(queue: QueueTemplate) -> bool:
    return bool(queue.max or queue.per_user or "*" in queue.groups) or queue.max_running is not None


def _has_quota(queue: QueueTemplate) -> bool:
    reserved = isinstance(queue, QueueSpec) and (queue.kept or queue.bookings)
    limits = queue.users or queue.groups or queue.max_non_preemptible
    return bool(_caps_everyone(queue) or limits or queue.guaranteed or reserved)
