"""Reconciles one object: queues it, lets it run while it has allocations, and suspends it again."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial

import msgspec

from muster.backends.kubernetes.admission.adapters import RUNTIMES, PodSet
from muster.backends.kubernetes.admission.workload import Allocation, Workload, desired_job
from muster.backends.kubernetes.api.client import MERGE, METADATA_ONLY
from muster.backends.kubernetes.api.errors import ObjectNotFound
from muster.backends.kubernetes.api.events import post_event
from muster.backends.kubernetes.api.informer import Informer
from muster.backends.kubernetes.api.objects import Object, Pod, Unstructured
from muster.backends.kubernetes.external import pod_roles
from muster.backends.kubernetes.external.objects import ExternalPodSpec
from muster.backends.kubernetes.namespaces import Namespaces
from muster.backends.kubernetes.nodes.inventory import Inventory
from muster.backends.kubernetes.nodes.pod_requests import add, pod_request
from muster.backends.kubernetes.pods import devices, names
from muster.backends.kubernetes.pods.patching import Manifest
from muster.backends.kubernetes.pods.pod_status import brief, start_problem
from muster.backends.kubernetes.view import ClusterView
from muster.model.errors import InvalidInput, without_places
from muster.model.job.resolved import ResolvedRole
from muster.model.state.external import DesiredJob, ExternalAnswer, ExternalPodsChanged
from muster.model.state.job import AttemptEnded, AttemptStarted, Outcome
from muster.model.units import round_duration

CANCELLED = f"{names.PREFIX}cancelled"  # an annotation, with which it stays suspended

_FIRST_ASK, _SLOWEST_ASK, _SLOWEST_RETRY = 2.0, 120.0, 10.0
_LONGEST_PULL = 1800.0
_PODS_MAY_YET_COME = 1.0  # after it is suspended, from a controller that has not seen that


class _PriorityClass(Object):
    value: int = 0
    preemption_policy: str = ""
    global_default: bool = False


class WorkloadReconciler:
    def __init__(
        self,
        view: ClusterView,
        inventory: Inventory,
        namespaces: Namespaces,
        answered: Callable[[Workload, ExternalAnswer], None],
    ) -> None:
        self._view = view
        self._inventory = inventory
        self._namespaces = namespaces
        self._answered = answered  # called on the control loop's thread
        self._classes: Informer[_PriorityClass] | None = None
        self._runtimes: dict[str, Informer[Unstructured]] = {}

    def prepare_for(self, kind: str) -> None:
        watch, path = self._view.watch, "/apis/scheduling.k8s.io/v1/priorityclasses"
        self._classes = self._classes or watch(path, _PriorityClass, optional=True)
        for each in RUNTIMES if kind == "TrainJob" else ():
            self._runtimes[each.name] = watch(each.path(), Unstructured, optional=True)

    def plan(self, workload: Workload) -> None:
        """Work out the job that it asks for, if that may have changed."""
        found = workload.object
        if found is None or CANCELLED in found.metadata.annotations:
            workload.planned = workload.problem = workload.planned_from = None
            return
        try:
            pod_sets = [*workload.adapter.pod_sets(found, self._runtime)]
            inputs = pod_sets, found.metadata.labels, found.metadata.annotations
            if inputs != workload.planned_from:
                workload.planned, workload.problem = self._job_for(workload, pod_sets), None
                workload.planned_from = inputs
            return
        except InvalidInput as error:
            workload.problem = without_places(error)
        except (LookupError, TypeError, ValueError, AttributeError) as error:
            workload.problem = f"Muster cannot read its pods' templates: {error!r}"
        workload.planned = workload.planned_from = None

    def _job_for(self, workload: Workload, pod_sets: list[PodSet]) -> DesiredJob | None:
        assert self._classes is not None
        view, classes = self._view, self._classes.objects.values()
        priorities = {
            name: (each.value, each.preemption_policy)
            for each in classes
            for name in (each.key, *[""] * each.global_default)
        }
        if any(each.spec.get("schedulerName") == view.spec.scheduler_name for each in pod_sets):
            return None  # its pods are queued themselves
        shape_of = partial(self._shape, workload.origin.split()[1])
        return desired_job(workload, pod_sets, self._inventory.queues, shape_of, priorities)

    async def reconcile(self, workload: Workload, pods: Sequence[Pod]) -> float | None:
        """Returns in how many seconds it needs another step."""
        found, ended, wait = workload.object, list[AttemptEnded](), None
        result = found and workload.adapter.result(found)
        if found is None:
            ended = _end(workload, Outcome.CANCELLED, "was deleted with its object")
        elif result:
            outcome = Outcome.SUCCEEDED if result[0] else Outcome.FAILED
            ended = _end(workload, outcome, f"ended with its object: {result[1] or outcome}")
        elif workload.is_stopping or workload.put_back:
            ended, wait = await self._withdraw(workload, pods)
        elif workload.allocations:
            await self._switch(workload, suspend=False)
            ended, wait = self._surplus(workload), self._await_gang(workload, pods)
        elif workload.planned or workload.problem or workload.is_cancelled:
            await self._switch(workload, suspend=True)
        is_wanted = not (result or workload.is_cancelled)
        return min(filter(None, (wait, await self._tell(workload, ended, is_wanted))), default=None)

    def notice_start(self, workload: Workload, allocation: Allocation) -> None:
        pod_set, pod = workload.pod_sets.get(allocation.attempt.role), allocation.pod
        is_up = pod.status.phase != "Pending" if pod else pod_set and not pod_set.is_awaited
        if is_up and not allocation.has_started:
            allocation.has_started, workload.progress_at = True, time.monotonic()
            message = f"pod {pod.key}" if pod else "holds capacity for a pod that is still to come"
            self._inventory.emit(AttemptStarted(*allocation.attempt.identity, time.time(), message))

    async def _switch(self, workload: Workload, *, suspend: bool) -> None:
        found, adapter = workload.object, workload.adapter
        assert found is not None
        meta, patch = found.metadata, adapter.patch(suspend=suspend)
        is_set = adapter.is_suspended(found)
        if workload.switched and workload.switched[1] > meta.generation:  # the watch is behind
            is_set = workload.switched[0]
        patch["metadata"] = {"uid": meta.uid}
        if workload.is_cancelled:
            patch["metadata"]["annotations"] = {CANCELLED: "remove this to queue it again"}
        elif is_set == suspend:
            return
        call = partial(self._view.client.call, content_type=MERGE, accept=METADATA_ONLY)
        try:
            reply = await call("PATCH", adapter.kind.path(found), patch)
        except ObjectNotFound:
            return
        workload.switched = suspend, msgspec.json.decode(reply, type=Object).metadata.generation
        workload.progress_at, workload.cause_posted = time.monotonic(), ""
        if workload.is_cancelled:
            workload.is_cancelled, workload.planned = False, None

    async def _withdraw(
        self, workload: Workload, pods: Sequence[Pod]
    ) -> tuple[list[AttemptEnded], float | None]:
        """Its allocations end once its pods are gone. Any that are stuck count as foreign then."""
        await self._switch(workload, suspend=True)
        grace = workload.job.spec.grace if workload.job else 0
        limit = grace + self._view.spec.stuck_timeout if pods else _PODS_MAY_YET_COME
        if (left := workload.progress_at + limit - time.monotonic()) > 0:
            return [], left
        assert workload.object is not None
        why = workload.put_back or (workload.job.reason if workload.job else "")
        kind = workload.adapter.kind
        await post_event(self._view.client, workload.object, "Suspended", why, kind)
        outcome = Outcome.STOPPED if workload.is_stopping else Outcome.DEFERRED
        return _end(workload, outcome, workload.put_back), None

    def _surplus(self, workload: Workload) -> list[AttemptEnded]:
        """Those that it no longer needs, as when a Job has fewer completions left."""
        if workload.planned is None:
            return []
        extra = Counter(each.attempt.role for each in workload.allocations.values())
        extra.subtract(workload.planned.external.demand)
        unneeded = []
        for each in reversed(workload.allocations.values()):
            if extra[each.attempt.role] > 0 and each.pod is None:
                extra[each.attempt.role] -= 1
                unneeded.append(each)
        is_all = len(unneeded) == len(workload.allocations)
        return [] if is_all else _end(workload, Outcome.SUCCEEDED, "is no longer needed", unneeded)

    def _await_gang(self, workload: Workload, pods: Sequence[Pod]) -> float | None:
        for each in workload.allocations.values():
            self.notice_start(workload, each)
        late = [each for each in workload.allocations.values() if not each.has_started]
        if not late:
            return None
        is_pulling = any(each.pod and not start_problem(each.pod) for each in late)
        limit = _LONGEST_PULL if is_pulling else self._view.spec.start_timeout
        if (left := workload.progress_at + limit - time.monotonic()) > 0:
            return left
        problem = next(filter(None, map(start_problem, pods)), None)
        cause = f"a pod {problem.message}" if problem else f"{len(late)} of its pods did not start"
        workload.put_back = f"did not come up whole in {round_duration(limit)}: {cause}"
        return 0.01

    async def _tell(
        self, workload: Workload, ended: list[AttemptEnded], is_wanted: bool
    ) -> float | None:
        """Tell the control loop what has changed, and the object's owner why it waits."""
        now, desired = time.monotonic(), workload.planned if is_wanted else None
        asks_why = bool(workload.ask_at) and now >= workload.ask_at
        if ended or desired != workload.sent or asks_why or (desired is None and workload.job):
            workload.sent, answer = desired, partial(self._answered, workload)
            workload.unanswered += 1
            why_none = workload.problem or "its object was deleted, or no longer waits"
            self._inventory.emit(
                ExternalPodsChanged(workload.origin, desired, (*ended,), answer, asks_why, why_none)
            )
        if workload.allocations or not (desired or workload.problem) or workload.object is None:
            workload.ask_at = workload.ask_every = 0.0
            workload.answer = None
            return None
        said, problem = workload.answer or ExternalAnswer(None), workload.problem
        is_stuck = problem or said.refused
        if asks_why:  # nodes, queues or the namespace's rules may have changed
            workload.planned_from = None if is_stuck else workload.planned_from
        if asks_why or not workload.ask_at:
            workload.ask_every = min(workload.ask_every * 3 or _FIRST_ASK, _SLOWEST_ASK)
            workload.ask_at = now + workload.ask_every
        workload.ask_at = min(workload.ask_at, now + (_SLOWEST_RETRY if is_stuck else _SLOWEST_ASK))
        if (reason := problem or said.reason) and workload.cause_posted != (problem or said.cause):
            workload.cause_posted, kind = problem or said.cause, workload.adapter.kind
            word = "Refused" if is_stuck else "Queued"
            await post_event(self._view.client, workload.object, word, reason, kind)
        return max(workload.ask_at - time.monotonic(), 0.01)

    def _shape(self, namespace: str, spec: Manifest) -> ResolvedRole:
        sized = self._namespaces.rules(namespace).sized({"spec": spec})["spec"]
        request = pod_request(pod := msgspec.convert(sized, ExternalPodSpec))
        add(request, self._inventory.dynamic.claimed(namespace, pod.resource_claims))
        cluster, nodes = self._view.spec, self._view.nodes.objects
        request = devices.from_kubernetes(cluster, request)
        return pod_roles.shape(cluster, pod, request, nodes, on_spot=True)

    def _runtime(self, kind: str, key: str) -> Unstructured | None:
        return self._runtimes[kind].objects.get(key) if kind in self._runtimes else None


def _end(
    workload: Workload, outcome: Outcome, message: str, some: list[Allocation] | None = None
) -> list[AttemptEnded]:
    attempts = [each.attempt for each in (workload.allocations.values() if some is None else some)]
    for attempt in attempts:
        del workload.allocations[attempt.name]
        workload.spent.add(attempt.name)
    if some is None:
        workload.is_stopping, workload.put_back = False, ""
    code = {Outcome.SUCCEEDED: 0, Outcome.FAILED: 1}.get(outcome)
    return [AttemptEnded(*a.identity, time.time(), outcome, code, brief(message)) for a in attempts]
