"""Reconciles one group: gives its pods roles, fills its slots, and reports to the control loop."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Callable
from functools import partial

from muster.backends.kubernetes.api.errors import ApiError, ObjectNotFound
from muster.backends.kubernetes.api.events import post_event
from muster.backends.kubernetes.api.objects import pod_path
from muster.backends.kubernetes.budgets import Budgets
from muster.backends.kubernetes.external import conventions, desired_job, pod_roles
from muster.backends.kubernetes.external.binding import Binder
from muster.backends.kubernetes.external.conventions import SINGLE, GroupKey
from muster.backends.kubernetes.external.group import Group
from muster.backends.kubernetes.external.objects import ExternalPod, PodGroup
from muster.backends.kubernetes.external.turns import Turns
from muster.backends.kubernetes.filters import pod_affinity
from muster.backends.kubernetes.filters.filters import Filters, summary
from muster.backends.kubernetes.nodes.inventory import Inventory
from muster.backends.kubernetes.nodes.pod_requests import add
from muster.backends.kubernetes.pods import devices
from muster.backends.kubernetes.view import ClusterView
from muster.model.errors import InvalidInput, Refused, without_places
from muster.model.job.resolved import ResolvedRole
from muster.model.resources import GPU
from muster.model.state.external import ExternalAnswer, ExternalPodsChanged
from muster.model.state.job import AttemptEnded, Outcome

_MIN_ASK_INTERVAL, _MAX_ASK_INTERVAL = 1.0, 120.0
_MAX_RETRY_INTERVAL = 10.0  # for what no watch reports: a claim's binding, or an end to a refusal
_MAX_ROLES = 200  # a running job keeps every role that it has had
_STRAGGLERS = 10.0  # after its first executor, for how long a guess at the others is kept


class GroupReconciler:
    def __init__(
        self,
        view: ClusterView,
        inventory: Inventory,
        filters: Filters,
        budgets: Budgets,
        answered: Callable[[Group, ExternalAnswer], None],
        wake: Callable[[GroupKey], None],
    ) -> None:
        self.turns = Turns(filters.neighbours.labels_of, wake)
        self._filters = filters
        self._view = view
        self._inventory = inventory
        self._answered = answered  # called on the control loop's thread
        self._binder = Binder(view, filters, budgets, inventory.emit)

    async def reconcile(self, group: Group, origin: str, stated: PodGroup | None) -> float | None:
        """Returns in how many seconds the group needs another step."""
        asks_why = bool(group.ask_at) and time.monotonic() >= group.ask_at
        await self._remove_unwanted(group)
        if asks_why:
            group.refused.clear()
        self._give_roles(group, afresh=asks_why)
        ended = self._close(group, self._binder.match(group))
        for slot in group.slots.values() if group.is_constrained else ():
            if slot.pod:
                self.turns.end(slot.pod.metadata.uid)
        results = await self._binder.advance(group)
        ended += self._close(group, [r for r in results if isinstance(r, AttemptEnded)])
        if any(end.outcome is Outcome.DEFERRED for end in ended):
            self._give_roles(group, afresh=True)

        plan = self._plan(group, origin, stated)
        ended += self._close(group, self._binder.surplus(group, plan.held if plan else {}))
        desired = plan.desired if plan else None
        if ended or desired != group.desired or asks_why or (desired is None and group.job):
            group.desired = desired
            group.unanswered += 1
            answer = partial(self._answered, group)
            why_none = next(iter(group.problems.values()), "its pods were deleted")
            self._inventory.emit(
                ExternalPodsChanged(origin, desired, tuple(ended), answer, asks_why, why_none)
            )
        await self._explain(group)

        self._time_next_question(group, asked=asks_why)
        holds = any(desired_job.is_held(slot.attempt.role) for slot in group.slots.values())
        moments = (group.ask_at, group.hold_until if holds else None)
        waits = [max(at - time.monotonic(), 0) for at in moments if at]
        return min(waits + [r for r in results if isinstance(r, float)], default=None)

    def _give_roles(self, group: Group, *, afresh: bool) -> None:
        """A shape can depend on nodes, claims and other pods, so a waiting pod's is renewed."""
        waiting, objection = group.unassigned(), None
        ruled = [pod for pod in waiting if not pod.is_gated and pod_affinity.has_rules(pod)]
        if group.key.kind != SINGLE and ruled:
            objection = pod_affinity.group_objection(waiting)
        for pod in waiting:
            uid = pod.metadata.uid
            has_rules = bool(ruled) and pod_affinity.has_rules(pod)
            if uid in group.role_of and (group.offers(uid) or not afresh):
                continue  # the check before its binding says whether that role still holds
            if uid in group.problems and not (afresh or has_rules):
                continue
            try:
                if objection and has_rules:
                    raise objection
                group.is_constrained |= has_rules
                if has_rules and uid not in group.role_of and not self.turns.take(pod, group.key):
                    raise Refused.at((), "waits for its turn: another pod's place decides its own")
                group.role_of[uid] = self._role_for(group, pod)
                group.problems.pop(uid, None)
            except InvalidInput as error:
                group.problems[uid] = without_places(error)
                group.role_of.pop(uid, None)
                self.turns.end(uid)

    def _shape_to_bind(
        self, group: Group, pod: ExternalPod, request: dict[str, int]
    ) -> ResolvedRole:
        """Raises Refused with why it cannot be placed now."""
        cluster, nodes = self._view.spec, self._view.nodes.objects
        if pod.unknown:
            raise pod_affinity.unsupported(f"{pod.unknown[0]}, which it does not know")
        if pod.spec.resource_claims:
            fix = "leave `schedulerName` out, and have Muster admit the pod behind a gate"
            raise Refused.at((), f"only kube-scheduler allocates resource claims; {fix}")
        if request.get(GPU) and devices.uses_hami(cluster):
            problem = f"HAMi must choose this cluster's GPUs; use {devices.HAMI_SCHEDULER}"
            raise Refused.at((), problem)
        needs = self._filters.needs(pod)
        ruled_out = self._filters.beyond_labels(needs) | group.refused.get(pod.metadata.uid, {})
        if ruled_out or needs.bounds.never or needs.bounds.only:
            group.is_constrained = True
            objections = ruled_out | self._filters.objections(needs, nodes)
            if objections.keys() >= nodes.keys() and not cluster.pools:
                raise Refused.at((), f"no node will do: {summary(objections)}")
        shape = pod_roles.shape(
            cluster,
            pod.spec,
            request,
            nodes,
            on_spot=conventions.is_preemptible(pod),
            volumes=needs.selectors,
            bounds=needs.bounds,
            ruled_out=ruled_out,
        )
        return pod_roles.kept_apart(shape, pod)

    def _role_for(self, group: Group, pod: ExternalPod) -> str:
        cluster, spec = self._view.spec, pod.spec
        request = pod_roles.request_of(cluster, spec)
        if pod.is_gated:
            claimed = self._inventory.dynamic.claimed(pod.metadata.namespace, spec.resource_claims)
            add(request, devices.from_kubernetes(cluster, claimed))
            shape = pod_roles.shape(cluster, spec, request, self._view.nodes.objects, on_spot=True)
        else:
            shape = self._shape_to_bind(group, pod, request)
        role = group.roles.name_for_pod(pod, shape)
        roles = group.job.spec.roles if group.job else {}
        if len(roles) >= _MAX_ROLES and role not in roles:
            raise Refused.at((), f"its group has had {_MAX_ROLES} kinds of pod, which is the most")
        return role

    def _plan(self, group: Group, origin: str, stated: PodGroup | None) -> desired_job.Plan | None:
        pods = [(slot.pod, slot.attempt.role) for slot in group.slots.values() if slot.pod]
        waiting = [pod for pod in group.unassigned() if pod.metadata.uid in group.role_of]
        pods += [(pod, group.role_of[pod.metadata.uid]) for pod in waiting]
        if not pods:
            return None
        is_spark = any(map(conventions.spark_role, group.pods.values()))
        succeeded = sum(pod.status.phase == "Succeeded" for pod in group.pods.values())
        done, queues = 0 if is_spark else succeeded, self._inventory.queues
        snapshot = desired_job.GroupSnapshot(
            group.key, origin, pods, done, stated, group.max_guessed, queues
        )
        try:
            plan = desired_job.plan(
                self._view.spec, self._view.nodes.objects, snapshot, group.roles
            )
        except InvalidInput as error:
            group.answer = ExternalAnswer(group.job, str(error), str(error), refused=True)
            return None
        if plan.guessed and len(pods) > 1 and group.hold_until is not None:
            group.hold_until = min(group.hold_until, time.monotonic() + _STRAGGLERS)
        group.guessed = plan.guessed
        return plan

    def _close(self, group: Group, ends: list[AttemptEnded]) -> list[AttemptEnded]:
        identities = {(end.job, end.role, end.index, end.number) for end in ends}
        for slot in [slot for slot in group.slots.values() if slot.attempt.identity in identities]:
            del group.slots[slot.attempt.name]
            group.spent.add(slot.attempt.name)
            if slot.pod:
                self._filters.unassume(slot.pod)
                self._inventory.recount(slot.pod)
        return ends

    async def _remove_unwanted(self, group: Group) -> None:
        if await self._has_lost_its_driver(group):
            group.dismissed.update(
                uid
                for uid, pod in group.pods.items()
                if conventions.spark_role(pod) == conventions.EXECUTOR and not pod.finished
            )
        unwanted = [pod for uid in group.dismissed if not (pod := group.pods[uid]).deleting]
        await asyncio.gather(*(self._view.client.delete(p.path, p.metadata.uid) for p in unwanted))

    async def _has_lost_its_driver(self, group: Group) -> bool:
        """Kubernetes removes the executors of a deleted driver, but not those of one that ended."""
        owners = (group.driver_of(pod) for pod in group.pods.values() if not pod.finished)
        if (owner := next(filter(None, owners), None)) is None:
            return False
        namespace = group.key.namespace
        driver = self._view.pods.objects.get(f"{namespace}/{owner.name}")
        if driver is not None and driver.metadata.uid == owner.uid:
            return driver.finished
        try:  # this watch may be behind the one that showed the executor
            found = await self._view.client.get(pod_path(namespace, owner.name))
        except ApiError as error:
            return isinstance(error, ObjectNotFound)
        return bool(found["metadata"]["uid"] != owner.uid)

    async def _explain(self, group: Group) -> None:
        """Only events: for the condition `Unschedulable`, autoscalers add nodes past quota."""
        answer, events = group.answer or ExternalAnswer(None), []
        for pod in group.unassigned():
            uid = pod.metadata.uid
            problem = group.problems.get(uid)
            reason, cause = (problem, problem) if problem else (answer.reason, answer.cause)
            if reason and group.causes_posted.get(uid) != cause:
                group.causes_posted[uid] = cause
                kind = "FailedScheduling" if problem or answer.refused else "Queued"
                events.append(post_event(self._view.client, pod, kind, reason))
        await asyncio.gather(*events)

    def _time_next_question(self, group: Group, *, asked: bool) -> None:
        waiting = group.unassigned()
        if not waiting:
            group.ask_at = group.ask_every = 0.0
            group.answer = None
            return
        refused = group.answer and group.answer.refused
        stuck = group.problems or refused or group.is_constrained
        slowest = _MAX_RETRY_INTERVAL if stuck else _MAX_ASK_INTERVAL
        if asked or not group.ask_at:
            group.ask_every = min(group.ask_every * 3 or _MIN_ASK_INTERVAL, slowest)
            group.ask_at = time.monotonic() + group.ask_every
        group.ask_at = min(group.ask_at, time.monotonic() + slowest)
