"""The one thread that changes state.

It sleeps until a message arrives or a timer is due. All that has arrived by then shares one
transaction, so commits get cheaper per job as load grows. If an iteration fails, for a full disk
or a bug, nothing of it has been acted on: the loop drops its memory and resumes from the store,
exactly as a new server would. If one job or one request was the cause, it alone fails.
"""

from __future__ import annotations

import logging
import threading
import time
from collections.abc import Callable, Collection, Iterable, Sequence
from concurrent.futures import Future
from dataclasses import replace
from typing import Any, TypeVar

from muster.backends.router import BackendRouter
from muster.control import dispatch, faults
from muster.control.admission import external, service_update
from muster.control.admission.submit import Submission, Submissions, Submitted
from muster.control.clock_steps import ClockSteps
from muster.control.clusters.changes import ClusterChanges
from muster.control.clusters.selection import WeightedRoundRobin
from muster.control.faults import JobFaults
from muster.control.gc_tuning import collect_if_due, collect_seldom, rebuilding
from muster.control.inbox import Inbox, Key, Message, Phase
from muster.control.iteration import Iteration
from muster.control.proxy.publisher import RoutePublisher
from muster.control.workers.log_archiver import LogArchiver
from muster.control.workers.workers import BackgroundWorkers
from muster.engine import Engine, Snapshot
from muster.lifecycle import clock
from muster.model.errors import Busy, MusterError, Refused, Unavailable
from muster.model.job.resolved import ResolvedJob
from muster.model.proxy_routes import ProxyStatus
from muster.model.queue.spec import QueueConfig
from muster.model.reports import BackendEvent, ClusterEvent, NodesChanged
from muster.model.server_settings import Settings
from muster.model.state.external import ExternalPodsChanged
from muster.model.state.job import Job, Submitter
from muster.monitoring import metrics
from muster.monitoring.jobs import JobMeter
from muster.store import Commit, Store

_RETRY_AFTER = 1.0
_MAX_RECOVERY = 30.0  # of finding faulty jobs, before those who wait are told that it goes on
_MAX_SLEEP = 5.0  # with a timer set: a sleep knows nothing of a suspend, or of the clock being set

_STARTING: Exception = Busy("it is still starting; try again")

T = TypeVar("T")
_Result = tuple[Future[Any], object]
logger = logging.getLogger(__name__)


class _RequestFailed(Exception):
    """One request raised and has been told so, but it may have left the engine half changed."""


