"""Finds the job that an id or a name stands for."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import partial

from sqlalchemy import Connection, bindparam, select

from muster.model.auth.visibility import Visibility
from muster.model.errors import NotFound, closest, quoted
from muster.model.state import members
from muster.model.state.job import Job
from muster.model.state.parents import split_member
from muster.store.jobs import rows
from muster.store.jobs.listing import Listing
from muster.store.records import JobFilter
from muster.store.tables import jobs

_RECENT = 200  # jobs that a misspelt name is compared with
_BY_ID = rows.JOBS.where(jobs.c.id == bindparam("id"))
_AMONG = jobs.c.seq.in_(bindparam("serials", expanding=True))
_FALLING, _RISING = (rows.JOBS.where(_AMONG).order_by(o) for o in (jobs.c.seq.desc(), jobs.c.seq))


def find(connection: Connection, word: str, scope: Visibility | None) -> Job:
    def seen(found: Sequence[Job]) -> Job | None:
        return found[0] if found and (scope is None or scope.sees(found[0])) else None

    def by_id(job_id: str) -> Job | None:
        return seen(rows.read_jobs(connection.execute(_BY_ID, {"id": job_id})))

    def by_name(user: str | None, name: str) -> Job | None:
        newest = Listing(connection, JobFilter(name=name, user=user, within=scope)).serials(None, 1)
        return seen(numbered(connection, newest))

    if job := by_id(word) or _unmade_member(word, by_id):
        return job
    for user in (scope.user, None) if scope else (None,):
        # An older array may have a member of this name.
        named = by_name(user, word), _unmade_member(word, partial(by_name, user))
        if job := max(filter(None, named), key=lambda job: job.submitted_at, default=None):
            return job
    match = closest(word, _recent_words(connection, scope))
    hint = f"did you mean {match!r}?" if match else "`muster ls` lists them"
    raise NotFound(f"no job has the id or name {quoted(word)}; {hint}")


def numbered(connection: Connection, serials: Sequence[int]) -> list[Job]:
    """The jobs with these serial numbers, which must rise or fall."""
    if not serials:
        return []
    query = _RISING if serials[0] < serials[-1] else _FALLING
    return rows.read_jobs(connection.execute(query, {"serials": serials}))


def _unmade_member(word: str, look_up: Callable[[str], Job | None]) -> Job | None:
    """An array's member has no row until it is eligible to run."""
    if (split := split_member(word)) and (parent := look_up(split[0])):
        return members.unmade_member(parent, split[1])
    return None


def _recent_words(connection: Connection, scope: Visibility | None) -> Iterator[str]:
    recent = Listing(connection, JobFilter(submitted_only=True, within=scope)).serials(
        None, _RECENT
    )
    for row in connection.execute(
        select(jobs.c.id, jobs.c.name).where(_AMONG), {"serials": recent}
    ):
        yield from row
