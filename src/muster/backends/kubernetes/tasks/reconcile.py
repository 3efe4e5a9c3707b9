"""Moves one task on: from an order to a pod, and from the pod's end to a report."""

from __future__ import annotations

import time
from collections.abc import Callable
from dataclasses import replace
from http import HTTPStatus
from pathlib import Path

from muster.backends import masking
from muster.backends.kubernetes.api.errors import ApiError, NotSent
from muster.backends.kubernetes.api.objects import Pod, pod_path
from muster.backends.kubernetes.logs.log_capture import Log, LogCapture
from muster.backends.kubernetes.nodes import convert
from muster.backends.kubernetes.pods import names, pod_status
from muster.backends.kubernetes.pods.pod_status import StartProblem, Termination
from muster.backends.kubernetes.tasks import removal
from muster.backends.kubernetes.tasks.starter import Starter
from muster.backends.kubernetes.tasks.task import Order, Task
from muster.backends.kubernetes.view import ClusterView
from muster.backends.protocol import Listener
from muster.model.reports import AttemptDelayed, AttemptReclaimed
from muster.model.state.job import Attempt, AttemptStarted, Outcome

_WATCH_LAG = 30.0  # after this long, a pod that was made and never seen is asked for
_ASK_BUDGET_EVERY = 5.0
_RETRY_DELIVERY_AFTER = 1.0

Next = Termination | float | None  # the task's end, or in how many seconds to look again


class TaskReconciler:
    def __init__(
        self,
        view: ClusterView,
        starter: Starter,
        capture: LogCapture,
        tell: Listener,
        directory_of: Callable[[Attempt], Path],
    ) -> None:
        self._view = view
        self._starter = starter
        self._capture = capture
        self._tell = tell
        self._folder_of = directory_of

    async def take(self, task: Task) -> Next:
        if not self._view.current:
            return self._while_unreachable(task)
        pod = task.pod
        if pod is None:
            return await self._without_pod(task)
        self._notice_start(task, pod)
        if pod.finished or pod.key not in self._view.pods.objects:
            return await self._conclude(task, pod)
        if pod.deleting and not pod.spec.node_name:
            return await self._conclude(task, pod)
        overdue = self._overdue(task, pod)
        if isinstance(overdue, Termination):
            return overdue
        if main_ended := len(pod.spec.containers) > 1 and pod.state_of(names.MAIN).terminated:
            task.verdict = task.verdict or pod_status.ending(pod, task.stop_at is not None)
        if main_ended or task.stop_at is not None or task.verdict or pod.deleting:
            step = await self._remove(task, pod)
        else:
            self._notice_reclaim(task)
            step = None if task.has_run else await self._help_start(task, pod)
        return min((wait for wait in (overdue, step) if wait is not None), default=None)

    def _while_unreachable(self, task: Task) -> Next:
        view = self._view
        if view.problem is None or view.lost_at is None:
            return None  # it is still connecting
        where = f"cluster {view.spec.name}, which is unreachable: {view.problem}"
        if not task.maybe_created:
            stopped = task.stop_at is not None
            return Termination(
                Outcome.STOPPED if stopped else Outcome.LOST, f"was placed on {where}"
            )
        if not task.has_run or task.stop_at is not None:
            self._delay(task, f"waits for {where}")
        if view.spec.loss_timeout is None or not _replaceable(task):
            return None
        left = view.lost_at + view.spec.loss_timeout - time.time()
        return left if left > 0 else Termination(Outcome.LOST, f"was lost with {where}")

    async def _without_pod(self, task: Task) -> Next:
        order, stopping = task.order, task.stop_at is not None
        if not stopping and not task.has_run:
            if order is None:
                return None  # it is on its way
            if task.sent_at is None:
                return await self._create(task, order)
            if (left := task.sent_at + _WATCH_LAG - time.monotonic()) > 0:
                return left
        if order and task.maybe_created and await self._exists(order.namespace, task.name):
            return _WATCH_LAG
        return (
            Termination(Outcome.STOPPED)
            if stopping
            else Termination(Outcome.LOST, pod_status.DELETED)
        )

    async def _exists(self, namespace: str, name: str) -> bool:
        try:
            await self._view.client.call("GET", pod_path(namespace, name))
        except ApiError as error:
            if error.not_found:
                return False
            raise
        return True

    async def _create(self, task: Task, order: Order) -> Next:
        known_absent = not task.maybe_created
        try:
            await self._starter.create_service(order)
            task.maybe_created = True
            await self._starter.create_pod(order, task.node)
        except ApiError as error:
            if not error.passing:
                return await self._refused(task, order, error)
            task.maybe_created &= not (known_absent and isinstance(error, NotSent))
            if error.code >= HTTPStatus.INTERNAL_SERVER_ERROR:
                self._delay(task, f"waits for the API server: {pod_status.brief(str(error))}")
            raise
        task.sent_at = time.monotonic()
        return _WATCH_LAG

    async def _refused(self, task: Task, order: Order, error: ApiError) -> Next:
        # After a lost reply, a quota can refuse the repeat for the room that the first one took.
        if await self._exists(order.namespace, task.name):
            task.sent_at = time.monotonic()
            return _WATCH_LAG
        return pod_status.refusal(str(error))

    def _notice_start(self, task: Task, pod: Pod) -> None:
        if (task.start_told and task.log) or (at := pod_status.started_at(pod)) is None:
            return
        if not task.start_told:
            task.start_told = task.has_run = True
            task.order = task.trouble = None
            self._tell(AttemptStarted(*task.attempt.identity, plausible(at, task.attempt)))
        if task.log is None:
            task.log = Log(pod.path, names.MAIN, self._folder_of(task.attempt))
            if not pod.finished:
                self._capture.add(task.log)

    def _notice_reclaim(self, task: Task) -> None:
        node = self._view.nodes.objects.get(task.node)
        notice = node and convert.reclaim_notice(self._view.spec, node)
        if notice and not task.reclaim_told:
            task.reclaim_told = True
            reason = f"node {task.attempt.node} is being reclaimed ({notice})"
            self._tell(AttemptReclaimed(*task.attempt.identity, reason))

    async def _conclude(self, task: Task, pod: Pod) -> Termination:
        if task.log is None and (failed := pod_status.failed_init_container(pod)):
            task.log = Log(pod.path, failed.name, self._folder_of(task.attempt))
        if task.log is not None:
            up = task.node in self._view.nodes.objects and self._view.down_for(task.node) is None
            await self._capture.finish(task.log, reachable=up)
        ending = task.verdict or pod_status.ending(pod, task.stop_at is not None)
        if not task.job.spec.secrets:
            return ending
        mask = masking.mask_of(self._folder_of(task.attempt))
        return replace(ending, message=mask.hide(ending.message.encode()).decode())

    def _overdue(self, task: Task, pod: Pod) -> Next:
        if pod.deleting and task.deleted_at is None:
            task.deleted_at = time.monotonic()
        wait = removal.patience_left(
            self._view, task.node, task.deleted_at, task.job.spec.grace, _replaceable(task)
        )
        if not isinstance(wait, str):
            return wait
        return task.verdict or Termination(Outcome.LOST, wait)

    async def _remove(self, task: Task, pod: Pod) -> float | None:
        if task.log is not None:
            await self._capture.until_connected(task.log)
        if task.deleted_at is not None:
            return None
        asks_budget = task.evict and task.has_run and not task.reclaim_told
        if kept := await removal.take_away(self._view, pod, task.stop_at if asks_budget else None):
            self._delay(task, kept)
            return _ASK_BUDGET_EVERY
        task.deleted_at = time.monotonic()
        return self._view.spec.stuck_timeout

    async def _help_start(self, task: Task, pod: Pod) -> float | None:
        trouble = pod_status.trouble(pod, task.warning)
        retry = None
        if trouble is None and pod.state_of(names.HELPER).running:
            trouble = await self._serve_helper(task, pod)
            retry = trouble and _RETRY_DELIVERY_AFTER
        if trouble is None:
            # Between two tries at an image its container shows no trouble, so the clock runs on.
            if task.trouble is None or pod_status.has_passed(task.trouble, pod):
                task.trouble = None
                return None
        elif task.trouble is None or task.trouble.kind != trouble.kind:
            task.trouble, task.trouble_since = trouble, time.monotonic()
            self._delay(task, trouble.message)
        assert task.trouble is not None
        left = task.trouble_since + self._view.spec.start_timeout - time.monotonic()
        if trouble is not None and (left <= 0 or trouble.hopeless):
            task.verdict = Termination(task.trouble.outcome, task.trouble.message)
            return 0
        return retry or (left if left > 0 else None)

    async def _serve_helper(self, task: Task, pod: Pod) -> StartProblem | None:
        try:
            task.code_delivered |= names.FETCHES_CODE in pod.metadata.annotations
            if task.order and task.order.code and not task.code_delivered:
                await self._starter.deliver(pod, task.order.code)
                task.code_delivered = True
            if task.order and task.order.secrets and not task.secrets_delivered:
                masking.remember(self._folder_of(task.attempt), task.order.secrets.values())
                await self._starter.deliver_secrets(pod, task.order.secrets)
                task.secrets_delivered = True
            if task.gate_wanted and not task.gate_opened:
                await self._starter.open_gate(pod)
                task.gate_opened = True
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
        if message != task.delay_told:
            task.delay_told = message
            self._tell(AttemptDelayed(*task.attempt.identity, message))


def plausible(at: float | None, attempt: Attempt) -> float:
    """A node's time is in whole seconds, and its clock may be off."""
    now = time.time()
    return now if at is None else min(max(at, attempt.placed_at), now)


def _replaceable(task: Task) -> bool:
    pod = task.job.spec.pod
    return pod is None or pod.replace_when_silent
