"""The routes that take and give a job file as text. Errors carry line numbers."""

from __future__ import annotations

import os
from asyncio import to_thread
from dataclasses import dataclass

from fastapi import APIRouter
from pydantic import Field

from muster.api import views
from muster.api.auth import audit_middleware
from muster.api.auth.authorization import AnySubmitter, ViewedJob
from muster.api.auth.middleware import Caller
from muster.api.context import Context, ContextDep
from muster.api.jobs import rerun, submit
from muster.api.requests import JobRequest, StrictRoute
from muster.api.routes import jobs
from muster.formats.files import parse
from muster.formats.parsed_file import ParsedFile
from muster.formats.parsing.document import MAX_FILE_SIZE
from muster.formats.parsing.writing import to_yaml
from muster.local_code import archive, search
from muster.model.auth.permissions import Permissions
from muster.model.base import Spec, Text
from muster.model.errors import Conflict, InvalidInput
from muster.model.job.spec import JobSpec
from muster.model.launch import SubmitContext
from muster.model.views.errors import FieldProblem
from muster.model.views.jobs import JobStatus

router = APIRouter(tags=["jobs"], route_class=StrictRoute)


class FileRequest(Spec):
    text: str = Field(max_length=MAX_FILE_SIZE)
    """In Muster's format, or in any that `muster convert` reads."""

    def read(self) -> ParsedFile:
        return parse(self.text.encode(errors="replace").decode(), "file")


class WrittenJob(FileRequest):
    directory: Text | None = None
    """On a private server, the tasks' working directory. The default is an empty one."""


@dataclass(frozen=True, slots=True)
class FileText:
    text: str


@dataclass(frozen=True, slots=True)
class Checked:
    format: str
    warnings: list[FieldProblem]  # what it asks for and would not get


@router.post("/job-files", status_code=201)
async def submit_job_file(
    written: WrittenJob,
    context: ContextDep,
    permissions: AnySubmitter,
    idempotency_key: submit.IdempotencyKey = None,
) -> JobStatus:
    """Like `POST /v1/jobs`, for the text of a file."""
    submit_context = _submit_context(written, permissions)
    document = (await to_thread(written.read)).only_job()
    with document.locating():
        job = await to_thread(JobSpec.parse, document.data)
        if submit_context and not (job.schedule or all(part.live_code for part in job.parts)):
            submit_context = await to_thread(_with_code, context, job, submit_context)
        request = JobRequest(job=job, shell=submit_context)
        return await jobs.submit_job(request, context, permissions, idempotency_key)


@router.post("/job-files/check")
@audit_middleware.read_only
async def check_job_file(
    written: WrittenJob, context: ContextDep, permissions: AnySubmitter
) -> Checked:
    """Dry run: validate a job file as submitting would."""
    submit_context, parsed = _submit_context(written, permissions), await to_thread(written.read)
    document = parsed.only_job()
    with document.locating():
        job = await to_thread(JobSpec.parse, document.data)
        admitted = await submit.dry_run(context, permissions, job, submit_context)
    warnings = [FieldProblem(p.path, p.message, p.line) for p in parsed.warnings]
    warnings += (FieldProblem(("image",), text, None) for text in views.image_warnings(admitted))
    return Checked(parsed.format, warnings)


@router.get("/jobs/{job}/file")
async def get_job_file(job: ViewedJob, context: ContextDep, caller: Caller) -> FileText:
    """The job as a file that would run it again."""
    if job.fault:
        raise Conflict(f"{job.spec.name} ({job.id}) has no file, since {job.fault}")
    job = await to_thread(rerun.standalone, context.store, job)
    return FileText(await to_thread(lambda: to_yaml(views.spec_file(job, caller))))


def _with_code(context: Context, job: JobSpec, shell: SubmitContext) -> SubmitContext:
    """A browser cannot read the directory, but a private server is its user."""
    if context.backends.runs_images and any(part.image for part in job.parts):
        return shell
    code = search.find(shell.directory, [part.dump() for part in job.parts], shell.env)
    digest = context.backends.services.code.put(archive.pack(code))
    return shell.model_copy(update={"code": digest})


def _submit_context(written: WrittenJob, permissions: Permissions) -> SubmitContext | None:
    if not written.directory:
        return None
    if not permissions.private:
        raise InvalidInput.at(("directory",), "a shared server has none of your directories")
    directory = os.path.expanduser(written.directory)  # noqa: PTH111
    if not (directory.startswith("/") and os.path.isdir(directory)):  # noqa: PTH112
        raise InvalidInput.at(("directory",), "give the full path of a directory that exists")
    env = {name: os.environ[name] for name in ("PATH", "HOME") if name in os.environ}
    return SubmitContext(directory=directory, env=env)
