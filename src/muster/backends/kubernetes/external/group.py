"""What is remembered of one group of guests and its seats."""

from __future__ import annotations

import time
from dataclasses import dataclass, field

from muster.backends.kubernetes.api.objects import Owner
from muster.backends.kubernetes.external.conventions import EXECUTOR, GroupKey, spark_role
from muster.backends.kubernetes.external.desired_job import Roles
from muster.backends.kubernetes.external.objects import ExternalPod
from muster.backends.kubernetes.external.reserved_capacity import SPARK_EXECUTORS
from muster.backends.kubernetes.external.volume_binding import VolumeBinder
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
    bound: bool = False
    start_told: bool = False
    stop_at: float | None = None
    deleted_at: float | None = None
    notice_told: str = ""

    @property
    def node(self) -> str:
        return split_node_name(self.attempt.node)[1]

    def end(self, outcome: Outcome, message: str = "", code: int | None = None) -> AttemptEnded:
        whose = f"(pod {self.pod.key}) " if self.pod and message else ""
        return AttemptEnded(
            *self.attempt.identity, time.time(), outcome, code, brief(whose + message)
        )


@dataclass(slots=True, eq=False)
class Group:
    key: GroupKey
    pods: dict[str, ExternalPod] = field(default_factory=dict)  # by uid
    seats: dict[str, Slot] = field(default_factory=dict)  # by the attempt's name
    spent: set[str] = field(default_factory=set)  # seats whose end has yet to be stored
    roles: Roles = field(default_factory=Roles)
    role_of: dict[str, str] = field(default_factory=dict)  # by uid
    claims: dict[str, VolumeBinder] = field(default_factory=dict)  # by uid
    problems: dict[str, str] = field(default_factory=dict)  # by uid: why a pod has no role
    causes_told: dict[str, str] = field(default_factory=dict)  # by uid
    job: Job | None = None
    wish: DesiredJob | None = None  # the last that was sent
    answer: ExternalAnswer | None = None
    unanswered: int = 0
    ask_at: float = 0.0  # when to look afresh at the pods that wait, and ask why they do
    ask_every: float = 0.0
    most_guessed: int = SPARK_EXECUTORS
    guessed: bool = False
    hold_until: float | None = None
    dismissed: set[str] = field(default_factory=set)  # uids of pods to delete

    def unseated(self) -> list[ExternalPod]:
        seated = {seat.pod.metadata.uid for seat in self.seats.values() if seat.pod}
        left_out = seated | self.dismissed
        return [pod for uid, pod in self.pods.items() if pod.waiting and uid not in left_out]

    def offers(self, uid: str) -> list[str]:
        """The nodes of the empty seats that a pod could take."""
        role = self.role_of.get(uid)
        return [s.node for s in self.seats.values() if s.pod is None and s.attempt.role == role]

    @staticmethod
    def driver_of(pod: ExternalPod) -> Owner | None:
        owners = pod.metadata.owner_references if spark_role(pod) == EXECUTOR else ()
        return next((owner for owner in owners if owner.kind == "Pod"), None)

    def forget(self, uid: str) -> None:
        for known in (self.pods, self.role_of, self.claims, self.problems, self.causes_told):
            known.pop(uid, None)
        self.dismissed.discard(uid)


def ending(seat: Slot, pod: ExternalPod) -> AttemptEnded:
    """How a seat ends whose pod has finished or is gone."""
    ends = [end for s in pod.status.container_statuses if (end := s.state.terminated)]
    worst = next((end for end in ends if end.exit_code), None)
    code = worst.exit_code if worst else 0 if ends else None
    disruption = pod.condition("DisruptionTarget")
    if seat.stop_at is not None:
        return seat.end(Outcome.STOPPED, code=code)
    if disruption and disruption.status == "True":
        return seat.end(Outcome.LOST, f"was disrupted: {disruption.message}", code)
    if pod.status.reason:
        return seat.end(Outcome.LOST, f"ended: {pod.status.reason}: {pod.status.message}", code)
    if pod.deleting or not pod.finished:
        return seat.end(Outcome.CANCELLED, "was deleted", code)
    if pod.status.phase == "Succeeded":
        return seat.end(Outcome.SUCCEEDED, "exited with code 0", 0)
    if worst and worst.reason == "OOMKilled":
        return seat.end(Outcome.OUT_OF_MEMORY, "was killed: it ran out of memory", code)
    return seat.end(Outcome.FAILED, f"exited with code {code}" if code else "failed", code)
