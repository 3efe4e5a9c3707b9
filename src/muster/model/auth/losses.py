"""Who would have a lesser role under another queue file."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from muster.model.auth.grants import EVERYONE, Level
from muster.model.auth.permissions import Permissions
from muster.model.queue.spec import QueueConfig
from muster.model.state.job import Submitter


@dataclass(frozen=True, slots=True)
class AccessLoss:
    user: str | None
    group: str | None  # in place of a user: anyone who is in just this group
    queue: str  # empty for all queues
    before: str
    after: str


def losses(old: QueueConfig, new: QueueConfig, known: Iterable[Submitter]) -> list[AccessLoss]:
    """Of the `known` users, and of the users and groups that the old file names."""
    people = {each.user: each for each in (*_named(old), *known) if each.user}
    found = []
    for person in (*people.values(), *dict.fromkeys(p for p in _named(old) if not p.user)):
        before, after = Permissions(person, old), Permissions(person, new)
        user, group = person.user or None, None if person.user else person.groups[0]
        for queue in ("", *before.grants):
            had, has = before.level(queue), after.level(queue)
            is_personal = not person.user and queue and not old.lists(queue)
            if has < had and not is_personal:
                found.append(AccessLoss(user, group, queue, str(had), str(has)))
    return found


def locks_out(caller: Permissions, new: QueueConfig) -> bool:
    return not caller.operator and Permissions(caller.submitter, new).top < Level.ADMIN


def _named(config: QueueConfig) -> Iterator[Submitter]:
    for access in filter(None, (config.access, *(queue.access for _, _, queue in config.walk()))):
        for people in filter(None, (access.viewers, access.submitters, access.admins)):
            yield from (Submitter(user) for user in people.users if user != EVERYONE)
            yield from (Submitter("", (group,)) for group in people.groups)
