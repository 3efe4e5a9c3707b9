"""One step for one group: look at its pods, fill its seats, and tell the control loop."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Callable

from muster.backends.kubernetes.api.errors import ApiError
from muster.backends.kubernetes.api.objects import pod_path
from muster.backends.kubernetes.external import (
    conventions,
    desired_job,
    pod_affinity,
    pod_roles,
    volume_binding,
    writes,
)
from muster.backends.kubernetes.external.binding import Binder
from muster.backends.kubernetes.external.conventions import SINGLE, GroupKey
from muster.backends.kubernetes.external.group import Group
from muster.backends.kubernetes.external.objects import ExternalPod, PodGroup
from muster.backends.kubernetes.external.pod_index import PodIndex, Turns
from muster.backends.kubernetes.nodes.inventory import Inventory
from muster.backends.kubernetes.view import ClusterView
from muster.model.errors import InvalidInput, Refused
from muster.model.state.external import ExternalAnswer, ExternalPodsChanged
from muster.model.state.job import AttemptEnded

_FIRST_ASK, _SLOWEST_ASK = 1.0, 120.0
_SLOWEST_RETRY = 10.0  # for what no watch reports: a claim's binding, or an end to a refusal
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
        self.turns = Turns(view, wake)
        self._census = PodIndex(view)
        self._view = view
        self._inventory = inventory
        self._answered = answered  # called on the control loop's thread
        self._seating = Binder(view, inventory.tell)

    async def take(self, group: Group, origin: str, stated: PodGroup | None) -> float | None:
        """Returns in how many seconds the group needs another step."""
        asks_why = bool(group.ask_at) and time.monotonic() >= group.ask_at
        await self._remove_unwanted(group)
        await self._give_roles(group, afresh=asks_why)
        ended = self._close(group, self._seating.match(group))
        results = await self._seating.advance(group)
        ended += self._close(group, [r for r in results if isinstance(r, AttemptEnded)])

        plan = self._plan(group, origin, stated)
        ended += self._close(group, self._seating.surplus(group, plan.held if plan else {}))
        wish = plan.wish if plan else None
        if ended or wish != group.wish or asks_why or (wish is None and group.job):
            group.wish = wish
            group.unanswered += 1
            answer = lambda answer: self._answered(group, answer)  # noqa: E731
            self._inventory.tell(ExternalPodsChanged(origin, wish, tuple(ended), answer, asks_why))
        await self._explain(group)

        self._time_next_question(group, asked=asks_why)
        holds = any(desired_job.is_held(seat.attempt.role) for seat in group.seats.values())
        moments = (group.ask_at, group.hold_until if holds else None)
        waits = [max(at - time.monotonic(), 0) for at in moments if at]
        return min(waits + [r for r in results if isinstance(r, float)], default=None)

    async def _give_roles(self, group: Group, *, afresh: bool) -> None:
        """A shape can depend on nodes, claims and other pods, so a waiting pod's is renewed."""
        for pod in group.unseated():
            uid = pod.metadata.uid
            known = uid in group.role_of or uid in group.problems
            if (afresh or not known) and pod.spec.volumes:
                found = await volume_binding.look_up(self._view.client, pod)
                if uid in group.pods:
                    group.claims[uid] = found
        waiting = group.unseated()
        objection = _objection(group, waiting)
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
                self.turns.give_up(uid)

    def _role_for(self, group: Group, pod: ExternalPod) -> str:
        """Raises InvalidInput with why it cannot be placed now."""
        view, uid = self._view, pod.metadata.uid
        pod_affinity.check_supported(pod)
        found = group.claims.get(uid) or volume_binding.VolumeBinder()
        if found.problem:
            raise Refused.at((), found.problem)
        bounds = None
        if pod_affinity.has_rules(pod):
            if not self.turns.take(pod, group.key):
                raise Refused.at((), "waits for its turn: another pod's place decides its own")
            bounds = pod_affinity.bounds(pod, self._census.placed, view.nodes.objects)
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
        pods = [(seat.pod, seat.attempt.role) for seat in group.seats.values() if seat.pod]
        waiting = [pod for pod in group.unseated() if pod.metadata.uid in group.role_of]
        pods += [(pod, group.role_of[pod.metadata.uid]) for pod in waiting]
        if not pods:
            return None
        is_spark = any(map(conventions.spark_role, group.pods.values()))
        succeeded = sum(pod.status.phase == "Succeeded" for pod in group.pods.values())
        party = desired_job.GroupSnapshot(
            group.key, origin, pods, 0 if is_spark else succeeded, stated, group.most_guessed
        )
        try:
            plan = desired_job.plan(self._view.spec, self._view.nodes.objects, party, group.roles)
        except InvalidInput as error:
            group.answer = ExternalAnswer(group.job, str(error), str(error), refused=True)
            return None
        if plan.guessed and len(pods) > 1 and group.hold_until is not None:
            group.hold_until = min(group.hold_until, time.monotonic() + _STRAGGLERS)
        group.guessed = plan.guessed
        return plan

    def _close(self, group: Group, ends: list[AttemptEnded]) -> list[AttemptEnded]:
        identities = {(end.job, end.role, end.index, end.number) for end in ends}
        for seat in [seat for seat in group.seats.values() if seat.attempt.identity in identities]:
            del group.seats[seat.attempt.name]
            group.spent.add(seat.attempt.name)
            if seat.pod:
                self._inventory.recount(seat.pod)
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
        executor = next(
            (p for p in group.pods.values() if group.driver_of(p) and not p.finished), None
        )
        if executor is None or (owner := group.driver_of(executor)) is None:
            return False
        namespace = group.key.namespace
        driver = self._view.pods.objects.get(f"{namespace}/{owner.name}")
        if driver is not None and driver.metadata.uid == owner.uid:
            return driver.finished
        try:  # this watch may be behind the one that showed the executor
            found = await self._view.client.get(pod_path(namespace, owner.name))
        except ApiError as error:
            return error.not_found
        return bool(found["metadata"]["uid"] != owner.uid)

    async def _explain(self, group: Group) -> None:
        def post(pod: ExternalPod) -> asyncio.Future[None] | None:
            uid, answer = pod.metadata.uid, group.answer or ExternalAnswer(None)
            problem = group.problems.get(uid)
            reason, cause = (problem, problem) if problem else (answer.reason, answer.cause)
            if not reason or group.causes_told.get(uid) == cause:
                return None
            group.causes_told[uid] = cause
            kind = "FailedScheduling" if problem or answer.refused else "Queued"
            return asyncio.ensure_future(writes.post_event(self._view.client, pod, kind, reason))

        await asyncio.gather(*filter(None, map(post, group.unseated())))

    def _time_next_question(self, group: Group, *, asked: bool) -> None:
        waiting = group.unseated()
        if not waiting:
            group.ask_at = group.ask_every = 0.0
            group.answer = None
            return
        refused = group.answer and group.answer.refused
        stuck = group.problems or refused or any(map(pod_affinity.has_rules, waiting))
        slowest = _SLOWEST_RETRY if stuck else _SLOWEST_ASK
        if asked or not group.ask_at:
            group.ask_every = min(group.ask_every * 3 or _FIRST_ASK, slowest)
            group.ask_at = time.monotonic() + group.ask_every
        group.ask_at = min(group.ask_at, time.monotonic() + slowest)


def _objection(group: Group, waiting: list[ExternalPod]) -> Refused | None:
    if group.key.kind == SINGLE or not any(map(pod_affinity.has_rules, waiting)):
        return None
    try:
        pod_affinity.check_group(waiting)
    except Refused as error:
        return error
    return None
