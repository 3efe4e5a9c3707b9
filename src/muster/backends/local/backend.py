"""The local backend, as the control loop sees it."""

from __future__ import annotations

import asyncio
import errno
import json
import logging
import math
import os
import shlex
import shutil
import sys
import threading
import time
from collections.abc import AsyncIterator, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path
from subprocess import DEVNULL, PIPE

from muster.backends import packing
from muster.backends.local import gpus, inheritance, pods, processes
from muster.backends.local.accounts import UnixAccount, UnixAccounts, helper_options, make_task_dir
from muster.backends.local.container import find_engine
from muster.backends.local.execute import execute
from muster.backends.local.host_resources import HostResources, Ports
from muster.backends.local.launcher import Launcher
from muster.backends.local.messages import CodeConfig, ContainerConfig, TaskConfig
from muster.backends.local.record import Record, Slot
from muster.backends.local.watch import Watch
from muster.backends.pip import with_packages
from muster.backends.protocol import Backend, BackendServices, Listener, StorageProbe
from muster.home import write_private
from muster.model.backend import LOCAL_BACKEND, Capabilities
from muster.model.errors import Conflict, NotFound, Problem, Refused, quoted
from muster.model.job.dialects import SCRIPT, expand
from muster.model.job.resolved import ResolvedJob
from muster.model.job.spec import is_set_by_muster
from muster.model.launch import THREAD_COUNTS, Launch, ProcessSettings, SubmitContext
from muster.model.node import Node
from muster.model.reports import AttemptReady, NodesChanged
from muster.model.resources import CPU, GPU, Resources
from muster.model.state.job import (
    Attempt,
    AttemptEnded,
    AttemptSampled,
    Job,
    Outcome,
    Report,
    Submitter,
)
from muster.model.units import MILLI
from muster.model.views.exec import Command, Write
from muster.staging.plan import Plan, is_url, plan_for
from muster.staging.protocol import Fault
from muster.wakeup_pipe import WakeupPipe

_MIN_DEFAULT_CPU = 10
_MAX_TASKS = 4096  # of one job: its peers' addresses must fit in one variable
_SWEEP_EVERY = 2.0  # only while tasks run: for samples, and for supervisors that were killed
_RESEND_AFTER = 10.0
_LOOPBACK_INTERFACE = "lo0" if sys.platform == "darwin" else "lo"

logger = logging.getLogger(__name__)


