"""What MPI, Ray, Spark and Flink share: one task has the command, and workers serve it."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import Any, ClassVar

from muster.frameworks.base import Framework, Gang
from muster.model.errors import InvalidInput
from muster.model.job.resolved import ResolvedJob
from muster.model.job.spec import DEFAULT_ROLE, NO_COMMAND, JobSpec, Role
from muster.model.state.job import Attempt

_FOR_THE_LEAD = ("command", "ports", "on", "completion")
_FOR_BOTH = ("env", "pod")


def with_page(spec: JobSpec, role: str, port: str, app: str | None = None) -> JobSpec:
    """Gives the role a port, and the job a link of the same name."""
    fields = spec.dump()
    fields["roles"][role].setdefault("ports", {}).setdefault(port, 0)
    fields.setdefault("links", {}).setdefault(port, {"port": port, "role": role})
    fields["links"][port] |= {"app": app} if app else {}
    return JobSpec.parse(fields)


class LeadAndWorkers(Framework, ABC):
    """Each role without a command is a group of workers."""

    lead: ClassVar[str]
    """The role that runs the command. Its success is the job's."""
    lead_ports: ClassVar[tuple[str, ...]] = ()
    page: ClassVar[str | None] = None
    """The name of a port of the lead's that `muster open` should show."""
    page_app: ClassVar[str | None] = None
    lead_resources: ClassVar[dict[str, str]] = {}
    replaces_workers: ClassVar[bool] = True
    """Whether the framework carries on when a worker is lost and another joins."""

    @abstractmethod
    def lead_script(self, gang: Gang, task: Attempt) -> str: ...

    @abstractmethod
    def worker_script(self, gang: Gang, task: Attempt) -> str: ...

    def lead_command(self, role: Role) -> str | tuple[str, ...] | None:
        """For a job of one role, whose command moves to the lead."""
        return role.command

    def prepare(self, spec: JobSpec) -> JobSpec:
        fields = super().prepare(spec).dump()
        if len(spec.roles) == 1:
            ((name, role),) = spec.roles.items()
            if role.command is None:
                raise InvalidInput.at(("roles", name, "command"), NO_COMMAND)
            fields["roles"] = self._split(name, role)
            for link in fields.get("links", {}).values():
                link["role"] = self.lead
        self._check(JobSpec.parse(fields))
        for role_fields in fields["roles"].values():
            if self.replaces_workers and "command" not in role_fields and "on" not in fields:
                role_fields.setdefault("on", [{"event": "lost", "do": "restart_task"}])
        spec = JobSpec.parse({"completion": {"roles": [self.lead]}} | fields)
        return with_page(spec, self.lead, self.page, self.page_app) if self.page else spec

    def has_command_for(self, role: str) -> bool:
        return role != self.lead

    def ports(self, spec: ResolvedJob, role: str, index: int) -> tuple[str, ...]:
        return self.lead_ports if role == self.lead else ()

    def script(self, gang: Gang, task: Attempt) -> str | None:
        if task.role == self.lead:
            return self.lead_script(gang, task)
        return None if gang.role(task).command else self.worker_script(gang, task)

    def scales_in_place(self, before: ResolvedJob, after: ResolvedJob, role: str) -> bool:
        return self.replaces_workers

    def lead_of(self, gang: Gang) -> Attempt:
        return gang.of(self.lead)[0]

    def workers_of(self, gang: Gang) -> list[Attempt]:
        """Those that the job cannot start without."""
        return [
            task
            for task in gang.tasks
            if gang.role(task).command is None and task.index < gang.role(task).replicas.min
        ]

    def _split(self, name: str, role: Role) -> dict[str, Any]:
        stated = role.dump()
        lead = {key: stated[key] for key in (*_FOR_THE_LEAD, *_FOR_BOTH) if key in stated}
        lead |= {"command": self.lead_command(role), "resources": self.lead_resources}
        workers = {key: value for key, value in stated.items() if key not in _FOR_THE_LEAD}
        return {self.lead: lead, DEFAULT_ROLE if name == self.lead else name: workers}

    def _check(self, spec: JobSpec) -> None:
        if self.lead not in spec.roles:
            message = f"{spec.framework} runs the command in a role called `{self.lead}`; add one"
            raise InvalidInput.at(("roles",), message)
        replicas = spec.roles[self.lead].replicas
        if (replicas.min, replicas.max) != (1, 1):
            message = f"a job has one {self.lead}; put the count on the workers"
            raise InvalidInput.at(("roles", self.lead, "replicas"), message)
        if all(role.command for role in spec.roles.values()):
            message = f"Muster starts the workers of {spec.framework}; give their role no `command`"
            raise InvalidInput.at(("roles",), message)
