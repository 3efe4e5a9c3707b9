"""A job as the server runs it and stores it. `resolve` makes one from a job file.

Reading one back applies no rule and no default of the job file, so a release that changes either
changes no stored job. For that, a field here may default only to nothing: None, zero or empty. A
field with any other default in the job file is required, and so is always stored.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime
from typing import Annotated, Any, Literal, Self
from zoneinfo import ZoneInfo

import msgspec
from cronsim import CronSim

from muster.model.errors import FieldPath
from muster.model.job.array import read_ranges
from muster.model.job.credentials import is_credential
from muster.model.job.dialects import ENTRYPOINT
from muster.model.job.schedule import NICKNAMES
from muster.model.resources import CPU, Resources
from muster.model.state.parents import Dependency, Kind
from muster.model.units import MILLI

Seconds = Annotated[float, "duration"]
Bytes = Annotated[int, "size"]
Labels = dict[str, str | tuple[str, ...]]


class _Empty(dict[str, Any]):
    """msgspec would give each of a million jobs its own copy of a plain `{}`."""

    __setitem__ = __ior__ = update = setdefault = None  # type: ignore[assignment]


_EMPTY = _Empty()
_NO_RESOURCES = Resources()


class Resolved(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True, gc=False):
    """The fields have the names and meanings that they have in the job file."""

    def replace(self, **changes: Any) -> Self:
        return msgspec.structs.replace(self, **changes)


class ResolvedReplicas(Resolved, frozen=True):
    min: int
    max: int
    run_all: bool = False

    @property
    def required(self) -> int:
        """How many of its tasks must run."""
        return self.max if self.run_all else self.min

    @property
    def elastic(self) -> bool:
        return self.required < self.max


class ResolvedAffinity(Resolved, frozen=True, kw_only=True):
    role: str | None = None
    job: str | None = None
    per: str
    required: bool


class ResolvedAntiAffinity(ResolvedAffinity, frozen=True, kw_only=True):
    at_most: int = 0


class ResolvedReaction(Resolved, frozen=True, kw_only=True):
    event: tuple[str, ...] = ()
    exit_codes: tuple[int, ...] = ()
    do: str
    retries: int | str | None = None
    then: str


class ResolvedCompletion(Resolved, frozen=True):
    min_succeeded: int | None = None
    min_failed: int | None = None
    roles: tuple[str, ...] = ()


class ResolvedExitCodes(Resolved, frozen=True):
    transient: tuple[int, ...] = ()
    permanent: tuple[int, ...] = ()


class ResolvedMoreMemory(Resolved, frozen=True):
    factor: float
    max: Bytes


class ResolvedWatchdog(Resolved, frozen=True):
    silence: Seconds | None = None
    stall: Seconds | None = None
    progress: str | None = None
    heartbeat: Seconds | None = None
    idle_gpu: Seconds | None = None

    @property
    def limits(self) -> list[float]:
        return [t for t in (self.silence, self.stall, self.heartbeat, self.idle_gpu) if t]


class ResolvedVolume(Resolved, frozen=True):
    claim: str | None = None
    secret: str | None = None
    config_map: str | None = None
    scratch: Bytes | None = None
    host_path: str | None = None
    read_only: bool = False


class ResolvedNetwork(Resolved, frozen=True):
    rdma: dict[str, int] = _EMPTY
    host: bool = False
    attach: tuple[str, ...] = ()


class ResolvedRolePod(Resolved, frozen=True):
    service_account: str | None = None
    pull_secrets: tuple[str, ...] = ()
    volumes: dict[str, ResolvedVolume] = _EMPTY
    secrets: dict[str, str] = _EMPTY
    shared_memory: Bytes | None = None
    network: ResolvedNetwork | None = None
    patch: dict[str, Any] = _EMPTY


class ResolvedJobPod(ResolvedRolePod, frozen=True, kw_only=True):
    namespace: str | None = None
    ship_code: bool
    ssh_keys: str | None = None
    replace_when_silent: bool


class ResolvedLink(Resolved, frozen=True, kw_only=True):
    port: str
    role: str | None = None
    index: int = 0
    path: str
    app: Literal["jupyter", "flink"] | None = None

    def role_in(self, roles: Mapping[str, ResolvedRole]) -> str:
        return self.role or next(name for name, role in roles.items() if self.port in role.ports)


class ResolvedHealthCheck(Resolved, frozen=True, kw_only=True):
    path: str | None = None
    every: Seconds
    timeout: Seconds
    failures: int
    start: Seconds


class ResolvedService(Resolved, frozen=True, kw_only=True):
    port: str | None = None
    protocol: Literal["http", "tcp"]
    listen: int = 0
    host: str
    public: bool = False
    health: ResolvedHealthCheck
    min_available: int | None = None
    surge: int
    drain: Seconds

    def port_of(self, role: ResolvedRole) -> str | None:
        return self.port or next(iter(role.ports), None)

    def floor(self, replicas: int) -> int:
        if self.min_available is None:
            return max(replicas - 1, 1)
        return min(self.min_available, replicas)


class ResolvedSignal(Resolved, frozen=True):
    name: str
    before: Seconds


class ResolvedEarlyStopping(Resolved, frozen=True):
    by: str
    after: int | None = None


class ResolvedArray(Resolved, frozen=True):
    count: int | None = None
    grid: dict[str, tuple[str, ...]] | None = None
    list: tuple[dict[str, str], ...] | None = None
    random: None = None  # its draws are in `list`
    seed: int = 0
    stop_early: ResolvedEarlyStopping | None = None
    parallel: int | None = None
    only: str | None = None
    first_submitted_at: float | None = None  # if this reruns the rest of an array

    @property
    def size(self) -> int:
        """With the members that `only` leaves out."""
        if self.grid is not None:
            return math.prod(map(len, self.grid.values()))
        return self.count or len(self.list or ())

    def indices(self) -> Sequence[int]:
        """Of the members that are to run, in ascending order."""
        return range(self.size) if self.only is None else read_ranges(self.only, self.size)

    def values(self, index: int) -> dict[str, str]:
        if self.list is not None:
            return self.list[index]
        chosen = {}
        for name, options in reversed((self.grid or {}).items()):
            index, position = divmod(index, len(options))
            chosen[name] = options[position]
        return dict(reversed(chosen.items()))


class OutputSharing(Resolved, frozen=True):
    """Other members store outputs at the same locations as this one."""

    outputs: tuple[str, ...]
    folder: str  # for the files that must not lie beside theirs
    since: float  # an older file is none of theirs
    marks: tuple[str, ...] = ()  # in a sweep, only files named by one of these lie beside theirs


class ResolvedSchedule(Resolved, frozen=True):
    cron: str
    timezone: str
    overlap: str
    missed: str

    def times_after(self, moment: float) -> Iterator[float]:
        # In an hour that comes twice, the parser may offer a time from its first pass.
        return (at for at in self._times(moment, reverse=False) if at > moment)

    def times_before(self, moment: float) -> Iterator[float]:
        """Latest first."""
        return (at for at in self._times(moment, reverse=True) if at < moment)

    def spell(self, moment: float) -> str:
        return self._local(moment).isoformat(timespec="seconds")

    def in_words(self, moment: float) -> str:
        """For people, as in `2027-01-16 03:00 CET`."""
        local = self._local(moment)
        return local.strftime(f"%Y-%m-%d %H:%M{':%S' if local.second else ''} %Z")

    def _times(self, moment: float, *, reverse: bool) -> Iterator[float]:
        line = NICKNAMES.get(self.cron.lower(), self.cron)
        return (at.timestamp() for at in CronSim(line, self._local(moment), reverse))

    def _local(self, moment: float) -> datetime:
        return datetime.fromtimestamp(moment, ZoneInfo(self.timezone))


class ResolvedPlacement(Resolved, frozen=True, kw_only=True):
    """A job's fields hold for every role, and a role's add to them."""

    select: Labels = _EMPTY
    avoid: Labels = _EMPTY
    prefer: Labels = _EMPTY
    tolerate: tuple[str, ...] = ()
    arch: tuple[str, ...] = ()
    gpu_model: tuple[str, ...] = ()
    data: tuple[str, ...] = ()
    placement: str | None = None
    max_per: dict[str, int] = _EMPTY
    affinity: tuple[ResolvedAffinity, ...] = ()
    anti_affinity: tuple[ResolvedAntiAffinity, ...] = ()


class ResolvedRole(ResolvedPlacement, frozen=True, kw_only=True):
    command: str | tuple[str, ...] | None = None
    image: str | None = None
    replicas: ResolvedReplicas
    starts_after: dict[str, str] = _EMPTY
    resources: Resources = _NO_RESOURCES
    overhead: Resources = _NO_RESOURCES
    ports: dict[str, int] = _EMPTY
    env: dict[str, str] = _EMPTY
    pod: ResolvedRolePod | None = None
    on: tuple[ResolvedReaction, ...] = ()
    completion: ResolvedCompletion | None = None
    service: ResolvedService | None = None

    @property
    def runs_entrypoint(self) -> bool:
        return isinstance(self.command, tuple) and self.command[0] == ENTRYPOINT

    @property
    def request(self) -> Resources:
        """What each task is charged: `resources`, with 1 CPU if none is given, and `overhead`."""
        if CPU in self.resources and not self.overhead:
            return self.resources
        amounts = {CPU: MILLI} | dict(self.resources.items())
        for name, amount in self.overhead.items():
            amounts[name] = amounts.get(name, 0) + amount
        return Resources(amounts)


class ResolvedJob(ResolvedPlacement, frozen=True, kw_only=True):
    name: str
    queue: str | None = None
    priority: int = 0
    framework: str | None = None
    shuffle: str | None = None  # an address, once it is admitted
    dialect: str | None = None
    image: str | None = None
    image_unused: bool = False  # it was admitted to run as plain processes
    container: str | None = None
    live_code: bool = False
    pod: ResolvedJobPod | None = None
    env: dict[str, str] = _EMPTY
    hidden_env: tuple[str, ...] = ()
    secrets: dict[str, str] = _EMPTY
    pip: tuple[str, ...] = ()
    inputs: dict[str, str] = _EMPTY
    outputs: dict[str, str] = _EMPTY
    output_sharing: OutputSharing | None = None
    checkpoints: Seconds | None = None
    checkpoint_store: str | None = None
    checkpoints_of: dict[str, str] = _EMPTY
    links: dict[str, ResolvedLink] = _EMPTY
    idle: Seconds | None = None
    known_as: str | None = None
    within: str | None = None
    prefer_within: tuple[str, ...] = ()
    together: tuple[str, ...] = ()
    max_wait: Seconds | None = None
    best_effort: bool = False
    preemptible: bool
    grace: Seconds
    timeout: Seconds | None = None
    signal: ResolvedSignal | None = None
    continuations: int = 0
    trackers: tuple[str, ...] = ()  # see `frameworks.long_runs`
    deadline: Seconds | None = None
    retries: int = 0
    backoff: Seconds | None = None
    exit_codes: ResolvedExitCodes
    on: tuple[ResolvedReaction, ...] = ()
    completion: ResolvedCompletion | None = None
    more_memory: ResolvedMoreMemory | None = None
    watchdog: ResolvedWatchdog | None = None
    alerts: str | None = None
    after: tuple[str, ...] = ()
    after_end: tuple[str, ...] = ()
    after_failure: tuple[str, ...] = ()
    array: ResolvedArray | None = None
    schedule: ResolvedSchedule | None = None
    jobs: tuple[ResolvedJob, ...] = ()
    roles: dict[str, ResolvedRole] = _EMPTY

    @property
    def kind(self) -> Kind:
        """A schedule may run an array, and either may run a workflow."""
        if self.schedule or self.array:
            return Kind.SCHEDULE if self.schedule else Kind.ARRAY
        return Kind.WORKFLOW if self.jobs else Kind.JOB

    @property
    def parts(self) -> tuple[ResolvedJob, ...]:
        """The jobs that have roles: a workflow's, or else this one."""
        return self.jobs or (self,)

    @property
    def affinity_name(self) -> str:
        return self.known_as or self.name

    @property
    def is_service(self) -> bool:
        for role in self.roles.values():
            return role.service is not None  # all are, or none is
        return False

    @property
    def min_tasks(self) -> int:
        return sum(role.replicas.min for role in self.roles.values())

    @property
    def required_tasks(self) -> int:
        return sum(role.replicas.required for role in self.roles.values())

    @property
    def max_tasks(self) -> int:
        return sum(role.replicas.max for role in self.roles.values())

    @property
    def resumes(self) -> bool:
        """Whether it says that a later run goes on from an earlier one's work."""
        return bool(self.checkpoints or self.checkpoint_store or self.continuations)

    @property
    def stages_data(self) -> bool:
        return bool(self.inputs or self.outputs or self.checkpoint_store)

    @property
    def needs_provisions(self) -> bool:
        return bool(self.stages_data or self.pip or self.has_secrets or self.container)

    @property
    def wants_code_shipped(self) -> bool:
        return self.pod is None or self.pod.ship_code

    @property
    def has_secrets(self) -> bool:
        return bool(self.secrets or self.env_secrets)

    @property
    def env_secrets(self) -> dict[str, str]:
        """The credentials in `hidden_env`, which tasks get as they get `secrets`.

        That takes a shell to export them, and one value for all roles.
        """
        roles = self.roles.values()
        return {
            name: value
            for name in self.hidden_env
            if name.isidentifier()
            and is_credential(name, value := self.env.get(name, ""))
            and not any(role.runs_entrypoint or name in role.env for role in roles)
        }

    def locations(self) -> Iterator[tuple[FieldPath, str]]:
        """Each place that is read or written, with the field that names it."""
        yield from ((("inputs", name), url) for name, url in self.inputs.items())
        yield from ((("outputs", name), url) for name, url in self.outputs.items())
        if self.checkpoint_store:
            yield ("checkpoint_store",), self.checkpoint_store

    def dependencies(self) -> Iterator[tuple[FieldPath, Dependency, str]]:
        for kind in Dependency if self.after or self.after_end or self.after_failure else ():
            for position, name in enumerate(getattr(self, kind)):
                yield (kind.value, position), kind, name

    def with_role(self, name: str, **changes: Any) -> ResolvedJob:
        return self.replace(roles=self.roles | {name: self.roles[name].replace(**changes)})
