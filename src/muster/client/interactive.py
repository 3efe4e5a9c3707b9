"""The SDK's calls for links, notebooks and TensorBoard."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

from muster.client.calls import UNFINISHED, JobRef, long_polls
from muster.client.jobs import JobCalls
from muster.model.errors import InvalidInput, NotFound, Problem, WaitTimeout, quoted, suggestion

# Methods import what only they need, so that other commands start no slower for it.
if TYPE_CHECKING:
    from muster.model.views.endpoints import LinkStatus, Ticket
    from muster.model.views.jobs import JobStatus


class InteractiveCalls(JobCalls):
    def links(self, job: JobRef) -> list[LinkStatus]:
        from muster.model.views.endpoints import LinkStatus

        return self._job_call(job, "GET", "/links", list[LinkStatus])

    def open(self, job: JobRef, link: str | None = None, timeout: float | None = None) -> Ticket:
        """A URL that signs one browser in to a job's link. Waits until the task answers.

        The default is the job's first link. Raises Conflict if the job ends first.
        """
        from muster.model.views.endpoints import Ticket

        job = self.status(job)
        names = list(job.spec.get("links", ()))
        if not names:
            raise NotFound(f"{job.name} ({job.id}) has no links; name a port under `links`")
        if link is not None and link not in names:
            hint = suggestion(link, names)
            raise NotFound(f"{job.name} ({job.id}) has no link {quoted(link)}; {hint}")
        path = f"/links/{quote(link or names[0])}/tickets"
        for query in long_polls(timeout):
            ticket = self._job_call(job, "POST", path, Ticket, query=query)
            if ticket.ready:
                return ticket
        raise WaitTimeout(f"{job.name} ({job.id}) does not answer at {ticket.link} yet")

    def notebook(self, **fields: Any) -> JobStatus:
        """Submit JupyterLab. `fields` are as for `submit`, such as `resources` and `idle`."""
        from muster.client import job_templates

        if str(fields.get("framework")).lower() != "spark":
            return self.submit(job_templates.notebook_job(), **fields)
        workers = {name: fields.pop(name) for name in fields.keys() & {"replicas", "resources"}}
        return self.submit(job_templates.spark_notebook_job(workers), **fields)

    def tensorboard(
        self, jobs: JobRef | Iterable[JobRef] = (), *, logdir: str | None = None, **fields: Any
    ) -> JobStatus:
        """Submit TensorBoard for `logdir`, or the checkpoints of `jobs`, or of all your jobs.

        If an identical TensorBoard job is already unfinished, that job is returned instead.
        """
        from muster.client import job_templates

        shown = [self.status(job) for job in ([jobs] if isinstance(jobs, JobRef) else jobs)]
        if shown and logdir:
            raise InvalidInput(Problem("name jobs or a directory, not both"))
        template = job_templates.tensorboard_job(shown, logdir)
        # The same relative `logdir` may name different directories, so it is never reused.
        if not logdir and (running := self._running_as(template, fields)):
            return running
        return self.submit(template, **fields)

    def _running_as(self, job: Mapping[str, Any], fields: Mapping[str, Any]) -> JobStatus | None:
        without_key = {name: value for name, value in fields.items() if name != "key"}
        wanted, user = self.check(job, **without_key), self.server().user
        same_name = self.jobs(state=UNFINISHED, name=wanted["name"], user=user)
        return next((s for s in map(self.status, same_name) if s.spec == wanted), None)
