"""Refuses a job whose secrets, inputs, requirements or engine are known to be out of reach.

What cannot be known now is left to the task, which fails with the cause. So is what a shared server
could learn only with its own files, credentials or network.
"""

from __future__ import annotations

import asyncio
import json
import os
import re
import shlex
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from weakref import WeakValueDictionary

from muster.api.auth.rate_limit import step_aside
from muster.api.context import Context
from muster.backends.local.accounts import UnixAccount, bare_environment, for_helper
from muster.backends.local.container import find_engine
from muster.backends.router import BackendRouter
from muster.model.errors import FieldPath, NotFound, Problem, Refused, quoted
from muster.model.job.resolved import ResolvedJob
from muster.model.launch import SubmitContext
from muster.model.secrets import Mask
from muster.model.state.job import Job, Submitter
from muster.staging.plan import VARIABLE, is_url, resolved
from muster.staging.protocol import Fault, Need

_TIMEOUT = 8.0
_MAX_PROBES = 4  # for one workflow, whose jobs may each have other credentials
_CHECKS_AT_ONCE = 2  # of one user, since each takes processes
_KEYS = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY")
# Other variables could make the server read its own files, or run a program, for a pod's owner.
_S3_VARIABLES = (*_KEYS, "AWS_SESSION_TOKEN", "AWS_ENDPOINT_URL", "AWS_DEFAULT_REGION")
_NOTHING_OF_THE_SERVERS = (
    *((name, os.devnull) for name in ("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "HOME")),
    ("BOTO_CONFIG", os.devnull),
    ("AWS_EC2_METADATA_DISABLED", "true"),
)
_AMAZON = "https://s3.amazonaws.com"
_IN_A_BUCKET = re.compile(r"s3://[\w.-]+(/(?!.*::).*)?")  # `::` would chain another kind of storage
_STORAGE_VARIABLES = ("AWS_", "FSSPEC_", "HADOOP_")

_Wanted = dict[FieldPath, tuple[str, Need]]  # with its location
_turns: WeakValueDictionary[str, asyncio.Semaphore] = WeakValueDictionary()


@dataclass(frozen=True, slots=True)
class _Probe:
    env: tuple[tuple[str, str], ...]
    refuses: tuple[Fault, ...]
    account: UnixAccount | None = field(default=None, compare=False)


async def check(
    context: Context,
    spec: ResolvedJob,
    shell: SubmitContext | None,
    caller: Submitter,
    key: str | None = None,
) -> None:
    """Raise Refused with all that is wrong. A request that made a job before is let through."""
    if not any(part.needs_provisions for part in spec.parts):
        return
    if key is not None:
        earlier = await asyncio.to_thread(context.store.submitted_with, caller.user, key)
        if earlier is not None:
            return
    survey = _Survey(context.backends, spec, shell, caller)
    await asyncio.to_thread(survey.look)
    probes = list(survey.probes.items())[:_MAX_PROBES]
    if probes:
        step_aside()
    async with _turns.setdefault(caller.user, asyncio.Semaphore(_CHECKS_AT_ONCE)):
        found = await asyncio.gather(*(_ask(probe, wanted) for probe, wanted in probes))
    if problems := sum(found, survey.problems):
        hide = Mask(survey.secret_values).hide
        raise Refused(*(Problem(hide(p.message.encode()).decode(), p.path) for p in problems))


async def check_update(context: Context, job: Job, spec: ResolvedJob, key: str | None) -> None:
    """A service's new tasks get the shell that it was submitted with, and its owner's secrets."""
    if key is not None and job.service_state and key == job.service_state.request_key:
        return
    shell = None
    with suppress(FileNotFoundError):  # tasks in pods have none
        kept = context.backends.home.shells / job.root
        shell = SubmitContext.model_construct(
            **json.loads(await asyncio.to_thread(kept.read_bytes))
        )
    waits_for = {"after": job.waits_for, "after_end": (), "after_failure": ()}
    await check(context, spec.replace(**waits_for), shell, job.submitter)


class _Survey:
    """Finds what is wrong on this machine, and what to ask of storage."""

    def __init__(
        self,
        backends: BackendRouter,
        whole: ResolvedJob,
        shell: SubmitContext | None,
        caller: Submitter,
    ):
        self.problems: list[Problem] = []
        self.probes: dict[_Probe, _Wanted] = {}
        self.secret_values: set[str] = set()
        self._backends = backends
        self._whole = whole
        self._user = caller.user
        self._accounts = backends.machine.accounts if backends.machine else None
        self._inherited = shell.env if shell else bare_environment(self._accounts)
        self._directory = shell.directory if shell else ""

    def look(self) -> None:
        for position, job in enumerate(self._whole.parts):
            at = ("jobs", position) if self._whole.jobs else ()
            if len(secrets := dict(self._read_secrets(job, at))) < len(job.secrets):
                continue
            self.secret_values.update(secrets.values())
            if self._backends.in_pods(job):
                self._look_for_pods(job, at, job.env | secrets)
            elif self._backends.machine:
                self._look_here(job, at, job.env | secrets)

    def _read_secrets(self, job: ResolvedJob, at: FieldPath) -> Iterator[tuple[str, str]]:
        for variable, name in job.secrets.items():
            try:
                yield variable, self._backends.secrets.read(self._user, name)
            except NotFound as error:
                self.problems.append(Problem(str(error), (*at, "secrets", variable)))

    def _look_here(self, job: ResolvedJob, at: FieldPath, variables: Mapping[str, str]) -> None:
        if account := self._accounts.of(self._user) if self._accounts else None:
            variables = {**account.variables, **variables}
        else:
            self._look_at_own_files(job, at)
        env = tuple({**self._inherited, **variables}.items())
        probe = _Probe(env, (Fault.MISSING, Fault.DENIED, Fault.UNUSABLE), account)
        self._add(probe, self._wanted(job, at))

    def _look_at_own_files(self, job: ResolvedJob, at: FieldPath) -> None:
        if job.container:
            try:
                find_engine(job.container, self._inherited.get("PATH"))
            except ValueError as error:
                self.problems.append(Problem(str(error), (*at, "container")))
        for position, line in enumerate(job.pip if self._directory else ()):
            if (file := _included_file(line)) and not self._waits(job):
                self._require_file(file, (*at, "pip", position))

    def _look_for_pods(self, job: ResolvedJob, at: FieldPath, variables: Mapping[str, str]) -> None:
        """Pods have a network and an identity of their own, so only a clear "no such key" counts.

        Even that needs the job's own keys, and no pod setting that could lead to another server.
        """
        clusters = [backend.spec for backend in self._backends.clusters.values()]
        patched = any(each.patch or (each.staging and each.staging.patch) for each in clusters)
        has_pod = job.pod or any(role.pod for role in job.roles.values())
        if patched or has_pod or not all(map(variables.get, _KEYS)):
            return
        reach, endpoint = self._backends.reach, variables.get("AWS_ENDPOINT_URL") or _AMAZON
        if reach and not reach.allows(self._user, endpoint):
            return
        env = tuple((name, variables[name]) for name in _S3_VARIABLES if name in variables)
        wanted = {k: v for k, v in self._wanted(job, at).items() if _IN_A_BUCKET.fullmatch(v[0])}
        self._add(_Probe((*env, *_NOTHING_OF_THE_SERVERS), (Fault.MISSING,)), wanted)

    def _require_file(self, file: str, at: FieldPath) -> None:
        if not os.access(Path(self._directory, file), os.R_OK):
            message = f"there is no file {quoted(file)} in {self._directory}"
            self.problems.append(Problem(message, at))

    def _add(self, probe: _Probe, wanted: _Wanted) -> None:
        if wanted:
            self.probes.setdefault(probe, {}).update(wanted)

    def _waits(self, job: ResolvedJob) -> bool:
        """If so, what it reads may be made in the meantime."""
        return any(each.schedule or any(each.dependencies()) for each in (self._whole, job))

    def _wanted(self, job: ResolvedJob, at: FieldPath) -> _Wanted:
        """The locations that are the same for every task."""
        by_role = {name for role in job.roles.values() for name in role.env}
        if any(name.startswith(_STORAGE_VARIABLES) for name in by_role):
            return {}
        has_more_variables = job.framework or job.array or self._whole.array
        wanted, reading = {}, Need.LATER_INPUT if self._waits(job) else Need.INPUT
        for path, written in job.locations():
            names = VARIABLE.findall(written)
            if any(has_more_variables or n.startswith("MUSTER_") or n in by_role for n in names):
                continue
            location = resolved(written, job.env, self._directory)
            if is_url(location) or location.startswith("/"):
                wanted[*at, *path] = location, reading if path[0] == "inputs" else Need.FOLDER
        return wanted


def _included_file(requirement: str) -> str | None:
    with suppress(ValueError):
        flag, file = shlex.split(requirement)
        return file if flag == "-r" and not is_url(file) else None
    return None


async def _ask(probe: _Probe, wanted: _Wanted) -> list[Problem]:
    """In a process of its own, which has the job's credentials and can be given up on."""
    hurried = {**dict(probe.env), "AWS_MAX_ATTEMPTS": "1"}
    question = json.dumps({"work": list(wanted.values()), "env": hurried, "umask": 0o077})
    command = sys.executable, "-P", "-m", "muster.staging", "check"
    pipe, fields, problems = asyncio.subprocess.PIPE, list(wanted), []
    nowhere, whose = asyncio.subprocess.DEVNULL, for_helper(probe.account)
    try:
        child = await asyncio.create_subprocess_exec(
            *command, stdin=pipe, stdout=pipe, stderr=nowhere, start_new_session=True, **whose
        )
    except OSError:
        return []
    assert child.stdin is not None
    assert child.stdout is not None
    try:
        child.stdin.write(f"{question}\n".encode())
        with suppress(TimeoutError, ValueError):
            async with asyncio.timeout(_TIMEOUT):
                async for line in child.stdout:
                    position, fault, message = json.loads(line)
                    if fault in probe.refuses:
                        problems.append(Problem(message, fields[position]))
    finally:
        with suppress(ProcessLookupError):
            child.kill()
        await child.wait()
    return problems
