"""Runs one attempt: keeps its output, enforces its limits, and records how it ended."""

from __future__ import annotations

import json
import math
import os
import resource
import select
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import psutil

from muster.backends.local import accounts, container, exit_reasons, inheritance, processes
from muster.backends.local.exit_reasons import End, Verdict
from muster.backends.local.guests import Guests
from muster.backends.local.messages import STOP_SIGNAL, TaskConfig, wake_server
from muster.backends.local.observer import Observer
from muster.backends.local.record import Record, Slot
from muster.backends.local.script_file import with_script_file
from muster.backends.local.submitted_code import SubmittedCode
from muster.home import boot_id
from muster.log_files import LogWriter
from muster.model.secrets import Mask
from muster.model.state import leftovers
from muster.model.units import round_bytes, round_duration
from muster.staging.protocol import Reply, Request

_SAMPLE_EVERY = 1.0
_SAMPLE_EVERY_WITH_LIMIT = 0.2
_REPEAT_KILL_EVERY = 0.1  # a process can be born between the search and the signal
_LEFTOVERS_WAIT = 0.3  # for the likes of `tee`, which end by themselves just after the command
_MAX_WAIT = 3600.0
_READ_SIZE = 1 << 16
_OWN_SECRETS = {"MUSTER_PEER_KEY", "MUSTER_LINK_SECRET"}
_SURVIVED_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGQUIT)
# The shell exits at once. That leaves the stager outside the task's tree of processes, so it is
# not charged to the task's memory, and lives on to save checkpoints when the task is stopped.
_DETACH = 'exec 3<&0; "$@" <&3 3<&- &'


def supervise(config: TaskConfig) -> None:
    """Do nothing if the attempt was ever claimed or ended."""
    with Record(Path(config.folder)) as record, _caught_signals() as signals:
        record.lock(wait=True)
        if record.read(Slot.CLAIM) or record.read(Slot.END):
            return
        supervisor = _Supervisor(config, record, signals)
        user = config.account and config.account.name
        boot = boot_id()
        record.write(Slot.CLAIM, supervisor=os.getpid(), boot=boot, user=user, slots=len(Slot))
        supervisor.run()
        wake_server(config.doorbell, config.attempt)
        record.sync()


class _Supervisor:
    def __init__(self, config: TaskConfig, record: Record, signals: int) -> None:
        self._config = config
        self._record = record
        self._log = LogWriter(Path(config.folder), config.log_limit)
        self._mask = Mask(config.secrets.values())
        self._signals = signals
        self._earlier_cpu_seconds = _reaped_cpu_seconds()  # of the attempts before this one
        self._stager: _Stager | None = None
        self._code = SubmittedCode(config, self._log_line)
        self._container: container.Container | None = None
        self._observer: Observer | None = None
        self._started_at = time.time()
        self._began, self._timeout = time.monotonic(), config.timeout
        self._main: int | None = None  # the process that we spawned, while it lives
        self._exit: tuple[float, int] | None = None  # the main process's time and status
        self._verdict: Verdict | None = None  # set if we end the task
        self._kill_at: float | None = None
        self._leftovers: list[str] = []
        self._stop_requested = False
        self._sigterm_at: float | None = None  # when something else sent us SIGTERM
        self._last_sample = (time.monotonic(), 0.0)
        self._usage: dict[str, float] = {"cpu": 0.0, "memory": 0, "peak_memory": 0}

    @property
    def _timeout_at(self) -> float:
        return self._began + (self._timeout or math.inf)

    def run(self) -> None:
        output, task_end = os.pipe()
        try:
            end = self._run(output, task_end)
        finally:
            os.close(output)
            if self._stager:
                self._stager.close()
            if self._container:
                container.remove(Path(self._config.folder))
        self._code.close()
        self._log.write(self._mask.flush())
        self._log.close()
        message = self._mask.hide(end.message.encode(errors="backslashreplace")).decode()
        if self._log.lost:
            message += f" (the disk was full: {round_bytes(self._log.lost)} of its output is lost)"
        self._record.end(end.at, end.outcome, end.exit_code, message)

    def _run(self, output: int, task_end: int) -> End:
        try:
            context = _read_context(self._config)
            if self._config.plan and (end := self._prepare(self._config.plan, context)):
                return end
            task = self._spawn(context, task_end)
        except (OSError, ValueError) as error:
            exit_code, problem = exit_reasons.explain_spawn_error(error, self._config)
            self._log_line(problem)
            return exit_reasons.of_spawn_error(time.time(), error, exit_code, problem)
        finally:
            os.close(task_end)
        os.set_blocking(output, False)
        self._main, created = task.pid, 0.0
        with suppress(psutil.Error):
            created = psutil.Process(task.pid).create_time()
        self._record_start(task.pid, created)

        self._watch(output)
        task.returncode = 0  # or `subprocess` would wait for its id again, with a later attempt
        self._record_usage(self._cpu_seconds(live=0))
        if self._observer:
            self._observer.finish()
            if self._container:
                self._observer.note(image=self._container.image())
        assert self._exit is not None
        (at, status), verdict = self._exit, self._verdict
        if verdict is None and status:
            verdict = exit_reasons.wrapper_failure(self._config, self._container)
        end = self._store_results(exit_reasons.of_exit(at, status, verdict, self._sigterm_at))
        cut_short = self._leftovers if end.outcome == "succeeded" else []
        return end._replace(message=leftovers.with_note(end.message, cut_short))

    def _prepare(self, plan: Mapping[str, Any], context: dict[str, Any]) -> End | None:
        """Fetch the task's data. It counts as started, since this can outlast a start timeout."""
        self._stager = _Stager(self._config, context, self._log_line)
        self._record_start(0, 0.0)
        failure = self._stage(self._stager, Request.PREPARE, grace=0)
        if not (plan["outputs"] or plan["checkpoints"]):
            self._stager.close()
            self._stager = None
        return failure

    def _store_results(self, end: End) -> End:
        """Store what the command left. It has succeeded only once that is done."""
        if self._stager is None:
            return end
        stop, grace = self._record.read(Slot.STOP) or {}, self._config.grace
        if end.outcome == "succeeded" or stop.get("wraps_up"):
            failure = self._stage(self._stager, Request.FINISH, grace)
            return failure or end._replace(at=time.time())
        killed = end.exit_code == 128 + signal.SIGKILL
        self._stage(self._stager, Request.ABANDON if killed else Request.LEAVE, grace)
        return end._replace(at=time.time())

    def _stage(self, stager: _Stager, request: Request, grace: float) -> End | None:
        """Wait for an answer, but for only `grace` seconds once the task is to stop."""
        stager.request(request)
        give_up_at = math.inf
        while stager.pending:
            now = time.monotonic()
            stop = self._record.read(Slot.STOP) or {}
            unhurried = request is Request.FINISH and stop.get("wraps_up")
            if verdict := None if unhurried else self._reason_to_stop(now):
                give_up_at = min(give_up_at, now + grace)
                if now >= give_up_at:
                    self._log_line("the task has to stop, so the copying of its data is cut short")
                    return End(time.time(), verdict[0], None, verdict[1])
            until = math.inf if unhurried else give_up_at if verdict else self._timeout_at
            wait = min(until - now, _MAX_WAIT)
            ready = select.select([self._signals, stager.fileno()], [], [], wait)[0]
            if self._signals in ready:
                self._read_signals()
            if stager.fileno() in ready:
                stager.listen()
        return stager.problem and exit_reasons.of_staging(time.time(), *stager.problem)

    def _spawn(self, context: dict[str, Any], output: int) -> subprocess.Popen[bytes]:
        config, directory, umask = self._code.apply(context), context["directory"], context["umask"]
        if "MUSTER_FOLDER" in config.env:  # its script may keep the time
            config = replace(
                config, env=config.env | {"MUSTER_STARTED_AT": f"{self._started_at:.0f}"}
            )
        argv, env = config.argv, context["env"] | {"PWD": directory}
        if config.script_words:
            config = replace(config, argv=(argv := with_script_file(config, env | config.env)))
        secrets = {name: config.env[name] for name in _OWN_SECRETS & config.env.keys()}
        secrets |= config.secrets
        with accounts.acting_as(config.account):
            os.chdir(directory)
        accounts.chown_fd(output, config.account)
        if config.container:
            self._container = container.Container(config, config.container)
            self._tree: processes.Descendants = self._container
            argv = self._container.command(env, directory, umask, secrets)
        else:
            reaps_orphans = processes.become_reaper()
            guests = Guests(Path(config.folder), (processes.MARKER, config.attempt))
            self._tree = processes.Descendants(
                config.attempt, reaps_orphans=reaps_orphans, guests=guests
            )
            env |= config.env
        if config.is_first:
            self._observer = Observer(config, directory, env)
        return subprocess.Popen(
            argv,
            env=env | secrets,
            umask=umask,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
            preexec_fn=inheritance.adjustment(context.get("process"), shared=bool(config.account)),
            **accounts.popen_options(config.account),
        )

    def _record_start(self, pid: int, created: float) -> None:
        self._record.write(Slot.START, pid=pid, created=created, at=self._started_at)
        wake_server(self._config.doorbell, self._config.attempt)

    def _watch(self, output: int) -> None:
        config, stager, started = self._config, self._stager, time.monotonic()
        interval = _SAMPLE_EVERY_WITH_LIMIT if config.memory_limit else _SAMPLE_EVERY
        sample_at = started + _SAMPLE_EVERY_WITH_LIMIT
        save_every = config.plan["save_every"] if config.plan else math.inf
        save_at = started + save_every
        watched, settled_at = [self._signals, output], math.inf
        while True:
            wake_at = min(sample_at, self._timeout_at if self._kill_at is None else self._kill_at)
            wake_at = min(wake_at, time.monotonic() + _REPEAT_KILL_EVERY) if self._exit else wake_at
            replies = [stager.fileno()] if stager and not stager.exited else []
            ready = select.select(watched + replies, [], [], max(wake_at - time.monotonic(), 0))[0]
            if output in ready and not self._copy(output):
                watched.remove(output)
            if self._signals in ready:
                self._read_signals()
            if stager and stager.fileno() in ready:
                stager.listen()
            has_children = self._reap()
            if self._exit and not self._tree.any_left(has_children=has_children):
                break

            now = time.monotonic()
            if self._exit:  # it left processes behind
                settled_at = min(settled_at, now + _LEFTOVERS_WAIT)
                if now >= settled_at and self._kill_at is None:
                    self._leftovers = [] if self._container else self._tree.leftovers()
                    self._terminate(None)
            elif verdict := self._reason_to_stop(now):
                self._terminate(verdict)
            elif stager and stager.exited and stager.problem:  # its work could not be kept
                self._terminate(("failed", f"failed: {stager.problem[1]}"))
            elif stager and not stager.pending and now >= save_at:
                stager.request(Request.SAVE)
                save_at = now + save_every
            if now >= sample_at:
                self._sample()
                if self._observer and self._kill_at is None:
                    self._observer.look(self._tree.measured)
                sample_at = time.monotonic() + interval
            if self._kill_at is not None and time.monotonic() >= self._kill_at:
                self._tree.kill(self._main)
                self._kill_at = time.monotonic() + _REPEAT_KILL_EVERY
        while self._copy(output):
            pass

    def _reason_to_stop(self, now: float) -> Verdict | None:
        if self._stop_requested:
            return "stopped", "was stopped"
        if changed := self._record.read(Slot.TIMEOUT):
            self._timeout = changed["seconds"]
        if now >= self._timeout_at:
            return "timed_out", f"reached its timeout of {round_duration(self._timeout or 0)}"
        return None

    def _copy(self, output: int) -> bool:
        try:
            data = os.read(output, _READ_SIZE)
        except BlockingIOError:
            return False
        self._log.write(self._mask.feed(data))
        return bool(data)

    def _log_line(self, text: str) -> None:
        self._log.write(self._mask.hide(f"muster: {text}\n".encode(errors="backslashreplace")))

    def _read_signals(self) -> None:
        received = os.read(self._signals, 4096)
        if STOP_SIGNAL in received:  # which may have been meant for the attempt before
            self._stop_requested |= self._record.read(Slot.STOP) is not None
        if signal.SIGTERM in received:
            self._sigterm_at = time.time()

    def _reap(self) -> bool:
        """Reap exited children, and return whether any is left."""
        while True:
            try:
                pid, status = os.waitpid(-1, os.WNOHANG)
            except ChildProcessError:
                return False
            if pid == 0:
                return True
            if pid == self._main:
                self._main = None
                self._exit = (time.time(), os.waitstatus_to_exitcode(status))

    def _terminate(self, verdict: Verdict | None) -> None:
        """Send SIGTERM only once, to spare any process that a handler starts to save its work."""
        if self._kill_at is None:
            self._verdict = verdict
            if self._config.stops_itself and self._main:
                os.kill(self._main, signal.SIGTERM)
            else:
                self._tree.terminate(self._main)
            self._kill_at = time.monotonic() + self._config.grace

    def _sample(self) -> None:
        now, (live_cpu, memory) = time.monotonic(), self._tree.measure()
        limit = self._config.memory_limit
        if limit and memory > limit and (memory := self._tree.own_memory()) > limit:
            if self._verdict is None and self._exit is None:
                used, stated = round_bytes(memory), round_bytes(limit)
                message = f"was killed: it used {used} of memory, over its stated {stated}"
                self._verdict = ("out_of_memory", message)
            self._kill_at = now
        then, cpu_then = self._last_sample
        cpu_seconds = self._cpu_seconds(live_cpu)
        self._last_sample = (now, cpu_seconds)
        self._usage = {
            "cpu": round((cpu_seconds - cpu_then) / (now - then), 3),
            "memory": memory,
            "peak_memory": max(memory, self._usage["peak_memory"]),
        }
        self._record_usage(cpu_seconds)

    def _cpu_seconds(self, live: float) -> float:
        reaped = _reaped_cpu_seconds() - self._earlier_cpu_seconds
        return max(live + reaped, self._last_sample[1])

    def _record_usage(self, cpu_seconds: float) -> None:
        with suppress(OSError):
            self._record.write(Slot.USAGE, cpu_seconds=round(cpu_seconds, 3), **self._usage)


class _Stager:
    """The pipes to a task's stager. Make it before the supervisor starts to adopt orphans."""

    def __init__(
        self, config: TaskConfig, context: dict[str, Any], log: Callable[[str], None]
    ) -> None:
        self.pending: Request | None = None  # until it has been answered
        self.problem: tuple[Reply, str] | None = None  # of the last answer
        self.exited = False
        self._log = log
        self._unread = b""
        self._shell = subprocess.Popen(
            ["/bin/sh", "-c", _DETACH, "sh", sys.executable, "-P", "-m", "muster.staging", "local"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            start_new_session=True,
            **accounts.helper_options(config.account),
        )
        self._shell.wait()
        env = context["env"] | config.env | config.secrets
        self._send(json.dumps({"work": config.plan, "env": env, "umask": context["umask"]}))

    def fileno(self) -> int:
        assert self._shell.stdout is not None
        return self._shell.stdout.fileno()

    def request(self, request: Request) -> None:
        if not self.exited:
            self.pending, self.problem = request, None
            self._send(request)

    def listen(self) -> None:
        """Call when there is something to read."""
        if not (data := os.read(self.fileno(), _READ_SIZE)):
            self.exited, self.pending = True, None
            self.problem = Reply.FAILED, "the process that moves its data died"
            return
        *lines, self._unread = (self._unread + data).split(b"\n")
        for line in lines:
            self._on_line(line.decode(errors="replace"))

    def close(self) -> None:
        if not self.exited:
            with suppress(OSError):
                os.killpg(self._shell.pid, signal.SIGKILL)
            self.exited = True

    def _on_line(self, line: str) -> None:
        word, _, rest = line.partition(" ")
        if word not in (Reply.DONE, Reply.FAILED, Reply.REFUSED):
            self._log(rest if word == Reply.SAY else line)  # or it is a library's warning
            return
        request, _, text = rest.partition(" ")
        if text:
            self._log(text)
        if request == self.pending:
            self.pending = None
            self.problem = None if word == Reply.DONE else (Reply(word), text)

    def _send(self, line: str) -> None:
        assert self._shell.stdin is not None
        with suppress(BrokenPipeError):  # `listen` will find that it has exited
            self._shell.stdin.write(f"{line}\n".encode())
            self._shell.stdin.flush()


@contextmanager
def _caught_signals() -> Iterator[int]:
    """Turn signals into bytes on a pipe. Unlike ignored ones, the task does not inherit them."""
    read_end, write_end = os.pipe()
    os.set_blocking(write_end, False)
    signal.set_wakeup_fd(write_end, warn_on_full_buffer=False)
    for number in (signal.SIGCHLD, STOP_SIGNAL, *_SURVIVED_SIGNALS):
        signal.signal(number, lambda *_: None)
    signal.pthread_sigmask(signal.SIG_SETMASK, [])
    try:
        yield read_end
    finally:
        signal.set_wakeup_fd(-1)
        os.close(read_end)
        os.close(write_end)


def _read_context(config: TaskConfig) -> dict[str, Any]:
    if config.refusal:
        raise ValueError(config.refusal)
    context: dict[str, Any] = json.loads(Path(config.shell_file).read_bytes())
    if config.account:  # the submitter may have been on another machine
        context["env"] |= config.account.variables
    return context


def _reaped_cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime
