"""Keeps track of the attempts that run in Muster's own pods."""

from __future__ import annotations

import time
from collections.abc import Collection, Iterable, Sequence

from muster.backends.kubernetes.api.objects import KubeNode, Pod, WarningEvent
from muster.backends.kubernetes.budgets import Budgets
from muster.backends.kubernetes.logs.log_capture import LogCapture
from muster.backends.kubernetes.namespaces import Namespaces
from muster.backends.kubernetes.nodes.inventory import Charge, Inventory
from muster.backends.kubernetes.pods import devices, names
from muster.backends.kubernetes.pods.pod_status import Termination
from muster.backends.kubernetes.reconciler import Reconciler
from muster.backends.kubernetes.tasks.obstacles import Obstacles
from muster.backends.kubernetes.tasks.reconcile import TaskReconciler, plausible
from muster.backends.kubernetes.tasks.removal import GarbageCollector
from muster.backends.kubernetes.tasks.sampler import Sampler
from muster.backends.kubernetes.tasks.starter import Starter
from muster.backends.kubernetes.tasks.task import StartRequest, Task
from muster.backends.kubernetes.view import ClusterView
from muster.backends.protocol import BackendServices
from muster.model.cluster import split_node_name
from muster.model.state.job import Attempt, AttemptEnded, Job, Outcome

_WARNINGS = {"fieldSelector": "type=Warning,involvedObject.kind=Pod"}


