"""The SDK's calls that submit, read and change jobs and schedules."""

from __future__ import annotations

import os
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, TypeVar

from muster.client import batches, private_server, streams, submit_context
from muster.client.calls import Calls, JobRef, job_path, long_polls, with_fields
from muster.model.backend import LOCAL_BACKEND
from muster.model.errors import Conflict, InvalidInput, MusterError, WaitTimeout, quoted
from muster.model.job.batch import MAX_BATCH_SIZE, Accepted
from muster.model.state.job import JobState
from muster.model.state.maintenance import Extension
from muster.model.views.exec import Input
from muster.model.views.jobs import JobPage, JobStatus, JobSummary, ScheduleStatus, Why
from muster.model.views.results import CurveSet, Provenance, Results
from muster.model.views.stream import Output, Record

if TYPE_CHECKING:
    from muster.model.job.spec import JobSpec

T = TypeVar("T")

_PAGE_SIZE = 1000


class JobCalls(Calls):
    def submit(
        self,
        job: JobSpec | Mapping[str, Any] | None = None,
        /,
        *,
        key: str | None = None,
        directory: str | os.PathLike[str] | None = None,
        **fields: Any,
    ) -> JobStatus:
        """Queue a job, given as a job file's fields. It is stored by the time this returns.

        Local tasks get this process's environment, and run in `directory` or the current one,
        with its code as it is now.
        Tasks in pods get a copy of that directory, and none of the environment.
        Submitting again with the same `key` returns the first job instead of making another.
        """
        written = with_fields(job, fields)
        return self._create("/jobs", {"job": written}, written, key, directory)

    def submit_many(
        self,
        jobs: Iterable[JobSpec | Mapping[str, Any]],
        /,
        *,
        key: str | None = None,
        directory: str | os.PathLike[str] | None = None,
    ) -> list[str]:
        """Queue jobs as `submit` would, but far more quickly, and return their ids in order.

        They go in batches of up to 1,000, each stored whole or not at all. After an error, the
        same call with the same `key` skips the batches that were stored.
        """
        key, ids = _checked_key(key), list[str]()
        try:
            for batch in batches.split(with_fields(job, {}) for job in jobs):
                body = {"jobs": batch, "shell": self._context_for(batch, directory)}
                headers = {"Idempotency-Key": f"{key}/{len(ids)}"}
                ids += self._call("POST", "/jobs/batch", Accepted, body=body, headers=headers).ids
        except MusterError as error:
            raise batches.whole_list_error(len(ids), error) from None
        return ids

    def rerun(
        self,
        job: JobRef,
        *,
        key: str | None = None,
        directory: str | os.PathLike[str] | None = None,
        resume: bool = False,
        same_code: bool = False,
        **overrides: Any,
    ) -> JobStatus:
        """Submit, as a new job, the part of a finished one that did not succeed.

        It gets this process's environment and `directory`, as with `submit`, and any variable of
        the first run that this process lacks. The result's `warnings` name those that differ.
        `overrides` are fields of a job file. With `resume` it starts with the old checkpoints, and
        with `same_code` it runs the old code. With any of these, a job that succeeded runs again.
        """
        job = self.status(job)
        body = {"overrides": overrides, "resume": resume, "same_code": same_code}
        written = job.spec | overrides
        if same_code:  # so that none is packed here
            unpacked = {"live_code": True, "pod": {"ship_code": False}}
            written = {"jobs": [{**part, **unpacked} for part in submit_context.parts(written)]}
        return self._create(f"{job_path(job)}/rerun", body, written, key, directory)

    def check(
        self,
        job: JobSpec | Mapping[str, Any] | None = None,
        /,
        *,
        directory: str | os.PathLike[str] | None = None,
        **fields: Any,
    ) -> dict[str, Any]:
        """Raise as `submit` would, or return the job as it would run. Nothing is stored."""
        body = {"job": with_fields(job, fields), "shell": submit_context.of_this_process(directory)}
        return self._call("POST", "/jobs/check", dict[str, Any], body=body)

    def jobs(
        self,
        *,
        state: str | Iterable[str] = (),
        name: str | None = None,
        user: str | None = None,
        queue: str | None = None,
        of: JobRef | None = None,
        search: str | None = None,
        ended_since: datetime | float | None = None,
        ended_before: datetime | float | None = None,
        limit: int | None = None,
    ) -> Iterator[JobSummary]:
        """Jobs, newest first, fetched a page at a time. With `of`, that parent's members."""
        states = [str(one) for one in ([state] if isinstance(state, str) else state)]
        wanted = {"state": states, "name": name, "user": user, "queue": queue, "search": search}
        wanted["of"] = of if of is None or isinstance(of, str) else of.id
        for field, at in {"ended_since": ended_since, "ended_before": ended_before}.items():
            wanted[field] = (
                None if at is None else str(at.timestamp() if isinstance(at, datetime) else at)
            )
        cursor, left = None, float("inf") if limit is None else limit
        while left > 0:
            query = wanted | {"cursor": cursor, "limit": min(left, _PAGE_SIZE)}
            page = self._call("GET", "/jobs", JobPage, query=query)
            yield from page.jobs
            if (cursor := page.next) is None:
                return
            left -= len(page.jobs)

    def status(self, job: JobRef) -> JobStatus:
        return self._job_call(job, "GET", "", JobStatus)

    def states(self, ids: Sequence[str]) -> dict[str, JobState]:
        """The states of many jobs, in one request for each 1,000. Unknown ids are left out."""
        found: dict[str, JobState] = {}
        for start in range(0, len(ids), MAX_BATCH_SIZE):
            body = {"ids": ids[start : start + MAX_BATCH_SIZE]}
            found |= self._call("POST", "/jobs/states", dict[str, JobState], body=body)
        return found

    def wait(self, job: JobRef, timeout: float | None = None) -> JobStatus:
        """Return once the job has finished, in any state, or raise WaitTimeout."""
        for query in long_polls(timeout):
            job = status = self._job_call(job, "GET", "", JobStatus, query=query)
            if status.state.finished:
                return status
        raise WaitTimeout(f"{status.name} ({status.id}) is still {status.state}")

    def cancel(self, job: JobRef) -> JobStatus:
        """Begin to stop a job. `wait` returns once its last process is gone."""
        return self._act(job, "cancel", JobStatus)

    def suspend(self, job: JobRef) -> JobStatus:
        """Begin to stop its tasks. It then holds no resources until it is resumed."""
        return self._act(job, "suspend", JobStatus)

    def resume(self, job: JobRef) -> JobStatus:
        before = self.status(job)
        try:
            return self._act(before, "resume", JobStatus)
        except Conflict:
            after = self.status(before)
            if before.state == "suspended" and after.state in ("succeeded", "failed"):
                return after  # the reply was lost, and it ran to its end before the retry
            raise

    def scale(
        self, job: JobRef, replicas: int | str | Mapping[str, Any], *, role: str | None = None
    ) -> JobStatus:
        """`replicas` is as in a job file: a number, or `{"min": 2, "max": 8}`."""
        return self._act(job, "scale", JobStatus, {"replicas": replicas, "role": role})

    def update_job(
        self,
        job: JobRef,
        *,
        timeout: float | str | None = None,
        priority: int | str | None = None,
        queue: str | None = None,
    ) -> JobStatus:
        """Change what is given. `timeout="none"` removes it. Only a waiting job changes queues."""
        fields = {"timeout": timeout, "priority": priority, "queue": queue}
        return self._act(job, "update", JobStatus, fields)

    def extend(self, job: JobRef, time: float | str) -> Extension:
        """Ask to stay on draining nodes for this long from now."""
        return self._act(job, "extend", Extension, {"time": time})

    def results(self, job: JobRef, *, by: str | None = None) -> Results:
        """A sweep's members with their metrics. With `by`, such as `loss`, the best is first."""
        return self._job_call(job, "GET", "/results", Results, query={"by": by})

    def curves(self, job: JobRef, *, metric: str | None = None) -> CurveSet:
        """Its metrics over its steps. For a sweep, those of its first 100 members."""
        return self._job_call(job, "GET", "/curves", CurveSet, query={"metric": metric})

    def provenance(self, job: JobRef) -> Provenance:
        """Where it came from, and what its first task last ran with."""
        return self._job_call(job, "GET", "/provenance", Provenance)

    def get(
        self,
        job: JobRef,
        what: Literal["code", "outputs", "checkpoints"],
        to: str | os.PathLike[str],
        *,
        say: Callable[[str], None] = lambda _: None,
    ) -> Path:
        """Fetch those into a new directory, and return it. `say` is told of waits and progress."""
        from muster.client.downloads import Downloader

        Downloader(self, self._connection, say).get(self.status(job), what, Path(to))
        return Path(to)

    def why(self, job: JobRef, *, forecast: bool = True) -> Why:
        """Why a job waits, what would start it now, and when it should start."""
        return self._job_call(job, "GET", "/why", Why, query={"forecast": forecast})

    def stream(
        self,
        job: JobRef,
        *,
        follow: bool = True,
        task: str | None = None,
        attempt: int | None = None,
        tail: int | None = None,
    ) -> Iterator[Record]:
        """A job's output, byte for byte, and its events. `task` may also name a role."""
        job = self.status(job) if isinstance(job, str) else job
        selection = {"follow": follow, "task": task, "attempt": attempt, "tail": tail}
        return streams.records(self._connection, f"{job_path(job)}/stream", selection)

    def logs(
        self,
        job: JobRef,
        *,
        task: str | None = None,
        attempt: int | None = None,
        tail: int | None = None,
    ) -> str:
        """The output so far as text, one task after another, oldest attempt first."""
        records = self.stream(job, follow=False, task=task, attempt=attempt, tail=tail)
        return b"".join(r.data for r in records if isinstance(r, Output)).decode(errors="replace")

    def exec(
        self,
        job: JobRef,
        command: str | Sequence[str],
        *,
        write: Callable[[int, bytes], object],
        task: str | None = None,
        stdin: Iterable[Input] | None = None,
        tty: bool = False,
    ) -> int:
        """Run a command inside a running task, and return its exit code.

        As in a job file, a string runs in a shell. `write` gets 1 or 2, for standard output or
        error, and what the command wrote there.
        """
        argv = ["sh", "-c", command] if isinstance(command, str) else list(command)
        request = {"command": argv, "task": task, "tty": tty}
        return streams.execute(self._connection, job_path(job), request, stdin, write)

    def schedules(self) -> list[ScheduleStatus]:
        """The unfinished schedules. To make one, `submit` a job that has a `schedule`."""
        return self._call("GET", "/schedules", list[ScheduleStatus])

    def pause_schedule(self, schedule: JobRef) -> JobStatus:
        return self._change_schedule("POST", schedule, "/pause")

    def resume_schedule(self, schedule: JobRef) -> JobStatus:
        return self._change_schedule("POST", schedule, "/resume")

    def remove_schedule(self, schedule: JobRef) -> JobStatus:
        """Make no more runs. Unfinished ones continue; `cancel` stops those too."""
        return self._change_schedule("DELETE", schedule, "")

    def _change_schedule(self, method: str, schedule: JobRef, action: str) -> JobStatus:
        path = f"/schedules/{self.status(schedule).id}{action}"
        return self._call(method, path, JobStatus)

    def _create(
        self,
        path: str,
        body: Mapping[str, Any],
        written: Mapping[str, Any],
        key: str | None,
        directory: str | os.PathLike[str] | None,
    ) -> JobStatus:
        headers = {"Idempotency-Key": _checked_key(key)}
        body = {**body, "shell": self._context_for([written], directory)}
        return self._call("POST", path, JobStatus, body=body, headers=headers)

    def _context_for(
        self, jobs: Iterable[Mapping[str, Any]], directory: str | os.PathLike[str] | None
    ) -> dict[str, Any]:
        own = submit_context.of_this_process(directory)
        if self._connection.url is None:
            private_server.restart_if_confined(self._connection.home)
        own["commit"] = submit_context.commit_of(own["directory"])
        parts = [part for job in jobs for part in submit_context.parts(job)]
        in_pods = [part for part in parts if self._runs_elsewhere(part)]
        if not (in_pods and self.clusters()):
            return own | self._local_code(parts, own["directory"])
        shipped = submit_context.for_pods(self._connection, in_pods, own["directory"])
        is_sure = all(LOCAL_BACKEND not in submit_context.clusters_of(part) for part in parts)
        if len(in_pods) == len(parts) and is_sure:
            return shipped | {"commit": own["commit"]}
        return own | (shipped if shipped["code"] else self._local_code(parts, own["directory"]))

    def _runs_elsewhere(self, job: Mapping[str, Any]) -> bool:
        named = submit_context.clusters_of(job)
        is_on_cluster = bool(named) and any(each.name in named for each in self.clusters())
        return submit_context.wants_pods(job) or is_on_cluster

    def _local_code(self, jobs: Iterable[Mapping[str, Any]], directory: str) -> dict[str, str]:
        from muster.client.local_code import upload

        digest = upload(self._connection, jobs, directory)
        return {"code": digest} if digest else {}

    def _body_without_env(
        self, written: Mapping[str, Any], directory: str | os.PathLike[str] | None
    ) -> dict[str, Any]:
        """A request with no environment variables. Pods get the code of `directory`, if given."""
        if directory is None or not (self._runs_elsewhere(written) and self.clusters()):
            return {"job": written}
        path = submit_context.of_this_process(directory)["directory"]
        return {"job": written, "shell": submit_context.for_pods(self._connection, [written], path)}

    def _body_of_update(
        self, written: Mapping[str, Any], directory: str | os.PathLike[str] | None
    ) -> dict[str, Any]:
        """Local tasks too get the code of `directory`, if that is where they run."""
        body = self._body_without_env(written, directory)
        if directory is None or "shell" in body:
            return body
        path = submit_context.of_this_process(directory)["directory"]
        return body | {"shell": {"directory": path} | self._local_code([written], path)}

    def _act(self, job: JobRef, action: str, kind: type[T], body: object = None) -> T:
        job = self.status(job) if isinstance(job, str) else job  # a retry must mean the same job
        return self._job_call(job, "POST", f"/{action}", kind, body=body)


def _checked_key(key: str | None) -> str:
    if key is not None and not (key.isascii() and key.isprintable() and key.strip()):
        raise InvalidInput.at(("key",), f"{quoted(key)} must be printable ASCII")
    return (key or uuid.uuid4().hex).strip()
