"""The one thread that changes state.

It sleeps until a message arrives or a timer is due. All that has arrived by then shares one
transaction, so commits get cheaper per job as load grows. If a turn fails, whether for a full disk
or a bug, nothing of it has been acted on: the loop drops its memory and resumes from the store,
exactly as a new server would.
"""

from __future__ import annotations

import logging
import threading
import time
from collections.abc import Callable, Collection, Iterable, Sequence
from concurrent.futures import Future
from typing import Any, TypeVar

from muster.backends.router import BackendRouter
from muster.control import dispatch
from muster.control.admission import external, service_update
from muster.control.admission.submit import Submission, Submissions, Submitted
from muster.control.clusters.changes import ClusterChanges
from muster.control.clusters.selection import WeightedRoundRobin
from muster.control.gc_tuning import collect_seldom, rebuilding
from muster.control.inbox import Inbox, Message, Phase
from muster.control.iteration import Iteration
from muster.control.proxy.publisher import RoutePublisher
from muster.control.workers.workers import BackgroundWorkers
from muster.engine import Engine, Snapshot
from muster.home import Home
from muster.model.errors import Busy, MusterError
from muster.model.ha import NO_FENCE, Fence
from muster.model.job.spec import JobSpec
from muster.model.proxy_routes import ProxyStatus
from muster.model.queue.spec import QueueConfig
from muster.model.reports import BackendEvent, NodesChanged
from muster.model.server_settings import Settings
from muster.model.state.external import ExternalPodsChanged
from muster.model.state.job import Outcome, Submitter
from muster.monitoring import metrics
from muster.monitoring.jobs import JobMeter
from muster.store import Store

_RETRY_AFTER = 1.0
_MAX_SLEEP = 30.0  # with a timer set: a suspended laptop's sleeps do not count its time away

T = TypeVar("T")
_Result = tuple[Future[Any], object]
logger = logging.getLogger(__name__)


