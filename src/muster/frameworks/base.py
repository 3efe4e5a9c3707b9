"""What a framework is given, and what it may add."""

from __future__ import annotations

import re
import shlex
from collections import defaultdict
from collections.abc import Mapping
from functools import cached_property
from typing import Any, ClassVar

from muster.model.errors import InvalidInput
from muster.model.job.resolved import ResolvedJob, ResolvedRole
from muster.model.job.spec import JobSpec
from muster.model.launch import THREAD_COUNTS
from muster.model.resources import CPU
from muster.model.state.job import Attempt, Job
from muster.model.units import MILLI

_LEADING_ROLES = ("master", "chief")
_CONNECTION_ERROR = re.compile(r"connection (was )?(reset|closed) by (remote )?peer", re.IGNORECASE)


def role_order(spec: JobSpec | ResolvedJob) -> list[str]:
    """Roles in rank order: as written, but with a master or chief first."""
    return sorted(spec.roles, key=lambda role: role.lower() not in _LEADING_ROLES)


def is_first(spec: ResolvedJob, role: str, index: int) -> bool:
    return index == 0 and role == role_order(spec)[0]


def bind_address(task: Attempt) -> str:
    """Where a task's servers should listen: on loopback alone, if it shares the network."""
    return "0.0.0.0" if task.capabilities.own_network else task.host


def address(task: Attempt, port: str) -> str:
    return f"{task.host}:{task.ports[port]}"


def whole_cpus(role: ResolvedRole) -> int:
    return max(role.resources.get(CPU, MILLI) // MILLI, 1)


def threads(role: ResolvedRole, processes: int) -> dict[str, str]:
    """Each process's share of the task's CPUs, for the libraries that would take all."""
    return dict.fromkeys(THREAD_COUNTS, str(max(whole_cpus(role) // processes, 1)))


def as_shell_text(command: str | tuple[str, ...]) -> str:
    return command if isinstance(command, str) else shlex.join(command)


def with_defaults(spec: JobSpec, **fields: Any) -> JobSpec:
    """Fields as in a job file. What the job states stays as it is."""
    return JobSpec.parse(fields | spec.dump())


class Gang:
    """The tasks of a job's current run, in rank order."""

    def __init__(self, job: Job) -> None:
        self.job = job
        # Counting each role at its maximum keeps ranks unique when one of them grows.
        self._first_rank: dict[str, int] = {}
        ranks = 0
        for role in role_order(job.spec):
            self._first_rank[role] = ranks
            ranks += job.spec.roles[role].replicas.max
        staying = (a for a in job.attempts.values() if not a.left_on_request)
        self.tasks = sorted(staying, key=self.rank)
        self.by_node: dict[str, list[Attempt]] = defaultdict(list)
        for task in self.tasks:
            self.by_node[task.node].append(task)

    @cached_property
    def hosts(self) -> dict[str, list[str]]:
        """By role. A task that waits its turn is listed with the name that it will have."""
        job, first = self.job, self.tasks[0]
        hosts = {role: [task.host for task in self.of(role)] for role in job.spec.roles}
        for name, role in job.spec.roles.items():
            if role.replicas.run_all:
                names = (f"{job.hostname(name, i)}.{job.id}" for i in range(role.replicas.max))
                hosts[name] = [n if first.capabilities.own_network else first.host for n in names]
        return hosts

    @cached_property
    def is_even(self) -> bool:
        """Whether each of its nodes has as many of its tasks."""
        return len({len(tasks) for tasks in self.by_node.values()}) == 1

    def rank(self, task: Attempt) -> int:
        return self._first_rank[task.role] + task.index

    def of(self, role: str) -> list[Attempt]:
        return [task for task in self.tasks if task.role == role]

    def role(self, task: Attempt) -> ResolvedRole:
        return self.job.spec.roles[task.role]


class Framework:
    """The defaults suit a job that names no framework. No method may do I/O."""

    fixed_size: ClassVar[str] = ""
    """If its roles cannot be elastic, what the error calls such a job: "a JAX cluster"."""

    needs_certificate: ClassVar[bool] = False
    """Its tasks get a key and a certificate of the job's own, as PEM in MUSTER_PEER_CERTIFICATE."""

    def prepare(self, spec: JobSpec) -> JobSpec:
        """Add helper roles and defaults, or raise InvalidInput. Doing it twice changes nothing."""
        for name, role in spec.roles.items():
            if self.fixed_size and role.replicas.elastic:
                message = f"{self.fixed_size} has a fixed size; give one number"
                raise InvalidInput.at(("roles", name, "replicas"), message)
        return spec

    def has_command_for(self, role: str) -> bool:
        """Whether `script` runs something in this role if the job gives it no command."""
        return False

    def ports(self, spec: ResolvedJob, role: str, index: int) -> tuple[str, ...]:
        """Names of the ports that this task needs besides its role's own."""
        return ()

    def variables(self, gang: Gang, task: Attempt) -> Mapping[str, object]:
        """The job's own `env` goes over these."""
        return {}

    def visible_devices(self, gang: Gang, task: Attempt) -> tuple[int, ...]:
        """The GPUs of its node that it sees, if it shares a machine with its peers."""
        return task.devices

    def scales_in_place(self, before: ResolvedJob, after: ResolvedJob, role: str) -> bool:
        """Whether the other tasks can run on while a role changes its size."""
        old, new = before.roles[role].replicas, after.roles[role].replicas
        return before.framework is None or (old.elastic and new.elastic and new.max <= old.max)

    def script(self, gang: Gang, task: Attempt) -> str | None:
        """Shell text to run in place of the command, which is its `"$@"`. See `scripts`."""
        return None

    def blames_peer(self, log_tail: str) -> bool:
        """Whether a failed task's log tail shows only a lost connection to another task."""
        return _CONNECTION_ERROR.search(log_tail) is not None


class Dialect:
    """What another system would give to a job's tasks. No method may do I/O."""

    mount_path: ClassVar[str] = ""  # where its `files` appear

    def variables(self, gang: Gang, task: Attempt, given: dict[str, str]) -> dict[str, object]:
        """`given` are the framework's. The job's own `env` goes over both."""
        return {}

    def files(self, gang: Gang) -> dict[str, str]:
        """Their text, by name."""
        return {}

    def script(self, gang: Gang, task: Attempt) -> str | None:
        """Shell text to run before the framework's script, or else before the command."""
        return None