class TaskTracker:
    """Lives on the cluster's event loop."""

    def __init__(
        self,
        view: ClusterView,
        inventory: Inventory,
        services: BackendServices,
        namespaces: Namespaces,
        obstacles: Obstacles,
        budgets: Budgets,
    ) -> None:
        self._obstacles = obstacles
        self.by_name: dict[str, Task] = {}  # by pod name, until their ends are stored
        self.capture = LogCapture(view.client, services.log_limit, services.archive)
        self._view = view
        self._inventory = inventory
        self._starter = Starter(view, inventory, namespaces)
        self._sampler = Sampler(view, inventory.emit)
        self._steps = TaskReconciler(
            view,
            self._starter,
            self.capture,
            obstacles,
            budgets,
            inventory.emit,
            services.home.directory_of,
        )
        self._reconciler = Reconciler(self._step)
        self._unfinished: set[str] = set()  # jobs, which keep their Service between runs
        self._by_job: dict[str, set[Task]] = {}
        self._by_node: dict[str, set[Task]] = {}
        self._unstarted: dict[str, set[Task]] = {}  # by job: those that wait for peers
        # Before the inventory's listener, which asks whose pod it is.
        view.on_pod.insert(0, self._pod_changed)
        view.on_node.append(self._node_changed)
        view.watch("/api/v1/events", WarningEvent, self._warned, query=_WARNINGS, optional=True)
        view.on_health.append(self.wake_all)
        inventory.covers.append(self._cover)
        self.gc = GarbageCollector(view, self._needs_pod, self._needs_job)

    def adopt(self, jobs: Collection[str], live: Iterable[tuple[Job, Attempt]]) -> None:
        self._unfinished = set(jobs)
        kept = set()
        for job, attempt in live:
            task = self.by_name.get(names.pod_name(attempt))
            if task is None:
                task = self._add(job, attempt)
                task.maybe_created = True
            # Reports since the last commit were dropped, so they are sent again.
            task.start_reported = attempt.started_at is not None
            task.has_run |= task.start_reported
            task.last_delay, task.reclaim_reported, task.ready_reported = "", False, False
            if attempt.stop_cause is not None:  # or its pod would seem deleted by someone else
                self.stop(attempt)
            kept.add(task)
        for task in set(self.by_name.values()) - kept:
            self._forget(task)
        for pod in self._view.pods.objects.values():
            self._attach(pod)
        for task in kept:
            if task.ending:
                self._report(task, task.ending)
        self.wake_all()
        self.gc.check_all()

    def start(self, requests: Sequence[StartRequest], peer_has_finished: bool) -> None:
        job, attempts = requests[0].launch.job, [each.launch.attempt for each in requests]
        if names.pod_name(attempts[0]) not in self.by_name:
            places = {(attempt.role, attempt.node) for attempt in attempts}
            if objection := self._obstacles.objection(job, requests[0].namespace, places):
                self.refuse(job, attempts, objection, Outcome.DEFERRED)
                return
        for request in requests:
            job, attempt = request.launch.job, request.launch.attempt
            task = self.by_name.get(names.pod_name(attempt)) or self._add(job, attempt)
            self._unfinished.add(job.id)
            if not task.has_run:
                task.request = request
                task.skips_peer_wait |= peer_has_finished
                if request.peers:
                    self._unstarted.setdefault(job.id, set()).add(task)
                self._reconciler.wake(task.name)

    def refuse(self, job: Job, attempts: Iterable[Attempt], why: str, outcome: Outcome) -> None:
        for attempt in attempts:
            task = self.by_name.get(names.pod_name(attempt)) or self._add(job, attempt)
            if task.pod is None and task.ending is None and not task.maybe_created:
                self._end(task, Termination(outcome, f"could not start: {why}"))

    def stop(self, attempt: Attempt) -> None:
        # An attempt that is not known has ended, and its report has been taken.
        task = self.by_name.get(names.pod_name(attempt))
        if task is not None and task.stop_at is None:
            task.stop_at, task.evict = time.monotonic(), attempt.stop_cause is Outcome.PREEMPTED
            self._reconciler.wake(task.name)

    def set_timeout(self, attempts: Iterable[Attempt], timeout: float | None) -> None:
        for attempt in attempts:
            if (task := self.by_name.get(names.pod_name(attempt))) and task.timeout != timeout:
                task.timeout = timeout
                self._reconciler.wake(task.name)

    def release(self, attempt: Attempt) -> None:
        if task := self.by_name.get(names.pod_name(attempt)):
            self._forget(task)

    def finish_job(self, job: str) -> None:
        self._unfinished.discard(job)
        self._obstacles.forget(job)
        self.gc.check_job(job)

    def wake_all(self) -> None:
        for name in self.by_name:
            self._reconciler.wake(name)

    async def _step(self, name: str) -> float | None:
        task = self.by_name.get(name)
        if task is None or task.ending is not None:
            return None
        step = await self._steps.reconcile(task)
        if not isinstance(step, Termination):
            if task.has_run and task.pod and self.by_name.get(name) is task:
                self._sampler.watch(task)
            return step
        if task.ending is None and self.by_name.get(name) is task:
            self._end(task, step)
        return None

    def _end(self, task: Task, ending: Termination) -> None:
        task.ending = ending
        task.usage = self._sampler.at_end(task, plausible(ending.at, task.attempt))
        self._sampler.drop(task)
        if task.log:
            self.capture.drop(task.log)
        if task.pod:
            self._inventory.recount(task.pod)
        self._report(task, ending)
        if ending.outcome in (Outcome.SUCCEEDED, Outcome.STOPPED):
            self._skip_peer_waits(task)

    def _report(self, task: Task, ending: Termination) -> None:
        at = plausible(ending.at, task.attempt)
        how = ending.outcome, ending.exit_code, ending.message
        report = AttemptEnded(*task.attempt.identity, at, *how, usage=task.usage)
        report.node_is_broken = ending.node_is_broken
        self._inventory.emit(report)

    def _skip_peer_waits(self, finished: Task) -> None:
        waiting = self._unstarted.get(finished.attempt.job, set())
        for task in [task for task in waiting if task.attempt.number == finished.attempt.number]:
            waiting.remove(task)
            if not task.has_run:
                task.skips_peer_wait = True
                self._reconciler.wake(task.name)

    def _add(self, job: Job, attempt: Attempt) -> Task:
        request = job.spec_of(attempt).roles[attempt.role].request
        _, node = split_node_name(attempt.node)
        charged = devices.to_kubernetes(self._view.spec, request)
        task = Task(job, attempt, names.pod_name(attempt), node, charged, job.spec.timeout)
        self.by_name[task.name] = task
        self._by_job.setdefault(job.id, set()).add(task)
        self._by_node.setdefault(node, set()).add(task)
        return task

    def _forget(self, task: Task) -> None:
        job = task.attempt.job
        del self.by_name[task.name]
        self._sampler.drop(task)
        for index, key in ((self._by_job, job), (self._by_node, task.node), (self._unstarted, job)):
            index.get(key, set()).discard(task)
            if not index.get(key, True):
                del index[key]
        if job not in self._by_job:
            self._starter.forget(job)
            self.gc.check_job(job)
        if task.log:
            self.capture.drop(task.log)
        if task.pod:
            self._inventory.recount(task.pod)
            self.gc.check_pod(task.pod)
        self._reconciler.wake(task.name)  # which ends its timer

    def _task_of(self, pod: Pod) -> Task | None:
        if pod.metadata.labels.get(names.INSTALLATION) != self._view.installation:
            return None
        task = self.by_name.get(pod.metadata.name)
        if task is None or (task.pod and task.pod.metadata.uid != pod.metadata.uid):
            return None
        return task

    def _attach(self, pod: Pod) -> Task | None:
        if task := self._task_of(pod):
            task.pod, task.maybe_created = pod, True
        return task

    def _cover(self, pod: Pod) -> Charge | None:
        task = self._task_of(pod)
        return (task.attempt.job, task.charged) if task and task.ending is None else None

    def _needs_pod(self, pod: Pod) -> bool:
        return not self._inventory.adopted or self._task_of(pod) is not None

    def _needs_job(self, job: str) -> bool:
        may_return = job in self._unfinished and not self._view.spec.drained
        return may_return or job in self._by_job or not self._inventory.adopted

    def _pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        if (pod := new or old) and (task := self._attach(pod)) and self._view.current:
            self._reconciler.wake(task.name)

    def _node_changed(self, old: KubeNode | None, new: KubeNode | None) -> None:
        changed = not (old and new and (old.readiness, old.spec) == (new.readiness, new.spec))
        if (node := new or old) and changed and self._view.current:
            for task in self._by_node.get(node.key, ()):
                self._reconciler.wake(task.name)

    def _warned(self, old: WarningEvent | None, event: WarningEvent | None) -> None:
        if event and (task := self.by_name.get(event.involved_object.name)) and not task.has_run:
            task.warning = f"{event.reason}: {event.message}"
            self._reconciler.wake(task.name)
