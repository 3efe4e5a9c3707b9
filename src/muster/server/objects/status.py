"""The status that an object shows for its job or queue."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any

from muster.backends.kubernetes.api import events
from muster.backends.kubernetes.api.objects import Unstructured
from muster.model.state.job import AttemptState, Job, JobState, Outcome

REFUSED = "refused"

Status = dict[str, Any]

_VOLCANO_PHASES = {
    "running": "Running",
    "suspended": "Aborted",
    "succeeded": "Completed",
    "failed": "Failed",
    "cancelled": "Terminated",
}


@dataclass(frozen=True, slots=True)
class Standing:
    """How a job stands, or why there is none."""

    state: str
    reason: str
    cause: str = ""  # stays the same while the reason's numbers change
    id: str | None = None
    queue: str | None = None
    exit_code: int | None = None
    started_at: float | None = None
    finished_at: float | None = None
    retries: int = 0
    minimum: int = 0
    tasks: Counter[str] = field(default_factory=Counter)  # by a pod's phase
    is_endless: bool = False


def standing_of(job: Job, reason: str, cause: str = "") -> Standing:
    phases = {AttemptState.STARTING: "pending", AttemptState.STOPPING: "terminating"}
    ends = {Outcome.SUCCEEDED: "succeeded", Outcome.FAILED: "failed", None: "running"}
    tasks = Counter(phases.get(a.state) or ends.get(a.outcome, "") for a in job.attempts.values())
    return Standing(
        job.state.value, reason, cause, job.id, job.queue, job.exit_code, job.started_at,
        job.finished_at, job.retries_used, job.spec.min_tasks, tasks,
        bool(job.spec.schedule or job.spec.is_service),
    )  # fmt: skip


def of_job(found: Unstructured, now: Standing) -> Status:
    """The conditions are those of a batch Job, and those that Flux's kstatus reads."""
    is_ready = now.state == JobState.SUCCEEDED or (now.is_endless and now.state == JobState.RUNNING)
    has_failed = now.state in (JobState.FAILED, JobState.CANCELLED)
    is_stalled = has_failed or now.state == REFUSED
    facts = {
        "Running": now.state == JobState.RUNNING,
        "Complete": now.state == JobState.SUCCEEDED,
        "Failed": has_failed,
        "Ready": is_ready,
        "Reconciling": not (is_ready or is_stalled),
        "Stalled": is_stalled,
    }
    return {
        "id": now.id,
        "queue": now.queue,
        "state": now.state,
        "reason": now.reason or None,
        "exitCode": now.exit_code,
        "startTime": _time(now.started_at),
        "completionTime": _time(now.finished_at),
        **_conditions(found, facts, now.state.capitalize(), now.reason),
    }


def of_queue(found: Unstructured, problem: str | None, running: int, waiting: int) -> Status:
    facts = {"Ready": problem is None, "Stalled": problem is not None}
    conditions = _conditions(found, facts, "Refused" if problem else "Applied", problem or "")
    return {"reason": problem, "running": running, "waiting": waiting, **conditions}


def of_volcano_job(found: Unstructured, now: Standing) -> Status:
    phase, before = _VOLCANO_PHASES.get(now.state, "Pending"), found.status.get("state") or {}
    is_new = before.get("phase") != phase
    since = events.now() if is_new else before.get("lastTransitionTime")
    history = [*found.status.get("conditions", ())[-20:]]
    ran = now.finished_at and now.started_at and f"{now.finished_at - now.started_at:.0f}s"
    counted = ("pending", "running", "succeeded", "failed", "terminating")
    return {
        "state": {
            "phase": phase,
            "reason": now.state.capitalize(),
            "message": now.reason,
            "lastTransitionTime": since,
        },
        "conditions": history + [{"status": phase, "lastTransitionTime": since}] * is_new,
        "minAvailable": found.spec.get("minAvailable") or now.minimum,
        "retryCount": now.retries,
        "runningDuration": ran or None,
        "controlledResources": now.id and {"muster.dev/job": now.id},
        **{name: now.tasks[name] for name in counted},
    }


def of_volcano_queue(found: Unstructured, running: int, waiting: int) -> Status:
    return {"state": found.status.get("state") or "Open", "running": running, "pending": waiting}


def job_id(found: Unstructured) -> str | None:
    made: dict[str, str] = found.status.get("controlledResources") or {}
    return found.status.get("id") or made.get("muster.dev/job")


def ended_at(found: Unstructured) -> float | None:
    """When it finished, if its status says that it has."""
    state = found.status.get("state")
    if isinstance(state, dict) and state.get("phase") in ("Completed", "Failed", "Terminated"):
        return datetime.fromisoformat(state.get("lastTransitionTime") or events.now()).timestamp()
    written = found.status.get("completionTime")
    return datetime.fromisoformat(written).timestamp() if written else None


def differs(found: Unstructured, status: Status) -> bool:
    return any(found.status.get(name) != value for name, value in status.items())


def _conditions(found: Unstructured, facts: dict[str, bool], reason: str, message: str) -> Status:
    before = {(c["type"], c["status"]): c for c in found.status.get("conditions", ())}
    return {
        "observedGeneration": found.metadata.generation,
        "conditions": [
            {
                "type": name,
                "status": str(holds),
                "reason": reason,
                "message": message if holds else "",
                "lastTransitionTime": before.get((name, str(holds)), {}).get("lastTransitionTime")
                or events.now(),
            }
            for name, holds in facts.items()
        ],
    }


def _time(at: float | None) -> str | None:
    return None if at is None else datetime.fromtimestamp(at, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
