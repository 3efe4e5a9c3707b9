"""A job as a task."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from enum import StrEnum
from itertools import pairwise
from typing import Any

from muster.model.state.job import Attempt, Job, JobState, Outcome
from muster.protocols.tes.task import TesTask

_SYSTEM_FAILURE = 74  # of the stager, and of `fail` in steps.sh

Run = Sequence[tuple[Attempt, str]]  # each stage's attempt, with the end of its log


class TesView(StrEnum):
    MINIMAL = "MINIMAL"
    BASIC = "BASIC"
    FULL = "FULL"


class TesState(StrEnum):
    UNKNOWN = "UNKNOWN"
    QUEUED = "QUEUED"
    INITIALIZING = "INITIALIZING"
    RUNNING = "RUNNING"
    PAUSED = "PAUSED"
    COMPLETE = "COMPLETE"
    EXECUTOR_ERROR = "EXECUTOR_ERROR"
    SYSTEM_ERROR = "SYSTEM_ERROR"
    CANCELED = "CANCELED"
    PREEMPTED = "PREEMPTED"  # never: a preempted job is queued again
    CANCELING = "CANCELING"


_STATES = {
    JobState.QUEUED: TesState.QUEUED,
    JobState.STARTING: TesState.INITIALIZING,
    JobState.RUNNING: TesState.RUNNING,
    JobState.SUSPENDED: TesState.PAUSED,
    JobState.SUCCEEDED: TesState.COMPLETE,
    JobState.FAILED: TesState.EXECUTOR_ERROR,
    JobState.CANCELLED: TesState.CANCELED,
}


def state_of(job: Job) -> TesState:
    if job.ending is Outcome.CANCELLED and not job.state.finished:
        return TesState.CANCELING
    if job.state is JobState.FAILED and _is_system_error(job):
        return TesState.SYSTEM_ERROR
    return _STATES[job.state]


def job_states(state: TesState | None) -> list[JobState]:
    """The job states that map to this task state."""
    if state is None:
        return list(JobState)
    if state is TesState.CANCELING:
        return [each for each in JobState if not each.finished]
    state = TesState.EXECUTOR_ERROR if state is TesState.SYSTEM_ERROR else state
    return [each for each, shown in _STATES.items() if shown is state]


def minimal(job: Job) -> dict[str, Any]:
    return {"id": job.id, "state": state_of(job)}


def detailed(
    job: Job, sent: Mapping[str, Any], runs: Sequence[Run], warnings: Sequence[str], view: TesView
) -> dict[str, Any]:
    """`sent` is the task as it was submitted, and `warnings` are for its last system log."""
    task = TesTask.parse(sent)
    logs = [_task_log(task, run, view) for run in runs] or [{"logs": [], "outputs": []}]
    shown = {**sent, **minimal(job), "creation_time": _time(job.submitted_at), "logs": logs}
    if view is TesView.FULL:
        logs[-1]["system_logs"] = [*warnings, *logs[-1].get("system_logs", ())]
    elif "inputs" in sent:
        inputs = ({k: v for k, v in each.items() if k != "content"} for each in sent["inputs"])
        shown["inputs"] = list(inputs)
    return shown


def _is_system_error(job: Job) -> bool:
    return job.started_at is None or job.losses > 0 or job.exit_code in (None, _SYSTEM_FAILURE)


def _task_log(task: TesTask, run: Run, view: TesView) -> dict[str, Any]:
    parsed = ParsedLog()
    for _, log in run:
        parsed.read(log)
    first, last = run[0][0], run[-1][0]
    entry: dict[str, Any] = {
        "start_time": _time(first.started_at or first.placed_at),
        "metadata": {"node": last.node},
        "logs": [_executor_log(parsed, number, view) for number in sorted(parsed.ends)],
        "outputs": _outputs(task, parsed) if last.outcome is Outcome.SUCCEEDED else [],
    }
    if last.ended_at is not None:
        entry["end_time"] = _time(last.ended_at)
    if view is TesView.FULL:
        entry["system_logs"] = [*parsed.problems, *filter(None, [last.message])]
    return entry


def _executor_log(parsed: ParsedLog, number: int, view: TesView) -> dict[str, Any]:
    start, end, code = parsed.ends[number]
    entry = {"start_time": _time(start), "end_time": _time(end), "exit_code": code}
    streams = {
        "stdout": parsed.stdout.get(number, ""),
        "stderr": parsed.stderr.get(number, ""),
    }
    return entry | streams if view is TesView.FULL else entry


def _outputs(task: TesTask, parsed: ParsedLog) -> list[dict[str, str]]:
    found = []
    for number, output in enumerate(task.outputs):
        for path, size in sorted(parsed.files.get(number, {}).items()):
            below = path.removeprefix(output.prefix).lstrip("/")
            url = f"{output.url.rstrip('/')}/{below}" if below else output.url
            found.append({"url": url, "path": path, "size_bytes": str(size)})
    return found


def _time(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="seconds")


_MAX_STREAM = 65536
_MARKER = re.compile(
    r"\nmuster: (?:executor (?P<number>\d{1,3}) (?P<stream>starts at \d+|wrote)"
    r"|(?P<ends>executor \d+ ran from .*)"
    r"|output (?P<output>\d{1,5}) has"
    r"|the task cannot go on: (?P<problem>.*))\n"
)
_END = re.compile(r"executor (\d{1,3}) ran from (\d{1,10}) to (\d{1,10}), exit code (\d{1,3})")
_SIZE = re.compile(r"^ *(\d{1,18}) (/.*)$", re.MULTILINE)


@dataclass(slots=True)
class ParsedLog:
    """What `steps.sh` printed to a task's log, by executor number or output number."""

    ends: dict[int, tuple[int, int, int]] = field(default_factory=dict)  # start, end, exit code
    stdout: dict[int, str] = field(default_factory=dict)
    stderr: dict[int, str] = field(default_factory=dict)
    files: dict[int, dict[str, int]] = field(default_factory=dict)  # sizes, by path
    problems: list[str] = field(default_factory=list)

    def read(self, log: str) -> None:
        """`log` may have lost its beginning."""
        markers = list(_MARKER.finditer(log))
        starts, ends = [0, *(m.end() for m in markers)], [*(m.start() for m in markers), len(log)]
        between = [log[start:end] for start, end in zip(starts, ends, strict=True)]
        for marker, (before, after) in zip(markers, pairwise(between), strict=True):
            if marker["stream"] == "wrote":
                self.stderr[int(marker["number"])] = before[-_MAX_STREAM:]
                self.stdout[int(marker["number"])] = after[-_MAX_STREAM:]
            elif marker["ends"]:
                for number, start, end, code in _END.findall(marker["ends"]):
                    self.ends[int(number)] = int(start), int(end), int(code)
            elif marker["output"]:
                sizes = {path: int(size) for size, path in _SIZE.findall(after)}
                self.files.setdefault(int(marker["output"]), {}).update(sizes)
            elif marker["problem"]:
                self.problems.append(marker["problem"])