class ControlLoop:
    """Methods may be called from any thread. A future resolves once its effect is committed."""

    def __init__(
        self,
        store: Store,
        backend: BackendRouter,
        router: RoutePublisher,
        home: Home,
        settings: Settings,
        on_commit: Callable[[Collection[str]], None],
        fence: Fence = NO_FENCE,
    ) -> None:
        self.router = router
        self.turns = 0  # how many have been taken: while it stays the same, so does all else
        self._store = store
        self._backend = backend
        self._fence = fence
        self._stopped = False
        self._on_commit = on_commit  # takes the ids of the jobs that changed
        self._workers = BackgroundWorkers(store, backend, home, settings, self._suspect, self.ask)
        self.census, self.log_archiver = self._workers.census, self._workers.log_archiver
        self.usage_aggregator = self._workers.usage_aggregator
        self._meter = JobMeter()
        self._engine = Engine(time.time())
        self._inbox = Inbox()
        self._thread = threading.Thread(target=self._run, name="control", daemon=True)
        self._retry_at: float | None = time.time()  # set while the engine has to catch up
        self._last_problem = ""
        self._round_robin = WeightedRoundRobin()

    def start(self) -> None:
        """Return once the store shows what tasks did while no server ran, if it can be written."""
        self._backend.open(self._hear)
        self.router.open(self._see)
        self._attempt([])
        self._thread.start()
        self._workers.start()

    def stop(self) -> None:
        """Tasks run on."""
        self._workers.stop()
        self._inbox.close()
        self._thread.join()
        self._stopped = True
        self._turn_away()
        self.router.close()
        self._backend.close()

    def submit(self, submission: Submission) -> Future[Submitted]:
        key = (
            (submission.submitter.user, submission.idempotency.key)
            if submission.idempotency
            else None
        )
        return self._send(
            Phase.ADMISSION, lambda turn: turn.admission.submit(submission, turn.now), key
        )

    def submit_many(self, submissions: Submissions) -> Future[Sequence[str]]:
        return self._send(
            Phase.ADMISSION, lambda turn: turn.admission.submit_many(submissions, turn.now)
        )

    def admit(self, spec: JobSpec, submitter: Submitter) -> Future[JobSpec]:
        """Check a job as `submit` would, and store nothing."""
        return self._send(Phase.ADMISSION, lambda t: t.admission.admit(spec, submitter, t.now).spec)

    def cancel(self, job_id: str, reason: str) -> Future[None]:
        return self._send(Phase.CHANGE, lambda turn: turn.engine.cancel(job_id, reason, turn.now))

    def change(self, change: Callable[[Engine, float], T]) -> Future[T]:
        """`change` gets the engine and the time. It may raise only before it changes anything."""
        return self._send(Phase.CHANGE, lambda turn: change(turn.engine, turn.now))

    def update_service(self, update: service_update.Update) -> Future[None]:
        return self._send(
            Phase.ADMISSION, lambda turn: service_update.update(turn, self._backend, update)
        )

    def set_queues(self, config: QueueConfig) -> Future[list[str]]:
        return self._send(Phase.CHANGE, lambda turn: turn.set_queues(config))

    def change_clusters(self, change: Callable[[ClusterChanges, float], None]) -> Future[None]:
        return self._send(Phase.CHANGE, lambda turn: change(turn.clusters, turn.now))

    def ask(self, question: Callable[[Engine, float], T]) -> Future[T]:
        """`question` gets the engine and the time. It must change nothing and keep nothing."""
        return self._send(Phase.QUESTION, lambda turn: question(turn.engine, turn.now))

    def _hear(self, report: BackendEvent) -> None:
        def take(turn: Iteration) -> None:
            if isinstance(report, ExternalPodsChanged):
                external.take(turn.engine, turn.admission, report, turn.now)
            else:
                dispatch.take_report(turn.engine, self._backend, report, turn.now)

        if isinstance(report, NodesChanged):  # or jobs that fit these nodes might be refused
            self._inbox.request(Phase.CHANGE, take)
        else:
            self._inbox.report(take)
        self._workers.heard(report)

    def _see(self, seen: ProxyStatus) -> None:
        def take(turn: Iteration) -> None:
            dispatch.take_sightings(turn.engine, seen, turn.now)

        self._inbox.report(take)
        self._on_commit(list(seen.jobs))  # for those who wait for a link or an address

    def _suspect(self, job: str, run: int, finding: Outcome, reason: str) -> None:
        self.change(lambda engine, now: engine.suspect(job, run, finding, reason, now))

    def _send(
        self, phase: Phase, handle: Callable[[Iteration], T], key: tuple[str, str] | None = None
    ) -> Future[T]:
        reply: Future[T] = Future()
        reply.set_running_or_notify_cancel()  # a caller who leaves cannot take it back
        self._inbox.request(phase, handle, reply, key)
        if self._stopped:
            self._turn_away()
        return reply

    def _turn_away(self) -> None:
        _fail(self._inbox.drain(), Busy("this server has stopped leading; try again"))

    def _run(self) -> None:
        while (messages := self._inbox.take(self._sleep())) is not None:
            changes = [message for message in messages if message.phase < Phase.QUESTION]
            due = self._retry_at is None or time.time() >= self._retry_at
            if due or any(message.reply for message in changes):
                self._attempt(changes)
            for question in messages[len(changes) :]:
                self._answer(question)

    def _sleep(self) -> float | None:
        wakeup = self._retry_at or self._engine.next_wakeup()
        return None if wakeup is None else min(max(wakeup - time.time(), 0), _MAX_SLEEP)

    def _attempt(self, messages: list[Message]) -> None:
        try:
            if self._retry_at is not None:
                self._fence.settle()
                with rebuilding():
                    self._resume()
            with metrics.TURNS.time():
                self._take_turn(messages)
        except Exception as error:
            metrics.FAILED_TURNS.inc()
            if str(error) != self._last_problem:
                self._last_problem = str(error)
                expected = isinstance(error, MusterError)
                logger.error("will resume from the store: %s", error, exc_info=not expected)
            self._retry_at = time.time() + _RETRY_AFTER
            _fail(messages, error)
        else:
            self._retry_at, self._last_problem = None, ""

    def _resume(self) -> None:
        """Catch up in a turn of its own, so that new jobs find the engine and the store agreed."""
        saved = self._store.load()
        self._backend.restore(saved.installation, saved.queues, saved.clusters)
        snapshot = Snapshot(
            saved.queues, self._backend.nodes(), saved.jobs, saved.learned, saved.node_orders
        )
        self._engine = Engine.restore(snapshot, time.time())
        self._fence.check()  # backends remove what no job needs, and this list may be stale
        unsent = dispatch.adopt(self._engine, self._backend, time.time())
        self._meter.start_over(self._engine.jobs.values(), time.time())
        self.router.start_over(self._engine.jobs)
        dispatch.take_sightings(self._engine, self.router.sightings, time.time())
        self._take_turn([])
        dispatch.act(self._backend, unsent, self.router.add_proxy_env)
        self._workers.resumed(self._engine.jobs.values())

    def _take_turn(self, messages: list[Message]) -> None:
        accepted: list[_Result] = []
        others: list[_Result] = []
        turn = self._new_turn()
        turn.admission.expect([message.key for message in messages if message.key])
        for phase, _, handle, reply, _ in messages:
            try:
                result = handle(turn)
            except MusterError as refusal:  # raised before anything has changed
                if reply:
                    reply.set_exception(refusal)
            else:
                if reply:
                    (accepted if phase is Phase.ADMISSION else others).append((reply, result))
        changes = turn.commit(self._workers.alerts)
        self._workers.committed(changes)
        self._meter.count(changes, self._engine.queues, turn.now)
        changed = {job.id for job in changes.jobs} | {a.job for a in changes.attempts}
        self.turns += 1
        collect_seldom(len(self._engine.jobs))
        try:
            self.router.follow(self._engine.jobs, changed)
            _succeed(accepted)  # a submitter need not wait for the tasks to be started
            dispatch.act(self._backend, changes, self.router.add_proxy_env)
        finally:
            _succeed([*accepted, *others])
            self._on_commit(changed)

    def _answer(self, message: Message) -> None:
        assert message.reply is not None
        try:
            message.reply.set_result(message.handle(self._new_turn()))
        except Exception as error:
            message.reply.set_exception(error)

    def _new_turn(self) -> Iteration:
        return Iteration(self._engine, self._store, self._backend, self._round_robin, time.time())


def _succeed(results: Iterable[_Result]) -> None:
    for reply, result in results:
        if not reply.done():
            reply.set_result(result)


def _fail(messages: Iterable[Message], error: Exception) -> None:
    for message in messages:
        if message.reply and not message.reply.done():
            message.reply.set_exception(error)
