"""What the backend remembers about one live attempt. All of it can be rebuilt after a restart."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from muster.backends.kubernetes.api.objects import Pod
from muster.backends.kubernetes.logs.log_capture import Log
from muster.backends.kubernetes.pods.pod_status import StartProblem, Termination
from muster.model.launch import Launch
from muster.model.state.job import Attempt, Job, Usage


@dataclass(frozen=True, slots=True)
class StartRequest:
    """What it takes to make a task's pod."""

    launch: Launch
    namespace: str
    peers: tuple[str, ...]  # the hostnames to wait for
    code: Path | None
    secrets: Mapping[str, str] = field(default_factory=dict, repr=False)
    check: str | None = None  # its queue's


@dataclass(slots=True, eq=False)
class Task:
    """Of `job` and `attempt`, read only what never changes: the control loop owns them."""

    job: Job
    attempt: Attempt
    name: str  # of its pod
    node: str  # as the cluster calls it
    charged: Mapping[str, int]  # in Kubernetes' terms
    timeout: float | None = None  # its job's, as last committed
    has_run: bool = False
    maybe_created: bool = False  # by this server or an earlier one
    request: StartRequest | None = None  # until its pod has started
    sent_at: float | None = None  # when this server last asked for the pod, to some effect
    pod: Pod | None = None  # as last seen, even if it has gone since
    log: Log | None = None

    code_delivered: bool = False
    secrets_delivered: bool = False
    delivery_failures: int = 0
    skips_peer_wait: bool = False  # a peer has finished, and so will never resolve
    peer_wait_ended: bool = False
    warning: str = ""
    helper_since: float | None = None  # when its init container was first seen to run
    problem: StartProblem | None = None
    problem_since: float = 0.0
    last_delay: str = ""
    reclaim_reported: bool = False
    start_reported: bool = False
    ready_reported: bool = False

    stop_at: float | None = None  # when it was told to stop
    first_stop_at: float | None = None  # of the stops that a budget has refused since
    was_cut_off: bool = False  # its node was down when its job needed it to stop
    evict: bool = False  # it is being preempted, so disruption budgets have a say
    deleted_at: float | None = None  # when Muster deleted its pod, or first saw that someone had
    verdict: Termination | None = None  # settled before its pod is over
    ending: Termination | None = None  # reported, but perhaps not yet stored
    usage: Usage | None = None  # at its end

    def __repr__(self) -> str:
        """Its fields hold the job's environment, which does not belong in a log."""
        return self.name
