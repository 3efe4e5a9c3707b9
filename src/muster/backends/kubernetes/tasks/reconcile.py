"""Reconciles one task: creates its pod, prepares it, and reports how it ended."""

from __future__ import annotations

import time
from collections.abc import Callable
from dataclasses import replace
from http import HTTPStatus
from pathlib import Path

from muster.backends import masking
from muster.backends.kubernetes.api.client import MERGE
from muster.backends.kubernetes.api.errors import ApiError, NotSent, ObjectNotFound
from muster.backends.kubernetes.api.objects import Pod, pod_path
from muster.backends.kubernetes.budgets import Budgets, guard_in
from muster.backends.kubernetes.logs.log_capture import Log, LogCapture
from muster.backends.kubernetes.nodes import convert
from muster.backends.kubernetes.pods import names, pod_status, timeouts
from muster.backends.kubernetes.pods.pod_status import StartProblem, Termination
from muster.backends.kubernetes.tasks import removal
from muster.backends.kubernetes.tasks.obstacles import Obstacles
from muster.backends.kubernetes.tasks.starter import Starter
from muster.backends.kubernetes.tasks.task import StartRequest, Task
from muster.backends.kubernetes.view import ClusterView
from muster.backends.protocol import Listener
from muster.model.job.pod_patch import readiness_probe
from muster.model.reports import AttemptDelayed, AttemptKept, AttemptReady, AttemptReclaimed
from muster.model.state.job import Attempt, AttemptStarted, Outcome
from muster.model.units import round_duration

_WATCH_LAG = 30.0  # after this long, a pod that was made and never seen is asked for
_ASK_BUDGET_EVERY = 5.0
_RETRY_DELIVERY_AFTER = 1.0
_UNSCHEDULABLE_FOR = 10.0  # then the job looks for another node
_USUAL_PEER_WAIT = 20.0
_NODE_IS_DOWN = "is on a node that is down"

Next = Termination | float | None  # the task's end, or in how many seconds to look again


