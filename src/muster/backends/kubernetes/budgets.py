"""Tells the scheduler which running jobs a PodDisruptionBudget guards."""

from __future__ import annotations

import asyncio
from collections import Counter

from msgspec import field

from muster.backends.kubernetes.api.objects import LabelSelector, Object, Part, Pod
from muster.backends.kubernetes.filters.neighbours import Neighbours
from muster.backends.kubernetes.filters.selectors import picks
from muster.backends.kubernetes.nodes.inventory import Inventory
from muster.backends.kubernetes.view import ClusterView
from muster.model.cluster import ClusterSpec
from muster.model.reports import JobGuarded
from muster.model.state.job import Guard

_SETTLE = 0.1


class _Spec(Part):
    selector: LabelSelector | None = None


class _Status(Part):
    disruptions_allowed: int = 0


class Budget(Object):
    spec: _Spec = field(default_factory=_Spec)
    status: _Status = field(default_factory=_Status)


def guard_in(cluster: ClusterSpec) -> Guard:
    return Guard.NO_VICTIM if cluster.budget_timeout is None else Guard.LAST_RESORT


class Budgets:
    def __init__(self, view: ClusterView, inventory: Inventory, neighbours: Neighbours) -> None:
        self._view = view
        self._inventory = inventory
        self._neighbours = neighbours
        self._budgets: dict[str, dict[str, Budget]] = {}  # by namespace, then by key
        self._guarded: dict[str, set[str]] = {}  # jobs, by namespace
        self._stale: set[str] = set()
        path = "/apis/policy/v1/poddisruptionbudgets"
        view.watch(path, Budget, self._budget_changed, optional=True)
        view.on_pod.append(self._pod_changed)

    def report_again(self) -> None:
        self._guarded.clear()
        for namespace in self._budgets:
            self._look_soon(namespace)

    def note_refusal(self, namespace: str, job: str) -> None:
        """The scheduler takes it as guarded, and must hear when it no longer is."""
        self._guarded.setdefault(namespace, set()).add(job)
        if self._budgets.get(namespace):
            asyncio.get_running_loop().call_later(5, self._look_soon, namespace)

    def _budget_changed(self, old: Budget | None, new: Budget | None) -> None:
        budget = new or old
        assert budget is not None
        known = self._budgets.setdefault(budget.metadata.namespace, {})
        known[budget.key] = budget
        if new is None:
            del known[budget.key]
        self._look_soon(budget.metadata.namespace)

    def _pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        if new and new.metadata.namespace in self._budgets:
            self._look_soon(new.metadata.namespace)

    def _look_soon(self, namespace: str) -> None:
        if namespace not in self._stale:
            self._stale.add(namespace)
            asyncio.get_running_loop().call_later(_SETTLE, self._look, namespace)

    def _look(self, namespace: str) -> None:
        """A job is guarded if a budget could not spare all its pods."""
        self._stale.discard(namespace)
        pods = self._neighbours.in_namespace(namespace)
        running = [p for p in pods if p.status.phase == "Running" and not p.deleting]
        guarded: set[str] = set()
        for budget in self._budgets.get(namespace, {}).values():
            covered = (pod for pod in running if picks(budget.spec.selector, pod.metadata.labels))
            counts = Counter(filter(None, map(self._inventory.job_of, covered)))
            guarded.update(j for j, n in counts.items() if n > budget.status.disruptions_allowed)
        for job in guarded ^ self._guarded.get(namespace, set()):
            guard = guard_in(self._view.spec) if job in guarded else Guard.NONE
            self._inventory.emit(JobGuarded(job, guard))
        self._guarded[namespace] = guarded
        if not self._budgets.get(namespace):
            self._budgets.pop(namespace, None)
            del self._guarded[namespace]
