"""The SDK's calls for services."""

from __future__ import annotations

import os
import uuid
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from muster.client.calls import UNFINISHED, JobRef, long_polls, with_fields
from muster.client.jobs import JobCalls
from muster.model.errors import Conflict, InvalidInput, Problem, WaitTimeout
from muster.model.state.job import JobState

# Methods import what only they need, so that other commands start no slower for it.
if TYPE_CHECKING:
    from muster.model.job.spec import JobSpec
    from muster.model.views.endpoints import ServiceStatus

    ServiceRef = JobRef | ServiceStatus

MODEL_VARIABLE = "MODEL_DIR"


class ServiceCalls(JobCalls):
    def services(self) -> list[ServiceStatus]:
        """The unfinished services. To make one, `submit` a job whose roles have `service`."""
        from muster.model.views.endpoints import ServiceStatus

        return self._call("GET", "/services", list[ServiceStatus])

    def service(self, job: ServiceRef) -> ServiceStatus:
        return self._service_call(job, "GET")

    def service_key(self, job: JobRef) -> str:
        """The bearer token that a service's address takes, unless it is `public`."""
        return self._job_call(job, "GET", "/service/key", str)

    def settle(self, job: ServiceRef, timeout: float | None = None) -> ServiceStatus:
        """Return once a service is `settled` or has finished, or raise WaitTimeout.

        After an update that was rolled back, it has settled on the earlier `revision`.
        """
        for query in long_polls(timeout):
            job = service = self._service_call(job, "GET", query=query)
            if service.settled or service.state.finished:
                return service
        raise WaitTimeout(f"{service.name} ({service.id}) has not settled: {service.reason}")

    def update(
        self,
        job: ServiceRef,
        spec: JobSpec | Mapping[str, Any] | None = None,
        /,
        *,
        restart: bool = False,
        directory: str | os.PathLike[str] | None = None,
        **fields: Any,
    ) -> ServiceStatus:
        """Begin a rolling update: to `spec`, or else to the current job with these `fields`.

        Tasks in pods get a copy of `directory` if one is given, and otherwise keep their code.
        Local tasks of a new revision run the code as it is now.
        With `restart`, the tasks are replaced even if nothing has changed.
        """
        current = self.status(self.service(job).id)
        written = with_fields(current.spec if spec is None else spec, fields)
        body = self._body_of_update(written, directory)
        query, headers = {"restart": restart}, {"Idempotency-Key": uuid.uuid4().hex}
        return self._service_call(current, "PUT", query=query, body=body, headers=headers)

    def rollback(self, job: ServiceRef, to: int | None = None) -> ServiceStatus:
        """Begin to go back to a revision that was healthy: by default, the last such."""
        service = self.service(job)
        if to is None and not service.earlier_revisions:
            raise Conflict(
                f"{service.name} ({service.id}) has no earlier revision that was healthy"
            )
        query = {"to": service.earlier_revisions[-1] if to is None else to}
        return self._service_call(service, "POST", "/rollback", query=query)

    def serve(
        self,
        job: JobRef,
        command: str | Sequence[str] | None = None,
        *,
        name: str | None = None,
        service: Mapping[str, Any] | None = None,
        directory: str | os.PathLike[str] | None = None,
        **fields: Any,
    ) -> ServiceStatus:
        """Run `command` as a service, with MODEL_DIR set to the checkpoint directory of `job`.

        If a service of that name runs, it is updated instead, and `command` may be left out.
        """
        trained = self.status(job)
        name = name or f"{trained.name[:57]}-serve"
        running = next(self.jobs(state=UNFINISHED, name=name, user=self.server().user), None)
        if trained.state is not JobState.SUCCEEDED and (running or trained.state.finished):
            raise Conflict(
                f"{trained.name} ({trained.id}) is {trained.state}, and has not succeeded"
            )
        fields |= {"command": command} if command else {}
        model = {"checkpoints_of": {MODEL_VARIABLE: trained.id}}
        if running:
            current = self.status(self.service(running).id).spec
            role = next(iter(current["roles"].values()))
            fields = _merged(current | role, fields | model | {"service": service or {}})
            shipped = (directory or ".") if command else directory
            return self.update(running, directory=shipped, **fields)
        if not command:
            example = f"muster serve {trained.name} -- python server.py"
            raise InvalidInput(Problem(f"say what serves the model: {example}"))
        new = {"name": name, "ports": ["http"], "service": service or {}, "after": [trained.id]}
        return self.service(self.submit(new | model, directory=directory, **fields))

    def _service_call(
        self, job: ServiceRef, method: str, action: str = "", **request: Any
    ) -> ServiceStatus:
        from muster.model.views.endpoints import ServiceStatus

        job_id = job if isinstance(job, str) else job.id
        return self._job_call(job_id, method, f"/service{action}", ServiceStatus, **request)


def _merged(current: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """The changes, with each nested mapping, such as `env`, merged into the current one."""
    return {
        key: {**old, **_merged(old, new)}
        if isinstance(new, Mapping) and isinstance(old := current.get(key), Mapping)
        else new
        for key, new in changes.items()
    }
