"""Runs one attempt: keeps its output, enforces its limits, and records how it ended."""

from __future__ import annotations

import json
import math
import os
import resource
import select
import signal
import subprocess
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import psutil

from muster.backends.local import accounts, container, exit_reasons, processes
from muster.backends.local.exit_reasons import End, Verdict
from muster.backends.local.messages import STOP_SIGNAL, Order, ring
from muster.backends.local.record import Record, Slot
from muster.backends.local.stager import StagerHandle
from muster.log_files import LogWriter
from muster.model.secrets import Mask
from muster.model.units import round_bytes, round_duration
from muster.staging.protocol import Request

_SAMPLE_EVERY = 1.0
_SAMPLE_EVERY_WITH_LIMIT = 0.2
_REPEAT_KILL_EVERY = 0.1  # a process can be born between the search and the signal
_MAX_WAIT = 3600.0
_READ_SIZE = 1 << 16
_OWN_SECRETS = {"MUSTER_PEER_KEY", "MUSTER_LINK_SECRET"}
_SURVIVED_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGQUIT)


def supervise(order: Order) -> None:
    """Do nothing if the attempt was ever claimed or ended."""
    with Record(Path(order.folder)) as record, _caught_signals() as signals:
        record.lock(wait=True)
        if record.read(Slot.CLAIM) or record.read(Slot.END):
            return
        supervisor = _Supervisor(order, record, signals)
        user = order.account and order.account.name
        record.write(Slot.CLAIM, supervisor=os.getpid(), boot=processes.boot_id(), user=user)
        supervisor.run()
        ring(order.doorbell, order.attempt)
        record.sync()