class TaskReconciler:
    def __init__(
        self,
        view: ClusterView,
        starter: Starter,
        capture: LogCapture,
        obstacles: Obstacles,
        budgets: Budgets,
        emit: Listener,
        directory_of: Callable[[Attempt], Path],
    ) -> None:
        self._view = view
        self._starter = starter
        self._capture = capture
        self._obstacles = obstacles
        self._budgets = budgets
        self._emit = emit
        self._directory_of = directory_of

    async def reconcile(self, task: Task) -> Next:
        if not self._view.current:
            return self._while_unreachable(task)
        pod = task.pod
        if pod is None:
            return await self._without_pod(task)
        self._notice_start(task, pod)
        self._notice_ready(task, pod)
        gone = pod.key not in self._view.pods.objects
        if pod.finished or gone or (pod.deleting and not pod.spec.node_name):
            return await self._conclude(task, pod)
        self._notice_node(task)
        overdue = self._overdue(task, pod)
        if isinstance(overdue, Termination):
            return overdue
        if main_ended := len(pod.spec.containers) > 1 and pod.state_of(names.MAIN).terminated:
            task.verdict = task.verdict or pod_status.ending(pod, task.stop_at is not None)
        if main_ended or task.stop_at is not None or task.verdict or pod.deleting:
            step = await self._remove(task, pod)
        else:
            self._notice_reclaim(task)
            if task.attempt.stop_cause is None:  # an eviction may have been withdrawn
                task.first_stop_at = None
            if patch := timeouts.patch_for(pod, self._view.spec, task.timeout):
                await self._view.client.call("PATCH", pod.path, patch, content_type=MERGE)
            step = None if task.has_run else await self._prepare(task, pod)
        return min((wait for wait in (overdue, step) if wait is not None), default=None)

    def _while_unreachable(self, task: Task) -> Next:
        view = self._view
        if view.problem is None or view.lost_at is None:
            return None  # it is still connecting
        where = f"cluster {view.spec.name}, which is unreachable: {view.problem}"
        if not task.maybe_created:
            outcome = Outcome.LOST if task.stop_at is None else Outcome.STOPPED
            return Termination(outcome, f"was placed on {where}")
        if not task.has_run or task.stop_at is not None:
            self._delay(task, f"waits for {where}")
        if view.spec.loss_timeout is None or not _replaceable(task):
            return None
        left = view.lost_at + view.spec.loss_timeout - time.monotonic()
        return left if left > 0 else Termination(Outcome.LOST, f"was lost with {where}")

    async def _without_pod(self, task: Task) -> Next:
        request, stopping = task.request, task.stop_at is not None
        if not stopping and not task.has_run:
            if request is None:
                return None  # it is on its way
            if task.sent_at is None:
                return await self._create(task, request)
            if (left := task.sent_at + _WATCH_LAG - time.monotonic()) > 0:
                return left
        if request and task.maybe_created and await self._exists(request.namespace, task.name):
            return _WATCH_LAG
        if task.has_run:
            self._capture.mark_gap(self._directory_of(task.attempt), "its pod was deleted")
        if stopping:
            return Termination(Outcome.STOPPED)
        return Termination(Outcome.LOST, pod_status.DELETED)

    async def _exists(self, namespace: str, name: str) -> bool:
        try:
            await self._view.client.call("GET", pod_path(namespace, name))
        except ObjectNotFound:
            return False
        return True

    async def _create(self, task: Task, request: StartRequest) -> Next:
        known_absent = not task.maybe_created
        try:
            await self._starter.create_service(request)
            task.maybe_created = True
            await self._starter.create_pod(request, task.node)
        except ApiError as error:
            if not error.transient:
                return await self._refused(task, request, error)
            task.maybe_created &= not (known_absent and isinstance(error, NotSent))
            if error.code >= HTTPStatus.INTERNAL_SERVER_ERROR:
                self._delay(task, f"waits for the API server: {pod_status.brief(str(error))}")
            raise
        task.sent_at = time.monotonic()
        return _WATCH_LAG

    async def _refused(self, task: Task, request: StartRequest, error: ApiError) -> Next:
        # After a lost reply, a quota can refuse the repeat because the first one counts against it.
        if await self._exists(request.namespace, task.name):
            task.sent_at = time.monotonic()
            return _WATCH_LAG
        return pod_status.refusal(str(error))

    def _notice_start(self, task: Task, pod: Pod) -> None:
        if (task.start_reported and task.log) or (at := pod_status.started_at(pod)) is None:
            return
        if not task.start_reported:
            task.start_reported = task.has_run = True
            task.request = task.problem = None
            images = (c.image_id for c in pod.status.container_statuses if c.name == names.MAIN)
            at, image = plausible(at, task.attempt), next(images, "").rpartition("://")[2]
            self._emit(AttemptStarted(*task.attempt.identity, at, image=image))
        if task.log is None:
            task.log = Log(pod.path, names.MAIN, self._directory_of(task.attempt))
            if not pod.finished:
                self._capture.add(task.log)

    def _notice_ready(self, task: Task, pod: Pod) -> None:
        is_ready = any(each.ready for each in pod.status.container_statuses)
        if is_ready and not task.ready_reported:
            task.ready_reported = True
            if readiness_probe(task.job.spec, task.attempt.role):
                self._emit(AttemptReady(*task.attempt.identity))

    def _notice_node(self, task: Task) -> None:
        if self._view.down_for(task.node) is not None:
            task.was_cut_off |= task.attempt.stop_cause is Outcome.STOPPED
            limit = round_duration(self._view.spec.node_timeout)
            then = f"; it is given up after {limit}" if _replaceable(task) else ""
            self._delay(task, f"{_NODE_IS_DOWN}, {task.attempt.node}{then}")
        elif task.last_delay.startswith(_NODE_IS_DOWN):
            self._delay(task, "")

    def _notice_reclaim(self, task: Task) -> None:
        node = self._view.nodes.objects.get(task.node)
        notice = node and convert.reclaim_notice(self._view.spec, node)
        if notice and not task.reclaim_reported:
            task.reclaim_reported = True
            reason = f"node {task.attempt.node} is being reclaimed ({notice})"
            self._emit(AttemptReclaimed(*task.attempt.identity, reason))

    async def _conclude(self, task: Task, pod: Pod) -> Termination:
        if task.log is None and (failed := pod_status.failed_init_container(pod)):
            task.log = Log(pod.path, failed.name, self._directory_of(task.attempt))
        if task.log is not None:
            up = task.node in self._view.nodes.objects and self._view.down_for(task.node) is None
            await self._capture.finish(task.log, reachable=up)
        ending = task.verdict or pod_status.ending(pod, task.stop_at is not None)
        if task.was_cut_off and ending.outcome in (Outcome.STOPPED, Outcome.FAILED):
            ending = Termination(Outcome.LOST, f"was cut off with node {task.node}")
        if not task.job.spec.has_secrets:
            return ending
        mask = masking.mask_of(self._directory_of(task.attempt))
        return replace(ending, message=mask.hide(ending.message.encode()).decode())

    def _overdue(self, task: Task, pod: Pod) -> Next:
        if pod.deleting and task.deleted_at is None:
            task.deleted_at = time.monotonic()
        wait = removal.time_until_lost(
            self._view, task.node, task.deleted_at, task.job.spec.grace, _replaceable(task)
        )
        return (task.verdict or Termination(Outcome.LOST, wait)) if isinstance(wait, str) else wait

    async def _remove(self, task: Task, pod: Pod) -> float | None:
        if task.log is not None:
            await self._capture.until_connected(task.log)
        if task.deleted_at is not None:
            return None
        wraps_up = task.attempt.wraps_up and task.has_run and not task.verdict
        if wraps_up and await removal.wrap_up(self._view, pod):
            return _ASK_BUDGET_EVERY
        # A gang that has lost a task is down already, so a budget would keep nothing available.
        is_whole = task.job.live >= min(len(task.job.attempts), task.job.spec.min_tasks)
        asks_budget = task.evict and task.has_run and is_whole and not task.reclaim_reported
        since = task.first_stop_at = task.first_stop_at or task.stop_at
        if task.stop_at and task.stop_at != since:
            left = task.stop_at + _ASK_BUDGET_EVERY - time.monotonic()
            if asks_budget and left > 0:
                return left
        if kept := await removal.delete_or_evict(self._view, pod, since if asks_budget else None):
            self._delay(task, kept)
            task.stop_at = None
            self._budgets.note_refusal(pod.metadata.namespace, task.attempt.job)
            self._emit(AttemptKept(*task.attempt.identity, guard_in(self._view.spec)))
            return _ASK_BUDGET_EVERY
        task.deleted_at = time.monotonic()
        return self._view.spec.stuck_timeout

    async def _prepare(self, task: Task, pod: Pod) -> float | None:
        problem = pod_status.start_problem(pod, task.warning)
        retry = None
        if problem is None and pod.state_of(names.HELPER).running:
            problem = await self._serve_helper(task, pod)
            retry = _RETRY_DELIVERY_AFTER if problem else self._notice_peer_wait(task)
        if problem is None:
            # Between two tries at an image its container shows no problem, so the clock runs on.
            if task.problem is None or pod_status.has_passed(task.problem, pod):
                task.problem = None
                return retry
        elif task.problem is None or task.problem.kind != problem.kind:
            task.problem, task.problem_since = problem, time.monotonic()
            self._delay(task, problem.message)
        assert task.problem is not None
        limit = self._view.spec.start_timeout
        is_misplaced = task.problem.kind == "schedule" and task.problem.outcome is Outcome.LOST
        limit = min(limit, _UNSCHEDULABLE_FOR) if is_misplaced else limit
        left = task.problem_since + limit - time.monotonic()
        if is_misplaced and left <= 0:
            why = f"its pod {task.problem.message}"
            role, namespace = task.attempt.role, pod.metadata.namespace
            self._obstacles.note_refusal(task.job, namespace, role, task.node, why)
            task.problem = replace(task.problem, outcome=Outcome.DEFERRED)
        if problem is not None and (left <= 0 or problem.hopeless):
            task.verdict = Termination(task.problem.outcome, task.problem.message)
            return 0
        return retry or (left if left > 0 else None)

    def _notice_peer_wait(self, task: Task) -> float | None:
        if not (task.request and task.request.peers):
            return None
        task.helper_since = task.helper_since or time.monotonic()
        if (left := task.helper_since + _USUAL_PEER_WAIT - time.monotonic()) > 0:
            return left
        self._delay(task, "waits for its peers' pods to start, and their names to resolve")
        return None

    async def _serve_helper(self, task: Task, pod: Pod) -> StartProblem | None:
        try:
            task.code_delivered |= names.FETCHES_CODE in pod.metadata.annotations
            if task.request and task.request.code and not task.code_delivered:
                await self._starter.deliver(pod, task.request.code)
                task.code_delivered = True
            if task.request and task.request.secrets and not task.secrets_delivered:
                masking.remember(self._directory_of(task.attempt), task.request.secrets.values())
                await self._starter.deliver_secrets(pod, task.request.secrets)
                task.secrets_delivered = True
            if task.skips_peer_wait and not task.peer_wait_ended:
                await self._starter.end_peer_wait(pod)
                task.peer_wait_ended = True
        except ApiError as error:
            latest = task.pod or pod
            # The init container ends on what it is given, and takes our command with it.
            if latest.state_of(names.HELPER).running and task.delivery_failures >= 2:
                message = f"cannot be prepared: {pod_status.brief(str(error))}"
                return StartProblem("helper", message, Outcome.LOST)
            task.delivery_failures += 1
            raise
        return None

    def _delay(self, task: Task, message: str) -> None:
        if message != task.last_delay:
            task.last_delay = message
            self._emit(AttemptDelayed(*task.attempt.identity, message))


def plausible(at: float | None, attempt: Attempt) -> float:
    """A node's time is in whole seconds, and its clock may be off."""
    now = time.time()
    return now if at is None else min(max(at, attempt.placed_at), now)


def _replaceable(task: Task) -> bool:
    pod = task.job.spec.pod
    return pod is None or pod.replace_when_silent
