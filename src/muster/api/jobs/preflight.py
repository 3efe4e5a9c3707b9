"""Refuses a job whose secrets, inputs, requirements or engine are known to be unavailable.

What cannot be known now is left to the task, which fails with the cause. So is what a shared server
could learn only with its own files, credentials or network.
"""

from __future__ import annotations

import asyncio
import json
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from weakref import WeakValueDictionary

from muster.api.auth.rate_limit import release_slot
from muster.api.context import Context
from muster.backends.protocol import StorageProbe
from muster.backends.router import BackendRouter
from muster.model.errors import FieldPath, NotFound, Problem, Refused
from muster.model.job.resolved import ResolvedJob
from muster.model.launch import SubmitContext
from muster.model.secrets import Mask
from muster.model.state.job import Job
from muster.staging.plan import VARIABLE, is_url, resolved
from muster.staging.protocol import LocationUse

_TIMEOUT = 8.0
_MAX_PROBES = 4  # for one workflow, whose jobs may each have other credentials
_MAX_CONCURRENT_CHECKS = 2  # per user, since each check starts processes
_STORAGE_VARIABLES = ("AWS_", "FSSPEC_", "HADOOP_")

_Locations = dict[FieldPath, tuple[str, LocationUse]]  # by the field that names each
_user_slots: WeakValueDictionary[str, asyncio.Semaphore] = WeakValueDictionary()


async def check(
    context: Context, spec: ResolvedJob, submit_context: SubmitContext | None, user: str
) -> None:
    """Raises Refused with every problem found."""
    if not any(part.needs_provisions for part in spec.parts):
        return
    inspection = _Inspection(context.backends, spec, submit_context, user)
    await asyncio.to_thread(inspection.run)
    probes = list(inspection.probes.items())[:_MAX_PROBES]
    if probes:
        release_slot()
    async with _user_slots.setdefault(user, asyncio.Semaphore(_MAX_CONCURRENT_CHECKS)):
        found = await asyncio.gather(*(_run_probe(probe, locations) for probe, locations in probes))
    if problems := sum(found, inspection.problems):
        hide = Mask(inspection.secret_values).hide
        raise Refused(*(Problem(hide(p.message.encode()).decode(), p.path) for p in problems))


async def check_update(context: Context, job: Job, spec: ResolvedJob, key: str | None) -> None:
    """A service's new tasks get its original submit context, and its owner's secrets."""
    if key is not None and job.service_state and key == job.service_state.request_key:
        return
    backends = context.backends.candidates(job.spec)
    submit_context = await asyncio.to_thread(backends[0].staged, job.root) if backends else None
    waits_for = {"after": job.waits_for, "after_end": (), "after_failure": ()}
    await check(context, spec.replace(**waits_for), submit_context, job.submitter.user)


class _Inspection:
    """Collects the problems that a job's backends find, and the storage locations to probe."""

    def __init__(
        self,
        backends: BackendRouter,
        spec: ResolvedJob,
        submit_context: SubmitContext | None,
        user: str,
    ):
        self.problems: list[Problem] = []
        self.probes: dict[StorageProbe, _Locations] = {}
        self.secret_values: set[str] = set()
        self._backends = backends
        self._spec = spec
        self._user = user
        self._submit_context = submit_context
        self._directory = submit_context.directory if submit_context else ""

    def run(self) -> None:
        for position, job in enumerate(self._spec.parts):
            at = ("jobs", position) if self._spec.jobs else ()
            if len(secrets := dict(self._read_secrets(job, at))) < len(job.secrets):
                continue
            self.secret_values.update(secrets.values())
            self._inspect(job, at, job.env | secrets)

    def _read_secrets(self, job: ResolvedJob, at: FieldPath) -> Iterator[tuple[str, str]]:
        for variable, name in job.secrets.items():
            try:
                yield variable, self._backends.services.secrets.read(self._user, name)
            except NotFound as error:
                self.problems.append(Problem(str(error), (*at, "secrets", variable)))

    def _inspect(self, job: ResolvedJob, at: FieldPath, env: Mapping[str, str]) -> None:
        probes = set()
        for backend in self._backends.candidates(job):
            probes.add(backend.storage_probe(job, self._submit_context, self._user, env))
            found = backend.preflight(job, self._submit_context, self._waits(job))
            self.problems += [Problem(each.message, (*at, *each.path)) for each in found]
        if len(probes) == 1 and (probe := probes.pop()):  # or it depends on where the job starts
            for path, (location, use) in self._locations(job, at).items():
                if probe.locations is None or probe.locations.fullmatch(location):
                    self.probes.setdefault(probe, {})[path] = location, use

    def _waits(self, job: ResolvedJob) -> bool:
        """Whether it waits for a schedule or for other jobs, which may create its inputs."""
        return any(each.schedule or any(each.dependencies()) for each in (self._spec, job))

    def _locations(self, job: ResolvedJob, at: FieldPath) -> _Locations:
        """The locations that are the same for every task."""
        by_role = {name for role in job.roles.values() for name in role.env}
        if any(name.startswith(_STORAGE_VARIABLES) for name in by_role):
            return {}
        has_more_variables = job.framework or job.array or self._spec.array
        input_use = LocationUse.LATER_INPUT if self._waits(job) else LocationUse.INPUT
        locations = {}
        for path, written in job.locations():
            names = VARIABLE.findall(written)
            if any(has_more_variables or n.startswith("MUSTER_") or n in by_role for n in names):
                continue
            location = resolved(written, job.env, self._directory)
            if is_url(location) or location.startswith("/"):
                use = input_use if path[0] == "inputs" else LocationUse.DIRECTORY
                locations[*at, *path] = location, use
        return locations


async def _run_probe(probe: StorageProbe, locations: _Locations) -> list[Problem]:
    """Probes in a subprocess, which has the job's credentials and can be killed on timeout."""
    env = {**dict(probe.env), "AWS_MAX_ATTEMPTS": "1"}
    request = json.dumps({"work": list(locations.values()), "env": env, "umask": 0o077})
    command = sys.executable, "-P", "-m", "muster.staging", "check"
    pipe, fields, problems = asyncio.subprocess.PIPE, list(locations), []
    devnull, account = asyncio.subprocess.DEVNULL, probe.process
    try:
        child = await asyncio.create_subprocess_exec(
            *command, stdin=pipe, stdout=pipe, stderr=devnull, start_new_session=True, **account
        )
    except OSError:
        return []
    assert child.stdin is not None
    assert child.stdout is not None
    try:
        child.stdin.write(f"{request}\n".encode())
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