class LocalBackend(Backend):
    name, capabilities = LOCAL_BACKEND, Capabilities(shares_directory=True, can_exec=True)

    def __init__(
        self, services: BackendServices, host: HostResources, users: UnixAccounts | None = None
    ) -> None:
        self._accounts = users  # without them, every task runs under the server's own
        self._services = services
        self._home = home = services.home
        self._host = host
        self._health = gpus.Health(host.gpus)
        self._health.check()
        self._contexts = home.submit_contexts
        self._pipe_path = home.path / "doorbell"
        self._ports = Ports()
        self._watches: dict[str, Watch] = {}
        self._lock = threading.Lock()  # over the ports and the watches
        self._closing = False
        self._last_staged: tuple[SubmitContext | None, str] = None, ""

    def open(self, listener: Listener) -> None:
        self._listener = listener
        for path in (self._home.jobs, self._contexts):
            path.mkdir(mode=0o700, exist_ok=True)
        self._wakeup = WakeupPipe(self._pipe_path)
        self._launcher = Launcher(self._home.path / "supervisors.log")
        self._thread = threading.Thread(target=self._listen, name="local-backend", daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._closing = True
        self._wakeup.wake()
        self._thread.join()
        self._wakeup.close()
        self._launcher.close()

    def nodes(self) -> list[Node]:
        node = self._host.node
        offered = range(node.resources.get(GPU, 0) // MILLI)
        if not (broken := {at: why for at, why in self._health.broken.items() if at in offered}):
            return [node]
        labels = {**node.labels, "broken_gpus": "; ".join(broken.values())}
        lost = Resources({GPU: len(broken) * MILLI})
        return [replace(node, labels=labels, foreign=lost, broken_gpus=tuple(broken))]

    def adopt(self, jobs: Collection[str], attempts: Sequence[Attempt]) -> list[Report]:
        staged = [*self._contexts.iterdir()]
        self._services.fence.check()  # or some may be of a later leader's jobs
        for path in staged:
            if path.name not in jobs:
                self.unstage(path.name, may_rerun=(self._home.jobs / path.name).exists())
        with self._lock:
            self._watches.clear()
            self._ports = Ports()
            for attempt in attempts:
                self._ports.hold(attempt.name, attempt.ports.values())
            reports = [report for a in attempts for report in self._poll(self._watch(a))]
            self._archive_logs(self._watches.values())
        return reports

    def admit(self, spec: ResolvedJob, queue: str, candidates: Sequence[Backend]) -> ResolvedJob:
        """Tasks that state no `cpu` share what the others leave, if 1 each would not fit."""
        if spec.max_tasks > _MAX_TASKS:
            largest = max(spec.roles, key=lambda name: spec.roles[name].replicas.max)
            limit = f"a job on this machine may have at most {_MAX_TASKS:,} tasks"
            raise Refused.at(("roles", largest, "replicas"), f"{limit}, not {spec.max_tasks:,}")
        for name, role in spec.roles.items():
            if role.runs_entrypoint:
                why = "only a pod can run its image's entry point; add a cluster, or a `command`"
                raise Refused.at(("roles", name, "command"), why)
        spec = pods.admit(spec)
        unstated = {name: role for name, role in spec.roles.items() if CPU not in role.resources}
        tasks = sum(role.replicas.min for role in unstated.values())
        stated = sum(r.resources.get(CPU, 0) * r.replicas.min for r in spec.roles.values())
        left = self._host.node.resources[CPU] - stated
        if tasks == 0 or left >= tasks * MILLI:
            return spec
        share = max(left // tasks, _MIN_DEFAULT_CPU)
        for name, role in unstated.items():
            spec = spec.with_role(name, resources=Resources({CPU: share, **role.resources}))
        return spec

    def permit(self, spec: ResolvedJob, queue: str, submitter: Submitter) -> None:
        self._account_of(submitter.user)

    def preflight(
        self, spec: ResolvedJob, context: SubmitContext | None, waits: bool
    ) -> Iterator[Problem]:
        if self._accounts:  # the server would look with its own rights
            return
        if spec.container:
            try:
                find_engine(spec.container, self._inherited(context).get("PATH"))
            except ValueError as error:
                yield Problem(str(error), ("container",))
        if context is None or waits:
            return
        for position, line in enumerate(spec.pip):
            file = _included_file(line)
            if file and not os.access(Path(context.directory, file), os.R_OK):
                message = f"there is no file {quoted(file)} in {context.directory}"
                yield Problem(message, ("pip", position))

    def storage_probe(
        self, spec: ResolvedJob, context: SubmitContext | None, user: str, env: Mapping[str, str]
    ) -> StorageProbe:
        account = self._account_of(user)
        merged = {**self._inherited(context), **(account.variables if account else {}), **env}
        refuses = Fault.MISSING, Fault.DENIED, Fault.UNUSABLE
        return StorageProbe(tuple(merged.items()), refuses, process=helper_options(account))

    def stage(self, job: str, context: SubmitContext | None) -> None:
        (staged, before), self._last_staged = self._last_staged, (context, job)
        if context and (context is staged or context == staged):  # one file, and one sync
            with suppress(OSError):
                os.link(self._contexts / before, self._contexts / job)
                return
        if context is None:
            directory = str(self._empty_directory(job))
            context = SubmitContext(directory=directory, env=self._inherited(None))
        inherited = inheritance.without_identity(context.env).items()
        env = {name: value for name, value in inherited if not is_set_by_muster(name)}
        stored = {"directory": context.directory, "env": env, "umask": context.umask}
        stored["process"] = context.process and context.process.model_dump()
        write_private(self._contexts / job, json.dumps(stored).encode())

    def staged(self, job: str) -> SubmitContext | None:
        for path in (self._contexts / job, self._context_for_rerun(job)):
            with suppress(FileNotFoundError):
                stored = json.loads(path.read_bytes())
                process = stored.get("process") and ProcessSettings(**stored["process"])
                return SubmitContext.model_construct(**stored | {"process": process})
        return None

    def unstage(self, job: str, *, may_rerun: bool = False) -> None:
        if may_rerun and (self._contexts / job).exists():
            with suppress(OSError):
                self._context_for_rerun(job).parent.mkdir(exist_ok=True)
                (self._contexts / job).replace(self._context_for_rerun(job))
        (self._contexts / job).unlink(missing_ok=True)
        if (inputs := self._inputs(job)).exists():  # in the background: it may be millions of files
            threading.Thread(target=shutil.rmtree, args=(inputs, True)).start()

    def address(self, attempt: Attempt, ports: Mapping[str, int]) -> tuple[str, dict[str, int]]:
        with self._lock:
            return "127.0.0.1", self._ports.choose(attempt.name, ports)

    def start(self, launches: Sequence[Launch]) -> None:
        job, account, secrets, refusal = launches[0].job, None, {}, ""
        try:  # either may have gone while the job waited
            account = self._account_of(job.submitter.user)
            secrets = self._services.secrets.of_job(job)
        except (Refused, NotFound) as error:
            refusal = str(error)
        with self._lock:
            watches = [self._watch(launch.attempt) for launch in launches]
            self._archive_logs(watches)
            if fault := self._gpu_fault([launch.attempt for launch in launches]):
                for watch in watches:
                    self._forget(watch)
                    self._listener(watch.end(Outcome.LOST, f"did not start, since {fault}"))
                return
            try:
                for watch in watches:
                    self._prepare(watch)
                configs = [self._config(launch, account, secrets, refusal) for launch in launches]
            except OSError as error:
                self._abandon(watches, error)
                return
            for watch, config in zip(watches, configs, strict=True):
                watch.config, watch.sent_at = config, time.monotonic()
        self._send(configs)

    def stop(self, attempt: Attempt) -> None:
        with self._lock:
            # An attempt that is no longer watched has ended, and its report is on the way.
            if watch := self._watches.get(attempt.name):
                watch.stop_requested = True
                self._report(watch)

    def check_update(self, job: Job, updated: Job, live: Sequence[Attempt]) -> None:
        if (updated.spec.timeout or math.inf) <= (job.spec.timeout or math.inf):
            return
        for attempt in live:
            with suppress(OSError), Record(self._home.directory_of(attempt)) as record:
                if (claim := record.read(Slot.CLAIM)) and claim.get("slots", 0) <= Slot.TIMEOUT:
                    problem = f"{attempt.task} was started by a release that keeps a fixed timeout"
                    raise Conflict(f"{problem}; suspend the job, change its timeout, and resume it")

    def set_timeout(self, attempts: Sequence[Attempt], timeout: float | None) -> None:
        for attempt in attempts:
            # With no record it has ended, or has yet to be started with this timeout.
            with suppress(OSError), Record(self._home.directory_of(attempt)) as record:
                record.write(Slot.TIMEOUT, seconds=timeout)

    async def execute(self, attempt: Attempt, command: Command, write: Write) -> int:
        attempt_dir = self._home.directory_of(attempt)
        return await execute(attempt, attempt_dir, command, write, self._accounts)

    async def pack_checkpoints(self, job: Job) -> AsyncIterator[bytes]:
        argv = packing.tar_command(str(self._checkpoints(job.id)))
        options = helper_options(self._account_of(job.submitter.user))
        process = await asyncio.create_subprocess_exec(
            *argv, stdout=PIPE, stderr=DEVNULL, **options
        )
        async for piece in packing.output_of(process):
            yield piece

    def uid_of(self, user: str) -> int | None:
        with suppress(Refused):
            return account.uid if (account := self._account_of(user)) else None
        return None

    def _account_of(self, user: str) -> UnixAccount | None:
        return self._accounts.of(user) if self._accounts else None

    def _inherited(self, context: SubmitContext | None) -> Mapping[str, str]:
        if context:
            return context.env
        if self._accounts:
            return {"PATH": "/usr/local/bin:/usr/bin:/bin"}
        return {name: os.environ[name] for name in ("PATH", "HOME") if name in os.environ}

    def _archive_logs(self, watches: Iterable[Watch]) -> None:
        if archive := self._services.archive:
            for watch in watches:
                archive.watch(watch.attempt_dir)

    def _context_for_rerun(self, job: str) -> Path:
        return self._home.jobs / job / "shell"

    def _inputs(self, job: str) -> Path:
        return self._home.work_directory_of(job) / "inputs"

    def _checkpoints(self, job: str) -> Path:
        return self._home.work_directory_of(job) / "checkpoints"

    def _empty_directory(self, job: str) -> Path:
        """For a job that has no submit context."""
        return self._home.work_directory_of(job) / ("directory" if self._accounts else "")

    def _watch(self, attempt: Attempt) -> Watch:
        if not self._watches:
            self._wakeup.wake()  # ends the listener's idle sleep
        real = [self._host.gpus[i] for i in attempt.devices if i < len(self._host.gpus)]
        watch = Watch(attempt, self._home.directory_of(attempt), real)
        return self._watches.setdefault(attempt.name, watch)

    def _prepare(self, watch: Watch) -> None:
        if 0 in watch.attempt.ports.values():
            raise OSError(errno.EADDRINUSE, "no port is free on this machine")
        with Record(watch.attempt_dir, create=True) as record:
            record.reserve()

    def _abandon(self, watches: list[Watch], error: OSError) -> None:
        """If one task of a gang cannot start, none does."""
        where = f" in {self._home.path}" if error.errno != errno.EADDRINUSE else ""
        for watch in watches:
            self._forget(watch)
            message = f"could not start: {error.strerror}{where}"
            self._listener(watch.end(Outcome.CANNOT_START, message))

    def _config(
        self, launch: Launch, account: UnixAccount | None, secrets: dict[str, str], refusal: str
    ) -> TaskConfig:
        attempt, spec = launch.attempt, launch.job.spec
        if from_pod := pods.variables(launch):
            argv = tuple(expand(word.replace("$$", "$$$$"), from_pod) for word in launch.argv)
            launch = replace(launch, argv=argv, env={**launch.env, **from_pod})
        if wrapper := pods.wrapper(
            launch, ready_file=f"{self._work(attempt)}/ready" if spec.dialect else ""
        ):
            launch = replace(launch, argv=wrapper + launch.argv)
        command = spec.roles[attempt.role].command or ()
        threads = str(max(launch.resources[CPU] // MILLI, 1))
        defaults = dict.fromkeys(THREAD_COUNTS, threads) | {
            "PYTHONUNBUFFERED": "1",  # output goes to a pipe, where Python would hold it back
            "GLOO_SOCKET_IFNAME": _LOOPBACK_INTERFACE,
        }
        devices = [*map(self._host.device_id, launch.visible_devices or attempt.devices)]
        fixed = gpus.variables(devices, amd=self._host.has_amd_gpus) | {
            "MUSTER_CHECKPOINT_DIR": str(self._checkpoints(attempt.job)),
            processes.MARKER: attempt.name,
        }
        fixed |= {name: str(self._checkpoints(job)) for name, job in spec.checkpoints_of.items()}
        stated = spec.env.keys() | spec.roles[attempt.role].env.keys()
        own = [name for name in launch.env if name not in stated and not is_set_by_muster(name)]
        fixed |= {inheritance.OWN_VARIABLES: " ".join(own)} if own else {}
        config = TaskConfig(
            attempt=attempt.name,
            folder=str(self._home.directory_of(attempt)),
            doorbell=str(self._pipe_path),
            shell_file=str(self._contexts / launch.job.root),
            argv=list(launch.argv),
            env={**defaults, **launch.env, **fixed},
            memory_limit=pods.memory_limit(launch),
            timeout=launch.timeout,
            grace=launch.grace,
            log_limit=self._services.log_limit,
            secrets=secrets,
            account=account,
            code=self._code(launch),
            script_words=len(command) if command[:1] == (SCRIPT,) else 0,
            stops_itself=bool(wrapper),
            is_first=launch.job.is_first(attempt),
            is_later_member=spec.env.get("MUSTER_ARRAY_INDEX", "0") != "0",
        )
        if refusal:
            return replace(config, refusal=refusal)
        make_task_dir(self._checkpoints(attempt.job), account)
        if account or launch.job.member_of:  # a parent has no task that would make it
            make_task_dir(self._empty_directory(launch.job.root), account)
        needs_work = spec.needs_provisions or config.script_words or wrapper
        return self._provision(config, launch, devices) if needs_work else config

    def _work(self, attempt: Attempt) -> Path:
        name = self._home.directory_of(attempt).name
        return self._home.work_directory_of(attempt.job) / name / "work"

    def _code(self, launch: Launch) -> CodeConfig | None:
        job, attempt, store = launch.job, launch.attempt, self._services.code
        if job.spec.live_code:
            return None
        snapshot, taken = store.for_local_tasks(job)
        if not (snapshot or taken):
            return None
        command = job.spec.roles[attempt.role].command or ()
        return CodeConfig(
            snapshot=str(snapshot) if snapshot else None,
            taken=str(taken) if taken else None,
            overlay=str(self._home.work_directory_of(job.id) / f"code-{attempt.name}"),
            words=len(("sh", "-c", command) if isinstance(command, str) else command),
        )

    def _provision(self, config: TaskConfig, launch: Launch, devices: list[str]) -> TaskConfig:
        """Add the job's data, packages and container."""
        spec, attempt, account, plan = launch.job.spec, launch.attempt, config.account, Plan()
        config = replace(config, work=str(make_task_dir(self._work(attempt), account)))
        cache = self._home.work_root / "pip" / (str(account.uid) if account else "")
        if spec.pip:
            make_task_dir(cache, account)
        if spec.stages_data:
            directory = json.loads(Path(config.shell_file).read_bytes())["directory"]
            inputs = make_task_dir(self._inputs(attempt.job), account)
            kept = make_task_dir(self._home.work_directory_of(attempt.job) / "data", account)
            own = f"{kept}/{attempt.task}"
            plan = plan_for(launch, directory, str(inputs), own, str(kept), in_pod=False)
            config = replace(config, env=config.env | plan.variables, plan=asdict(plan))
        if spec.container and spec.image:
            writable = [config.work, *filter(None, [plan.kept])]
            writable += [] if plan.checkpoints else [config.env["MUSTER_CHECKPOINT_DIR"]]
            writable += [str(cache)] if spec.pip else []
            if "MUSTER_FOLDER" in config.env:
                writable.append("/tmp")  # where a framework's tasks meet
            readable = [copy.path for copy in plan.inputs]
            readable += [config.env[variable] for variable in spec.checkpoints_of]
            image = spec.roles[attempt.role].image or spec.image
            container = ContainerConfig(spec.container, image, writable, readable, devices)
            config = replace(config, container=container)
        return replace(config, argv=list(with_packages(launch, str(cache), config.cause)))

    def _send(self, configs: list[TaskConfig]) -> None:
        try:
            self._launcher.send(configs)
        except OSError as error:
            logger.warning("cannot start supervisors, and will try again: %s", error)

    def _listen(self) -> None:
        sweep_at, unread = 0.0, b""
        while not self._closing:
            with self._lock:
                wait = max(sweep_at - time.monotonic(), 0) if self._watches else None
            *names, unread = (unread + self._wakeup.wait(wait)).split(b"\n")
            for name in dict.fromkeys(names):
                self._check(name.decode(errors="replace"))
            if time.monotonic() >= sweep_at:
                self._sweep()
                sweep_at = time.monotonic() + _SWEEP_EVERY

    def _check(self, name: str) -> Watch | None:
        """Report what an attempt has done, and return its watch if it lives on."""
        with self._lock:
            if watch := self._watches.get(name):
                self._report(watch)
            return self._watches.get(name)

    def _sweep(self) -> None:
        unclaimed = []
        for watch in filter(None, map(self._check, list(self._watches))):
            if watch.usage:
                self._listener(AttemptSampled(*watch.attempt.identity, watch.usage))
            if not watch.ready_reported and os.path.lexists(self._work(watch.attempt) / "ready"):
                watch.ready_reported = True
                self._listener(AttemptReady(*watch.attempt.identity))
            if (config := watch.config) and time.monotonic() - watch.sent_at > _RESEND_AFTER:
                watch.sent_at = time.monotonic()
                unclaimed.append(config)
        if unclaimed:
            self._send(unclaimed)

    def _report(self, watch: Watch) -> None:
        for report in self._poll(watch):
            self._listener(report)

    def _poll(self, watch: Watch) -> list[Report]:
        try:
            reports = watch.poll()
        except OSError as error:
            logger.warning("cannot read the record of %s: %s", watch.attempt.name, error)
            return []
        if watch.ended:
            self._forget(watch)
            end = reports[-1]
            assert isinstance(end, AttemptEnded)
            if end.outcome is Outcome.FAILED and (why := self._gpu_fault([watch.attempt])):
                reports[-1] = replace(end, outcome=Outcome.LOST, message=f"was lost, since {why}")
        return reports

    def _gpu_fault(self, attempts: Sequence[Attempt]) -> str | None:
        """What is wrong with a device of these tasks. The scheduler learns of all that are."""
        used = [device for attempt in attempts for device in attempt.devices]
        if used and self._health.check():
            logger.warning("leaving GPUs unused: %s", "; ".join(self._health.broken.values()))
            self._listener(NodesChanged(tuple(self.nodes())))
        return next(filter(None, map(self._health.broken.get, used)), None)

    def _forget(self, watch: Watch) -> None:
        del self._watches[watch.attempt.name]
        self._ports.release(watch.attempt.name)


def _included_file(requirement: str) -> str | None:
    with suppress(ValueError):
        flag, file = shlex.split(requirement)
        return file if flag == "-r" and not is_url(file) else None
    return None
