"""The state of one group of external pods, and of the slots that the scheduler gave it."""

from __future__ import annotations

import time
from dataclasses import dataclass, field

from muster.backends.kubernetes.api.objects import Owner
from muster.backends.kubernetes.external.conventions import EXECUTOR, GroupKey, spark_role
from muster.backends.kubernetes.external.desired_job import SPARK_EXECUTORS, Roles
from muster.backends.kubernetes.external.objects import ExternalPod
from muster.backends.kubernetes.pods.pod_status import brief
from muster.model.cluster import split_node_name
from muster.model.state.external import DesiredJob, ExternalAnswer
from muster.model.state.job import Attempt, AttemptEnded, Job, Outcome


@dataclass(slots=True, eq=False)
class Slot:
    attempt: Attempt
    core: bool  # it was placed with its gang, and is filled only if all of that is
    charged: dict[str, int]  # by Kubernetes' names
    given_at: float = field(default_factory=time.monotonic)
    pod: ExternalPod | None = None  # its last known state, from the moment that it is chosen
    bound: bool = False  # or, behind a gate, let through
    moved_to: str | None = None  # by the scheduler that places a pod once it is let through
    start_reported: bool = False
    stop_at: float | None = None
    first_stop_at: float | None = None  # of the stops that a budget has refused since
    deleted_at: float | None = None
    last_notice: str = ""

    @property
    def node(self) -> str:
        return self.moved_to or split_node_name(self.attempt.node)[1]

    def end(self, outcome: Outcome, message: str = "", code: int | None = None) -> AttemptEnded:
        whose = f"(pod {self.pod.key}) " if self.pod and message else ""
        message = brief(whose + message)
        return AttemptEnded(*self.attempt.identity, time.time(), outcome, code, message)


@dataclass(slots=True, eq=False)
class Group:
    key: GroupKey
    pods: dict[str, ExternalPod] = field(default_factory=dict)  # by uid
    slots: dict[str, Slot] = field(default_factory=dict)  # by the attempt's name
    spent: set[str] = field(default_factory=set)  # slots whose end has yet to be stored
    roles: Roles = field(default_factory=Roles)
    role_of: dict[str, str] = field(default_factory=dict)  # by uid
    refused: dict[str, dict[str, str]] = field(default_factory=dict)  # by uid: nodes, and why
    is_constrained: bool = False  # its roles depend on other pods or on volumes
    problems: dict[str, str] = field(default_factory=dict)  # by uid: why a pod has no role
    causes_posted: dict[str, str] = field(default_factory=dict)  # by uid
    job: Job | None = None
    desired: DesiredJob | None = None  # the last that was sent
    answer: ExternalAnswer | None = None
    unanswered: int = 0
    ask_at: float = 0.0  # when to look afresh at the pods that wait, and ask why they do
    ask_every: float = 0.0
    max_guessed: int = SPARK_EXECUTORS
    guessed: bool = False
    hold_until: float | None = None
    dismissed: set[str] = field(default_factory=set)  # uids of pods to delete

    def unassigned(self) -> list[ExternalPod]:
        assigned = {slot.pod.metadata.uid for slot in self.slots.values() if slot.pod}
        left_out = assigned | self.dismissed
        return [pod for uid, pod in self.pods.items() if pod.waiting and uid not in left_out]

    def offers(self, uid: str) -> list[str]:
        """The nodes of the empty slots that a pod could take."""
        role = self.role_of.get(uid)
        return [s.node for s in self.slots.values() if s.pod is None and s.attempt.role == role]

    @staticmethod
    def driver_of(pod: ExternalPod) -> Owner | None:
        owners = pod.metadata.owner_references if spark_role(pod) == EXECUTOR else ()
        return next((owner for owner in owners if owner.kind == "Pod"), None)

    def forget(self, uid: str) -> None:
        for known in (self.pods, self.role_of, self.refused, self.problems, self.causes_posted):
            known.pop(uid, None)
        self.dismissed.discard(uid)


def ending(slot: Slot, pod: ExternalPod) -> AttemptEnded:
    """How a slot ends whose pod has finished or is gone."""
    ends = [end for s in pod.status.container_statuses if (end := s.state.terminated)]
    worst = next((end for end in ends if end.exit_code), None)
    code = worst.exit_code if worst else 0 if ends else None
    disruption = pod.condition("DisruptionTarget")
    if slot.stop_at is not None:
        return slot.end(Outcome.STOPPED, code=code)
    if disruption and disruption.status == "True":
        return slot.end(Outcome.LOST, f"was disrupted: {disruption.message}", code)
    if pod.status.reason:
        return slot.end(Outcome.LOST, f"ended: {pod.status.reason}: {pod.status.message}", code)
    if pod.deleting or not pod.finished:
        return slot.end(Outcome.CANCELLED, "was deleted", code)
    if pod.status.phase == "Succeeded":
        return slot.end(Outcome.SUCCEEDED, "exited with code 0", 0)
    if worst and worst.reason == "OOMKilled":
        return slot.end(Outcome.OUT_OF_MEMORY, "was killed: it ran out of memory", code)
    return slot.end(Outcome.FAILED, f"exited with code {code}" if code else "failed", code)
