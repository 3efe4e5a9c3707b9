"""A job as a submission. `stored` is what `translate` saved of the request."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from typing import Any

from muster.formats.parsing.writing import to_yaml
from muster.model.state.job import Event, Job, JobState, Outcome
from muster.protocols.gateway import ids

_STATES = {
    JobState.QUEUED: "SUBMITTED",
    JobState.STARTING: "SUBMITTED",
    JobState.RUNNING: "RUNNING",
    JobState.SUSPENDED: "SUSPENDED",
    JobState.SUCCEEDED: "COMPLETED",
    JobState.FAILED: "FAILED",
    JobState.CANCELLED: "FAILED",
}
_TERMINATING_STATES = {Outcome.SUCCEEDED: "SUCCEEDING", Outcome.SUSPENDED: "SUSPENDING"}


def state_of(job: Job) -> str:
    if job.ending is not None:
        return _TERMINATING_STATES.get(job.ending, "FAILING")
    return "PENDING_RERUN" if job.state is JobState.QUEUED and job.run else _STATES[job.state]


def status(job: Job, now: float, page: str, *, stale: bool) -> dict[str, Any]:
    """`page` is the job's URL in the web UI. `stale` means that its cluster does not answer."""
    state = state_of(job)
    return _without_nulls(
        creationTime=milliseconds(job.submitted_at),
        applicationState=state,
        applicationErrorMessage=job.reason if state == "FAILED" else None,
        sparkApplicationId=ids.application_id(job.id) if job.run else None,
        executionAttempts=job.run,
        terminationTime=milliseconds(job.finished_at),
        duration=round((job.finished_at or now) * 1000) - round(job.submitted_at * 1000),
        sparkUIUrl=page if state == "RUNNING" else None,
        stale=stale or None,
    )


def summary(job: Job, name: str, stored: Mapping[str, Any]) -> dict[str, Any]:
    """What a list shows besides the status."""
    spec, executors = stored["spec"], job.spec.roles["executor"].replicas.min
    command = job.spec.roles["driver"].command or ()
    conf = dict(word.partition("=")[::2] for word in reversed(command) if word.startswith("spark."))
    cores = _number(spec["driver"].get("cores")) or 1, _number(conf.get("spark.executor.cores"))
    driver, executor = (_number(conf.get(f"spark.{s}.memory")) for s in ("driver", "executor"))
    return _without_nulls(
        submissionId=ids.submission_id(job.id, stored["suffix"]),
        user=job.submitter.user,
        queue=f"root.{job.queue}",
        dagName=(spec["driver"].get("labels") or {}).get("dag_name"),
        applicationName=name or None,
        applicationArguments=spec.get("arguments"),
        sparkVersion=spec["sparkVersion"],
        driverCores=cores[0],
        driverMemoryGB=driver // 1024,
        executorInstances=executors,
        executorCores=cores[1],
        executorMemoryGB=executor // 1024,
        totalCores=cores[0] + executors * cores[1],
        totalMemoryGB=(driver + executors * executor) // 1024,
    )


def description(job: Job, stored: Mapping[str, Any], events: Sequence[Event], reason: str) -> str:
    """`reason` is why the job waits, if it does."""

    def line(at: float, kind: str, message: str) -> str:
        return f"{datetime.fromtimestamp(at, UTC):%Y-%m-%dT%H:%M:%SZ} {kind} {message}"

    lines = ["--- Spark Spec ---", to_yaml(stored["spec"]), "--- Spark Application Events ---"]
    lines.append(line(job.submitted_at, "accepted", f"as Muster job {job.id}"))
    lines += [line(job.submitted_at, "warning", warning) for warning in stored["warnings"]]
    lines += [line(event.at, event.kind, event.message) for event in events]
    lines += [line(events[-1].at, "waiting", reason)] if reason and events else []
    lines.append("--- Spark Driver Events ---")
    if driver := job.attempts.get(("driver", 0)):
        lines.append(line(driver.placed_at, "placed", f"on {driver.node}"))
        if driver.started_at is not None:
            lines.append(line(driver.started_at, "started", f"attempt {driver.number}"))
        if driver.ended_at is not None:
            ending = driver.message or f"exit code {driver.exit_code}"
            lines.append(line(driver.ended_at, str(driver.outcome), ending))
    return "\n".join(lines) + "\n"


def milliseconds(seconds: float | None) -> int | None:
    return None if seconds is None else round(seconds * 1000)


def _number(value: object) -> int:
    """A count of cores, or memory in MiB."""
    digits = str(value).removesuffix("m")
    return int(digits) if digits.isdecimal() else 0


def _without_nulls(**fields: Any) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value is not None}
