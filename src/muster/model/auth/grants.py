"""The queue file's `access`: who has which role."""

from __future__ import annotations

from enum import IntEnum

from muster.model.base import Spec
from muster.model.job.placement import Texts
from muster.model.state.job import Submitter

EVERYONE = "*"


class Level(IntEnum):
    """A user's role in a queue. Each includes those before it."""

    NONE = 0
    VIEWER = 1
    SUBMITTER = 2
    ADMIN = 3

    def __str__(self) -> str:
        return self.name.lower()


class People(Spec):
    users: Texts = ()
    """`*` is everyone who can sign in."""
    groups: Texts = ()
    """Everyone in these groups."""

    def includes(self, submitter: Submitter) -> bool:
        named = EVERYONE in self.users or submitter.user in self.users
        return named or any(group in submitter.groups for group in self.groups)


class Access(Spec):
    """Roles in a queue and in all below it. They add to those that are given above it."""

    viewers: People | None = None
    """They see its jobs and their logs."""
    submitters: People | None = None
    """They also run jobs in it."""
    admins: People | None = None
    """They also cancel and change others' jobs. Those at the top of the file run the server."""

    def level_of(self, submitter: Submitter) -> Level:
        given = {
            Level.ADMIN: self.admins,
            Level.SUBMITTER: self.submitters,
            Level.VIEWER: self.viewers,
        }
        return next(
            (level for level, to in given.items() if to and to.includes(submitter)), Level.NONE
        )