class ControlLoop:
    """Methods may be called from any thread. A future resolves once its effect is committed."""

    def __init__(
        self,
        store: Store,
        backends: BackendRouter,
        publisher: RoutePublisher,
        settings: Settings,
        on_commit: Callable[[Collection[str]], None],
        log_archiver: LogArchiver | None,
    ) -> None:
        self.publisher = publisher
        self.iterations = 0  # while this stays the same, so does all else
        self._store = store
        self._backends = backends
        self._fence = backends.services.fence
        self._stopped = False
        self._on_commit = on_commit  # takes the ids of the jobs that changed
        self._workers = BackgroundWorkers(
            store, backends, settings, self.change, self.ask, log_archiver
        )
        self.queue_stats, self.log_archiver = self._workers.queue_stats, log_archiver
        self.usage_aggregator = self._workers.usage_aggregator
        self._meter = JobMeter()
        self._engine = Engine(time.time())
        self._inbox = Inbox()
        self._thread = threading.Thread(target=self._run, name="control", daemon=True)
        self._retry_at: float | None = time.time()  # set while the engine has to catch up
        self._problem = _STARTING  # why it has not resumed
        self._has_clusters = False
        self._faults = JobFaults()
        self._unstored: dict[str, Future[Any]] = {}  # uncommitted new jobs, with their replies
        self._round_robin = WeightedRoundRobin()
        # Between two terms of a replica, the times that are stored are by another's clock.
        self._clock = ClockSteps(None if store.is_shared else backends.services.home.path / "clock")

    def start(self) -> None:
        """Return once the store shows what tasks did while no server ran, if it can be written."""
        self._backends.open(self._on_report)
        self.publisher.open(self._on_proxy_status)
        self._try_iteration([])
        self._thread.start()
        self._workers.start()

    def stop(self) -> None:
        """Tasks run on."""
        self._workers.stop()
        self._inbox.close()
        self._thread.join()
        self._stopped = True
        self._reject_pending()
        self.publisher.close()
        self._backends.close()

    @property
    def resumed(self) -> bool:
        """Whether the engine holds what the store has. Until it does, it answers no question."""
        return self._retry_at is None

    @property
    def backends(self) -> BackendRouter:
        """Raises until they include the stored clusters, or a job would be sent the wrong way."""
        if not self._has_clusters:
            raise self._not_resumed()
        return self._backends

    def ping(self) -> Future[None]:
        """Resolves if the loop is alive, whether or not it has resumed."""
        return self._send(Phase.PING, lambda _: None)

    def submit(self, submission: Submission) -> Future[Submitted]:
        idempotency = submission.idempotency
        key = (submission.submitter.user, idempotency.key) if idempotency else None
        return self._send(Phase.ADMISSION, lambda it: it.admission.submit(submission, it.now), key)

    def submit_many(self, submissions: Submissions) -> Future[Sequence[str]]:
        return self._send(Phase.ADMISSION, lambda it: it.admission.submit_many(submissions, it.now))

    def admit(self, spec: ResolvedJob, submitter: Submitter) -> Future[ResolvedJob]:
        """Check a job as `submit` would, and store nothing."""
        return self._send(Phase.ADMISSION, lambda i: i.admission.admit(spec, submitter, i.now).spec)

    def cancel(self, job_id: str, reason: str) -> Future[None]:
        return self.change(lambda engine, now: engine.cancel(job_id, reason, now))

    def change(self, change: Callable[[Engine, float], T]) -> Future[T]:
        """`change` gets the engine and the time. It may raise only before it changes anything."""
        return self._send(Phase.CHANGE, lambda it: change(it.engine, it.now))

    def update_service(self, update: service_update.Update) -> Future[None]:
        return self._send(Phase.ADMISSION, lambda it: service_update.update(it, update))

    def set_queues(self, config: QueueConfig, text: str | None = None) -> Future[list[str]]:
        return self._send(Phase.CHANGE, lambda it: it.set_queues(config, text))

    def change_clusters(self, change: Callable[[ClusterChanges, float], None]) -> Future[None]:
        return self._send(Phase.CHANGE, lambda it: change(it.clusters, it.now))

    def ask(self, question: Callable[[Engine, float], T]) -> Future[T]:
        """`question` gets the engine and the time. It must change nothing and keep nothing."""
        return self._send(Phase.QUESTION, lambda it: question(it.engine, it.now))

    def _on_report(self, report: BackendEvent) -> None:
        def apply(iteration: Iteration) -> None:
            if isinstance(report, ExternalPodsChanged):
                external.reconcile(iteration, report, self._faults.reasons.get(report.origin))
            elif isinstance(report, ClusterEvent):
                dispatch.apply_cluster_event(iteration.engine, report, iteration.now)
            else:
                dispatch.apply_report(iteration.engine, self._backends, report, iteration.now)

        if isinstance(report, NodesChanged):  # or jobs that fit these nodes might be refused
            self._inbox.request(Phase.CHANGE, apply)
        else:
            self._inbox.report(apply)
        self._workers.reported(report)

    def _on_proxy_status(self, seen: ProxyStatus) -> None:
        self._inbox.report(lambda it: dispatch.apply_proxy_status(it.engine, seen, it.now))
        self._on_commit(list(seen.jobs))  # for those who wait for a link or an address

    def _send(
        self, phase: Phase, handle: Callable[[Iteration], T], key: Key | None = None
    ) -> Future[T]:
        reply: Future[T] = Future()
        reply.set_running_or_notify_cancel()  # a caller who leaves cannot take it back
        self._inbox.request(phase, handle, reply, key)
        if self._stopped:
            self._reject_pending()
        return reply

    def _reject_pending(self) -> None:
        _fail(self._inbox.drain(), Busy("this server has stopped leading; try again"))

    def _run(self) -> None:
        while (messages := self._inbox.take(self._sleep())) is not None:
            changes = [message for message in messages if message.phase < Phase.QUESTION]
            if self._clock.pending:
                self._retry_at = time.time()
            due = self._retry_at is None or time.time() >= self._retry_at
            if due or any(message.reply for message in changes):
                self._try_iteration(changes)
            for question in messages[len(changes) :]:
                self._answer(question)
            collect_if_due(self._fence)

    def _sleep(self) -> float | None:
        wakeup = self._retry_at or self._engine.next_wakeup()
        return None if wakeup is None else min(max(wakeup - time.time(), 0), _MAX_SLEEP)

    def _try_iteration(self, messages: list[Message]) -> None:
        deadline = time.monotonic() + _MAX_RECOVERY
        while True:
            try:
                if self._retry_at is not None:
                    self._fence.settle()
                    with rebuilding(self._fence):
                        self._resume()
                    self._retry_at, self._problem = None, _STARTING
                    self._fence.note_resume(succeeded=True)
                with metrics.ITERATIONS.time():
                    self._iterate(messages)
                return
            except Exception as error:
                metrics.FAILED_ITERATIONS.inc()
                resuming, self._retry_at = self._retry_at is not None, time.time() + _RETRY_AFTER
                if not (isolated := self._isolate(error)):
                    self._faults.clear()  # failing them has not helped
                if not isolated or (resuming and time.monotonic() > deadline):
                    _fail(messages, self._not_resumed() if resuming else error)
                    if resuming:
                        self._fence.note_resume(succeeded=False)
                    return
                # Backends repeat their reports when they are adopted again.
                messages = [m for m in messages if m.reply and not m.reply.done()]

    def _isolate(self, error: Exception) -> bool:
        """Fail the request or the job that raised. False if the fault is the server's own."""
        if str(error) != str(self._problem):
            expected = isinstance(error, MusterError)
            logger.error("will resume from the store: %s", error, exc_info=not expected)
        self._problem = error
        if isinstance(error, _RequestFailed):
            return True
        if (job := faults.job_behind(error)) is None:
            return False
        if reply := self._unstored.get(job.partition("-")[0]):
            self._unstored = {}
            reply.set_exception(Refused.at((), faults.describe(error)))
            return True
        return self._faults.record(job, error)

    def _resume(self) -> None:
        """Catch up in a separate iteration, so that new jobs find engine and store in step."""
        self._unstored = {}
        saved = self._store.load()
        self._faults.mark(saved.jobs)
        if step := self._clock.pending:
            self._follow_clock(saved.jobs, step)
        self._backends.restore(saved.installation, saved.queues, saved.clusters)
        self._has_clusters = True
        snapshot = Snapshot(
            saved.queues, self._backends.nodes(), saved.jobs, saved.estimates, saved.drain_states
        )
        if egress := self._backends.services.egress:
            snapshot = replace(snapshot, operator=egress.operator)
        self._engine = Engine.restore(snapshot, time.time())
        self._fence.check()  # backends remove what no job needs, and this list may be stale
        unsent = dispatch.adopt(self._engine, self._backends, time.time())
        self._meter.start_over(self._engine.jobs.values(), time.time())
        self.publisher.reset(self._engine.jobs)
        dispatch.apply_proxy_status(self._engine, self.publisher.status, time.time())
        self._iterate([])
        dispatch.act(self._backends, unsent, self.publisher.add_proxy_env)
        self._workers.resumed(self._engine.jobs.values(), self._engine.parents.jobs.values())

    def _follow_clock(self, jobs: Sequence[Job], step: float) -> None:
        logger.warning("the clock was set by %+.0f s; timeouts keep their lengths", step)
        begun = [job for job in jobs if (job.run or job.progress) and not job.fault]
        for job in begun:
            clock.shift(job, step, time.time())
        attempts = [attempt for job in begun for attempt in job.attempts.values()]
        self._store.commit(Commit(jobs=begun, attempts=attempts))
        self._clock.take(step)

    def _iterate(self, messages: list[Message]) -> None:
        accepted: list[_Result] = []
        others: list[_Result] = []
        iteration = self._new_iteration()
        new_jobs = iteration.admission.accepted
        iteration.admission.expect([message.key for message in messages if message.key])
        for phase, _, handle, reply, _ in messages:
            before = len(new_jobs)
            try:
                result = handle(iteration)
            except MusterError as refusal:  # raised before anything has changed
                if reply:
                    reply.set_exception(refusal)
            except Exception as error:
                if not reply:
                    raise
                reply.set_exception(error)
                raise _RequestFailed(repr(error)) from error
            else:
                if reply:
                    (accepted if phase is Phase.ADMISSION else others).append((reply, result))
                    self._unstored.update((new.job.id, reply) for new in new_jobs[before:])
        changes = iteration.commit(self._workers.alerts)
        self._unstored = {}
        changed = {job.id for job in changes.jobs} | {a.job for a in changes.attempts}
        try:
            iteration.after_commit(changes)
            self._workers.committed(changes)
            self._meter.count(changes, self._engine.queues, iteration.now)
            self.iterations += 1
            collect_seldom(len(self._engine.jobs))
            self.publisher.follow(self._engine.jobs, changed)
            _succeed(accepted)  # a submitter need not wait for the tasks to be started
            dispatch.act(self._backends, changes, self.publisher.add_proxy_env)
        finally:
            _succeed([*accepted, *others])
            self._on_commit(changed)

    def _answer(self, message: Message) -> None:
        assert message.reply is not None
        try:
            if not self.resumed and message.phase is not Phase.PING:
                raise self._not_resumed()
            message.reply.set_result(message.handle(self._new_iteration()))
        except Exception as error:
            message.reply.set_exception(error)

    def _not_resumed(self) -> Unavailable:
        kind = Busy if isinstance(self._problem, Busy) else Unavailable
        return kind(f"this server has not resumed from its database: {self._problem}")

    def _new_iteration(self) -> Iteration:
        parts = self._engine, self._store, self._backends, self._round_robin
        return Iteration(*parts, self.publisher.status, time.time())


def _succeed(results: Iterable[_Result]) -> None:
    for reply, result in results:
        if not reply.done():
            reply.set_result(result)


def _fail(messages: Iterable[Message], error: Exception) -> None:
    for message in messages:
        if message.reply and not message.reply.done():
            message.reply.set_exception(error)