class _Supervisor:
    def __init__(self, order: Order, record: Record, signals: int) -> None:
        self._order = order
        self._record = record
        self._log = LogWriter(Path(order.folder), order.log_limit)
        self._mask = Mask(order.secrets.values())
        self._signals = signals
        self._earlier_cpu_seconds = _reaped_cpu_seconds()  # of the attempts before this one
        self._stager: StagerHandle | None = None
        self._container = container.Container(order, order.container) if order.container else None
        self._started_at = time.time()
        self._timeout_at = time.monotonic() + (order.timeout or math.inf)
        self._main: int | None = None  # the process that we spawned, while it lives
        self._exit: tuple[float, int] | None = None  # the main process's time and status
        self._verdict: Verdict | None = None  # set if we end the task
        self._kill_at: float | None = None
        self._stop_wanted = False
        self._terminated_at: float | None = None  # when someone else sent us TERM
        self._last_sample = (time.monotonic(), 0.0)
        self._usage: dict[str, float] = {"cpu": 0.0, "memory": 0, "peak_memory": 0}

    def run(self) -> None:
        output, task_end = os.pipe()
        try:
            end = self._run(output, task_end)
        finally:
            os.close(output)
            if self._stager:
                self._stager.close()
            if self._container:
                container.remove(Path(self._order.folder))
        self._log.write(self._mask.flush())
        self._log.close()
        message = self._mask.hide(end.message.encode(errors="backslashreplace")).decode()
        if self._log.lost:
            message += f" (the disk was full: {round_bytes(self._log.lost)} of its output is lost)"
        self._record.end(end.at, end.outcome, end.exit_code, message)

    def _run(self, output: int, task_end: int) -> End:
        try:
            shell = _read_shell(self._order)
            if self._order.plan and (end := self._prepare(self._order.plan, shell)):
                return end
            task = self._spawn(shell, task_end)
        except (OSError, ValueError) as error:
            exit_code, problem = exit_reasons.explain_spawn_error(error, self._order)
            self._say(problem)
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
        self._record_usage(self._cpu_seconds(of_the_living=0))
        return self._conclude(self._end_of_command())

    def _prepare(self, plan: Mapping[str, Any], shell: Mapping[str, Any]) -> End | None:
        """Fetch the task's data. It runs from now on, since that can outlast a start timeout."""
        env = shell["env"] | self._order.env | self._order.secrets
        self._stager = StagerHandle(plan, env, shell["umask"], self._say, self._order.account)
        self._record_start(0, 0.0)
        failure = self._stage(self._stager, Request.PREPARE, patience=0)
        if not (plan["outputs"] or plan["checkpoints"]):
            self._stager.close()
            self._stager = None
        return failure

    def _conclude(self, end: End) -> End:
        """Store what the command left. It has succeeded only once that is done."""
        if self._stager is None or end.exit_code == 128 + signal.SIGKILL:
            return end  # one that was killed may have left half a checkpoint
        if end.outcome == "succeeded":
            failure = self._stage(self._stager, Request.FINISH, self._order.grace)
            return failure or end._replace(at=time.time())
        self._stage(self._stager, Request.LEAVE, self._order.grace)
        return end._replace(at=time.time())

    def _stage(self, stager: StagerHandle, request: Request, patience: float) -> End | None:
        """Wait for an answer, but for only `patience` seconds once the task is to stop."""
        stager.ask(request)
        give_up_at = math.inf
        while stager.asked:
            now = time.monotonic()
            if verdict := self._reason_to_stop(now):
                give_up_at = min(give_up_at, now + patience)
                if now >= give_up_at:
                    self._say("the task has to stop, so the copying of its data is cut short")
                    return End(time.time(), verdict[0], None, verdict[1])
            wait = min((give_up_at if verdict else self._timeout_at) - now, _MAX_WAIT)
            ready = select.select([self._signals, stager.fileno()], [], [], wait)[0]
            if self._signals in ready:
                self._take_signals()
            if stager.fileno() in ready:
                stager.listen()
        return stager.problem and exit_reasons.of_staging(time.time(), *stager.problem)

    def _spawn(self, shell: Mapping[str, Any], output: int) -> subprocess.Popen[bytes]:
        order, directory, umask = self._order, shell["directory"], shell["umask"]
        argv, env = order.argv, shell["env"] | {"PWD": directory}
        secrets = {name: order.env[name] for name in _OWN_SECRETS & order.env.keys()}
        secrets |= order.secrets
        with accounts.acting_as(order.account):
            os.chdir(directory)
        accounts.hand_over(output, order.account)
        if self._container:
            self._tree: processes.Descendants = self._container
            argv = self._container.command(env, directory, umask, secrets)
        else:
            reaps_orphans = processes.become_reaper()
            self._tree = processes.Descendants(order.attempt, reaps_orphans=reaps_orphans)
            env |= order.env
        return subprocess.Popen(
            argv,
            env=env | secrets,
            umask=umask,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
            **accounts.switching_to(order.account),
        )

    def _record_start(self, pid: int, created: float) -> None:
        self._record.write(Slot.START, pid=pid, created=created, at=self._started_at)
        ring(self._order.doorbell, self._order.attempt)

    def _watch(self, output: int) -> None:
        order, stager, started = self._order, self._stager, time.monotonic()
        interval = _SAMPLE_EVERY_WITH_LIMIT if order.memory_limit else _SAMPLE_EVERY
        sample_at = started + _SAMPLE_EVERY_WITH_LIMIT
        save_every = order.plan["save_every"] if order.plan else math.inf
        save_at = started + save_every
        watched = [self._signals, output]
        while True:
            wake_at = min(sample_at, self._timeout_at if self._kill_at is None else self._kill_at)
            talking = [stager.fileno()] if stager and not stager.gone else []
            ready = select.select(watched + talking, [], [], max(wake_at - time.monotonic(), 0))[0]
            if output in ready and not self._copy(output):
                watched.remove(output)
            if self._signals in ready:
                self._take_signals()
            if stager and stager.fileno() in ready:
                stager.listen()
            has_children = self._reap()
            if self._exit and not self._tree.any_left(has_children=has_children):
                break

            now = time.monotonic()
            if self._exit:
                self._terminate(None)  # it left processes behind
            elif verdict := self._reason_to_stop(now):
                self._terminate(verdict)
            elif stager and stager.gone and stager.problem:  # its work could not be kept
                self._terminate(("failed", f"failed: {stager.problem[1]}"))
            elif stager and not stager.asked and now >= save_at:
                stager.ask(Request.SAVE)
                save_at = now + save_every
            if now >= sample_at:
                self._sample()
                sample_at = time.monotonic() + interval
            if self._kill_at is not None and time.monotonic() >= self._kill_at:
                self._tree.kill(self._main)
                self._kill_at = time.monotonic() + _REPEAT_KILL_EVERY
        while self._copy(output):
            pass

    def _reason_to_stop(self, now: float) -> Verdict | None:
        if self._stop_wanted:
            return "stopped", "was stopped"
        if now >= self._timeout_at:
            return "timed_out", f"reached its timeout of {round_duration(self._order.timeout or 0)}"
        return None

    def _copy(self, output: int) -> bool:
        try:
            data = os.read(output, _READ_SIZE)
        except BlockingIOError:
            return False
        self._log.write(self._mask.feed(data))
        return bool(data)

    def _say(self, text: str) -> None:
        self._log.write(self._mask.hide(f"muster: {text}\n".encode(errors="backslashreplace")))

    def _take_signals(self) -> None:
        received = os.read(self._signals, 4096)
        if STOP_SIGNAL in received:  # which may have been meant for the attempt before
            self._stop_wanted |= self._record.read(Slot.STOP) is not None
        if signal.SIGTERM in received:
            self._terminated_at = time.time()

    def _reap(self) -> bool:
        """Collect the dead, and say whether any child still lives."""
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
        """TERM goes out once, so that what a handler starts to save its work is left alone."""
        if self._kill_at is None:
            self._verdict = verdict
            self._tree.terminate(self._main)
            self._kill_at = time.monotonic() + self._order.grace

    def _sample(self) -> None:
        now, (living_cpu, memory) = time.monotonic(), self._tree.measure()
        limit = self._order.memory_limit
        if limit and memory > limit and (memory := self._tree.own_memory()) > limit:
            if self._verdict is None and self._exit is None:
                used, stated = round_bytes(memory), round_bytes(limit)
                message = f"was killed: it used {used} of memory, over its stated {stated}"
                self._verdict = ("out_of_memory", message)
            self._kill_at = now
        then, cpu_then = self._last_sample
        cpu_seconds = self._cpu_seconds(living_cpu)
        self._last_sample = (now, cpu_seconds)
        self._usage = {
            "cpu": round((cpu_seconds - cpu_then) / (now - then), 3),
            "memory": memory,
            "peak_memory": max(memory, self._usage["peak_memory"]),
        }
        self._record_usage(cpu_seconds)

    def _cpu_seconds(self, of_the_living: float) -> float:
        reaped = _reaped_cpu_seconds() - self._earlier_cpu_seconds
        return max(of_the_living + reaped, self._last_sample[1])

    def _record_usage(self, cpu_seconds: float) -> None:
        with suppress(OSError):
            self._record.write(Slot.USAGE, cpu_seconds=round(cpu_seconds, 3), **self._usage)

    def _end_of_command(self) -> End:
        assert self._exit is not None
        at, status = self._exit
        verdict = self._verdict
        if verdict is None and status:
            verdict = exit_reasons.blame_wrappers(self._order, self._container)
        return exit_reasons.of_exit(at, status, verdict, self._terminated_at)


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


def _read_shell(order: Order) -> dict[str, Any]:
    if order.refusal:
        raise ValueError(order.refusal)
    shell: dict[str, Any] = json.loads(Path(order.shell_file).read_bytes())
    if order.account:  # the submitter may have been on another machine
        shell["env"] |= order.account.variables
    return shell


def _reaped_cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime
