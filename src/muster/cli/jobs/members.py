"""How `muster status` shows the members of an array, a workflow or a schedule."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from muster.cli.output import clock, elapsed, print_table, say
from muster.model.state.job import JobState
from muster.model.state.parents import Dependency, Kind

if TYPE_CHECKING:
    from muster.client import Client
    from muster.model.views.jobs import JobStatus, JobSummary

_MEMBERS_SHOWN = 20
_CONDITIONS = {Dependency.SUCCESS: "{}", Dependency.END: "{} ends", Dependency.FAILURE: "{} fails"}


def print_members(client: Client, parent: JobStatus, *, everything: bool) -> None:
    """A workflow's whole graph, a schedule's latest runs, or an array's most telling members."""
    most = None if everything or parent.kind is Kind.WORKFLOW else _MEMBERS_SHOWN
    found: dict[str, JobSummary] = {}
    if most and parent.kind is Kind.ARRAY:
        for state in (JobState.FAILED, JobState.RUNNING, JobState.SUCCEEDED):
            found |= {job.id: job for job in client.jobs(of=parent, state=state, limit=most)}
    telling = [*found.values()][:most] or client.jobs(of=parent, limit=most)
    shown = sorted(telling, key=lambda job: job.member_index or 0)
    if not shown:
        return
    extra = {Kind.WORKFLOW: "AFTER", Kind.ARRAY: "VALUES"}.get(parent.kind, "MADE")
    say()
    print_table(
        ("ID", "NAME", "STATE", "TIME", extra, "REASON"),
        (_member_row(parent, job) for job in shown),
    )
    if parent.members and len(shown) < parent.members.total:
        say(f"{len(shown)} of {parent.members.total:,} are shown. More: muster ls --of {parent.id}")


def _member_row(parent: JobStatus, job: JobSummary) -> tuple[object, ...]:
    if parent.kind is Kind.WORKFLOW:
        detail = _dependencies(parent.spec["jobs"][job.member_index])
    elif parent.kind is Kind.ARRAY:
        detail = " ".join(f"{name}={value}" for name, value in job.values.items())
    else:
        detail = clock(job.submitted_at)
    reason = "" if job.state is JobState.SUCCEEDED else job.reason
    time = elapsed(job.started_at, job.finished_at)
    return job.id, job.name, job.state, time, detail or None, reason


def _dependencies(job: dict[str, Any]) -> str:
    return ", ".join(
        form.format(name) for c, form in _CONDITIONS.items() for name in job.get(c, ())
    )
