"""Reads a pod's status: whether it started, what blocks its start, and how and why it ended."""

from __future__ import annotations

import re
from dataclasses import dataclass

from muster.backends.kubernetes.api.objects import ContainerStatus, Pod, Terminated
from muster.backends.kubernetes.pods import names
from muster.model.state import leftovers
from muster.model.state.job import Outcome

DELETED = "lost its pod, which was deleted from outside Muster"

# What run.sh leaves in the termination message.
_INTERRUPTED = "muster-interrupted"
_TIMED_OUT = "muster-interrupted: timeout"
_REFUSED = "muster-refused: "
_BROKEN = "muster-broken: "
_LEFT = "muster-left: "

_NO_PEER = 69  # how prepare.sh ends when a peer's name never resolves

_DISRUPTIONS = {
    "EvictionByEvictionAPI": "was evicted, as when a node is drained",
    "PreemptionByScheduler": "was preempted by another scheduler",
    "DeletionByTaintManager": "was evicted by a taint on its node",
    "DeletionByPodGC": "was lost with its node",
    "TerminationByKubelet": "was stopped by its node",
}
_PULL_ERRORS = ("ErrImagePull", "ImagePullBackOff", "ImageInspectError", "RegistryUnavailable")
_HOPELESS = ("InvalidImageName", "ErrImageNeverPull")
_ROUTINE = ("", "ContainerCreating", "PodInitializing")
_OWN_STORAGE_LIMIT = re.compile(r"exceed(s|ed) (the|its) .*limit", re.IGNORECASE)
_MISSING_OBJECT = re.compile(r'(secret|configmap|persistentvolumeclaim)s? "[^"]*" not found', re.I)
_MAX_MESSAGE_LENGTH = 600


@dataclass(frozen=True, slots=True)
class Termination:
    outcome: Outcome
    message: str = ""
    exit_code: int | None = None
    at: float | None = None
    node_is_broken: bool = False


@dataclass(frozen=True, slots=True)
class StartProblem:
    """Something that keeps a pod from starting. It may pass."""

    kind: str  # stays the same while Kubernetes retries and rewords
    message: str
    outcome: Outcome  # if it does not pass
    hopeless: bool = False
    container: str = ""


def started_at(pod: Pod, container: str = names.MAIN) -> float | None:
    state = pod.state_of(container)
    ran = state.running or state.terminated
    # A container that could not be started has a start time of zero.
    return (ran.started_at.timestamp() or None) if ran and ran.started_at else None


def ending(pod: Pod, stopped: bool) -> Termination:
    """How a pod that is over ended. `stopped` says that Muster asked for that."""
    main = pod.state_of(names.MAIN).terminated
    if main is not None and started_at(pod) is None and main.reason != "StartError":
        main = None  # made up by the kubelet, for a container that never ran
    code = main.exit_code if main and "Unknown" not in main.reason else None
    at = main.finished_at.timestamp() if main and main.finished_at and code is not None else None
    if main is not None and code is not None and not _interrupted(pod, main):
        return _own_end(main, at)
    if stopped:
        return Termination(Outcome.STOPPED, "", code, at)
    outcome, message = _outside_cause(pod)
    return Termination(outcome, brief(message), code, at)


def start_problem(pod: Pod, warning: str = "") -> StartProblem | None:
    """`warning` is the pod's latest warning event, where alone a failed mount shows."""
    statuses = pod.status.init_container_statuses + pod.status.container_statuses
    for status in statuses:
        waiting = status.state.waiting
        if waiting is None or waiting.reason in _ROUTINE:
            continue
        detail = brief(f"{waiting.reason}: {waiting.message}")
        if waiting.reason in _PULL_ERRORS or waiting.reason in _HOPELESS:
            whose = "the helper image" if status.name == names.HELPER else "the image"
            message = f"cannot pull {whose} {status.image}: {detail}"
            kind, hopeless = f"{status.name} image", waiting.reason in _HOPELESS
            return StartProblem(kind, message, Outcome.CANNOT_START, hopeless, status.name)
        own = waiting.reason in ("CreateContainerConfigError", "CrashLoopBackOff")
        message = f"cannot start the container {status.name}: {detail}"
        return StartProblem(waiting.reason, message, Outcome.CANNOT_START if own else Outcome.LOST)
    scheduled = pod.condition("PodScheduled")
    if scheduled and scheduled.status == "False":
        return _waiting_for("schedule", f"is held back by Kubernetes: {scheduled.message}")
    if warning and not any(s.state.running or s.state.terminated for s in statuses):
        return _waiting_for("warning", f"cannot be set up: {warning}")
    return None


def has_passed(earlier: StartProblem, pod: Pod) -> bool:
    """For a pod that shows no problem now. Between two tries at an image, it shows none either."""
    state = pod.state_of(earlier.container)
    return not earlier.container or state.waiting is None


def refusal(message: str) -> Termination:
    """The end of a task whose pod the API server would not take."""
    # The first account of a new namespace appears a moment after the namespace.
    transient = "exceeded quota" in message or 'serviceaccount "default" not found' in message
    outcome = Outcome.DEFERRED if transient else Outcome.CANNOT_START
    return Termination(outcome, f"was refused by Kubernetes: {brief(message)}")


def failed_init_container(pod: Pod) -> ContainerStatus | None:
    if pod.deleting or started_at(pod) is not None:
        return None
    sidecars = {c.name for c in pod.spec.init_containers if c.restart_policy == "Always"}
    for status in pod.status.init_container_statuses:
        end = status.state.terminated
        if end and end.exit_code and "Unknown" not in end.reason and status.name not in sidecars:
            return status
    return None


def brief(message: str) -> str:
    text = " ".join(message.split())
    return text if len(text) <= _MAX_MESSAGE_LENGTH else f"{text[: _MAX_MESSAGE_LENGTH - 3]}..."


def _waiting_for(kind: str, message: str) -> StartProblem:
    own = _MISSING_OBJECT.search(message) is not None
    return StartProblem(kind, brief(message), Outcome.CANNOT_START if own else Outcome.LOST)


def _interrupted(pod: Pod, main: Terminated) -> bool:
    """Whether it was told to end. A task that then exits 0 has not finished its work."""
    if main.message.startswith(_INTERRUPTED):
        return True
    if pod.status.reason in ("Evicted", "DeadlineExceeded", "Terminated", "Preempting"):
        return True
    meta = pod.metadata
    if meta.deletion_timestamp is None or main.finished_at is None:
        return False
    deleted_at = meta.deletion_timestamp.timestamp() - (meta.deletion_grace_period_seconds or 0)
    # Times are in whole seconds. Within the same one, only a signal counts as the deletion's work.
    lead = main.finished_at.timestamp() - deleted_at
    return lead > 0 or (lead == 0 and main.exit_code in (137, 143))


def _own_end(main: Terminated, at: float | None) -> Termination:
    code = main.exit_code
    if code == 0:
        left = main.message.partition(_LEFT)[2].splitlines()
        return Termination(
            Outcome.SUCCEEDED, leftovers.with_note("exited with code 0", left), 0, at
        )
    if main.message.startswith(_BROKEN):
        problem = brief(main.message.removeprefix(_BROKEN))
        return Termination(Outcome.LOST, f"met a broken node: {problem}", code, at, True)
    if main.reason == "OOMKilled":
        return Termination(Outcome.OUT_OF_MEMORY, "was killed: it ran out of memory", code, at)
    if main.reason == "StartError" or main.message.startswith(_REFUSED):
        problem = brief(main.message.removeprefix(_REFUSED))
        return Termination(Outcome.CANNOT_START, f"could not start: {problem}", code, at)
    log_tail = f": {brief(main.message)}" if main.message.strip() else ""
    return Termination(Outcome.FAILED, f"exited with code {code}{log_tail}", code, at)


def _outside_cause(pod: Pod) -> tuple[Outcome, str]:
    status, node = pod.status, pod.spec.node_name
    disruption = pod.condition("DisruptionTarget")
    main = pod.state_of(names.MAIN).terminated
    if status.reason == "DeadlineExceeded" or (main and main.message.startswith(_TIMED_OUT)):
        return Outcome.TIMED_OUT, "reached its timeout"
    if status.reason == "Evicted":
        own = disruption is None and _OWN_STORAGE_LIMIT.search(status.message) is not None
        return Outcome.FAILED if own else Outcome.LOST, f"was evicted from {node}: {status.message}"
    if disruption and disruption.status == "True":
        cause = _DISRUPTIONS.get(disruption.reason, "was disrupted")
        return Outcome.LOST, f"{cause} ({node}: {disruption.message})"
    if status.reason:
        return Outcome.LOST, f"was refused by {node}: {status.reason}: {status.message}"
    if (init := failed_init_container(pod)) and (end := init.state.terminated):
        if init.name == names.HELPER and end.exit_code == _NO_PEER:
            # As when a framework gives up on a peer. The next run would most likely wait as long.
            return Outcome.FAILED, f"did not start: {end.message}"
        outcome = Outcome.LOST if init.name == names.HELPER else Outcome.FAILED
        message = f"its init container {init.name} exited with code {end.exit_code}"
        return outcome, f"did not start: {message} {end.message}"
    if pod.deleting or not pod.finished:
        return Outcome.LOST, DELETED
    return Outcome.LOST, f"lost its container on {node}, as when a node restarts"
