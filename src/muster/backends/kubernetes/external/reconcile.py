"""Reconciles one group: gives its pods roles, fills its slots, and reports to the control loop."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Callable
from functools import partial

from muster.backends.kubernetes.api.errors import ApiError, ObjectNotFound
from muster.backends.kubernetes.api.objects import pod_path
from muster.backends.kubernetes.external import conventions, desired_job, pod_affinity, pod_roles
from muster.backends.kubernetes.external.binding import Binder, post_event
from muster.backends.kubernetes.external.conventions import SINGLE, GroupKey
from muster.backends.kubernetes.external.group import Group
from muster.backends.kubernetes.external.objects import ExternalPod, PodGroup
from muster.backends.kubernetes.external.pod_index import PlacementLocks, PodIndex
from muster.backends.kubernetes.external.volume_binding import PodClaims, look_up
from muster.backends.kubernetes.nodes.inventory import Inventory
from muster.backends.kubernetes.view import ClusterView
from muster.model.errors import InvalidInput, Refused
from muster.model.state.external import ExternalAnswer, ExternalPodsChanged
from muster.model.state.job import AttemptEnded

_MIN_ASK_INTERVAL, _MAX_ASK_INTERVAL = 1.0, 120.0
_MAX_RETRY_INTERVAL = 10.0  # for what no watch reports: a claim's binding, or an end to a refusal
_MAX_ROLES = 200  # a running job keeps every role that it has had
_STRAGGLERS = 10.0  # after its first executor, for how long a guess at the others is kept


class GroupReconciler:
    def __init__(
        self,
        view: ClusterView,
        inventory: Inventory,
        answered: Callable[[Group, ExternalAnswer], None],
        wake: Callable[[GroupKey], None],
    ) -> None:
        self.locks = PlacementLocks(view, wake)
        self._pod_index = PodIndex(view)
        self._view = view
        self._inventory = inventory
        self._answered = answered  # called on the control loop's thread
        self._binder = Binder(view, inventory.emit)

    async def reconcile(self, group: Group, origin: str, stated: PodGroup | None) -> float | None:
        """Returns in how many seconds the group needs another step."""
        asks_why = bool(group.ask_at) and time.monotonic() >= group.ask_at
        await self._remove_unwanted(group)
        await self._give_roles(group, afresh=asks_why)
        ended = self._close(group, self._binder.match(group))
        results = await self._binder.advance(group)
        ended += self._close(group, [r for r in results if isinstance(r, AttemptEnded)])

        plan = self._plan(group, origin, stated)
        ended += self._close(group, self._binder.surplus(group, plan.held if plan else {}))
        desired = plan.desired if plan else None
        if ended or desired != group.desired or asks_why or (desired is None and group.job):
            group.desired = desired
            group.unanswered += 1
            answer = partial(self._answered, group)
            self._inventory.emit(
                ExternalPodsChanged(origin, desired, tuple(ended), answer, asks_why)
            )
        await self._explain(group)

        self._time_next_question(group, asked=asks_why)
        holds = any(desired_job.is_held(slot.attempt.role) for slot in group.slots.values())
        moments = (group.ask_at, group.hold_until if holds else None)
        waits = [max(at - time.monotonic(), 0) for at in moments if at]
        return min(waits + [r for r in results if isinstance(r, float)], default=None)

    async def _give_roles(self, group: Group, *, afresh: bool) -> None:
        """A shape can depend on nodes, claims and other pods, so a waiting pod's is renewed."""
        for pod in group.unassigned():
            uid = pod.metadata.uid
            known = uid in group.role_of or uid in group.problems
            if (afresh or not known) and pod.spec.volumes:
                found = await look_up(self._view.client, pod)
                if uid in group.pods:
                    group.claims[uid] = found
        waiting = group.unassigned()
        objection = None
        if group.key.kind != SINGLE and any(map(pod_affinity.has_rules, waiting)):
            objection = pod_affinity.group_objection(waiting)
        for pod in waiting:
            uid = pod.metadata.uid
            if pod.spec.volumes and uid not in group.claims:
                continue  # it has only just come, and so has woken another step
            known = uid in group.role_of or uid in group.problems
            if known and not afresh and not pod_affinity.has_rules(pod):
                continue
            try:
                if objection and pod_affinity.has_rules(pod):
                    raise objection
                group.role_of[uid] = self._role_for(group, pod)
                group.problems.pop(uid, None)
            except InvalidInput as error:
                group.problems[uid] = str(error)
                group.role_of.pop(uid, None)
                self.locks.release(uid)

    def _role_for(self, group: Group, pod: ExternalPod) -> str:
        """Raises InvalidInput with why it cannot be placed now."""
        view, uid = self._view, pod.metadata.uid
        pod_affinity.check_supported(pod)
        found = group.claims.get(uid) or PodClaims()
        if found.problem:
            raise Refused.at((), found.problem)
        bounds = None
        if pod_affinity.has_rules(pod):
            if not self.locks.acquire(pod, group.key):
                raise Refused.at((), "waits for its turn: another pod's place decides its own")
            bounds = pod_affinity.bounds(pod, self._pod_index.placed, view.nodes.objects)
            # Looked at again just before the binding, since other pods have come and gone.
            offered = [view.nodes.objects.get(node) for node in group.offers(uid)]
            if offered and all(node and bounds.admit(node) for node in offered):
                return group.role_of[uid]
        shape = pod_roles.shape(
            view.spec,
            pod.spec,
            pod_roles.request_of(view.spec, pod.spec),
            view.nodes.objects,
            on_spot=conventions.is_preemptible(pod),
            volumes=found.selectors,
            bounds=bounds,
        )
        shape = pod_roles.kept_apart(shape, pod, conventions.job_name(group.key, pod))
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
        snapshot = desired_job.GroupSnapshot(
            group.key, origin, pods, 0 if is_spark else succeeded, stated, group.max_guessed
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
        stuck = group.problems or refused or any(map(pod_affinity.has_rules, waiting))
        slowest = _MAX_RETRY_INTERVAL if stuck else _MAX_ASK_INTERVAL
        if asked or not group.ask_at:
            group.ask_every = min(group.ask_every * 3 or _MIN_ASK_INTERVAL, slowest)
            group.ask_at = time.monotonic() + group.ask_every
        group.ask_at = min(group.ask_at, time.monotonic() + slowest)
