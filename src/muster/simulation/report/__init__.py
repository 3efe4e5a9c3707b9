"""Shows a simulation's results: as data, as tables for a terminal and as a page."""

from __future__ import annotations

from dataclasses import asdict, dataclass
from typing import Any

from muster.simulation.comparison import Comparison, compare
from muster.simulation.result import Result
from muster.simulation.summary import Summary, summarise
from muster.simulation.timeline import Timeline


@dataclass(frozen=True, slots=True)
class Run:
    result: Result
    timeline: Timeline
    summary: Summary

    @classmethod
    def of(cls, result: Result) -> Run:
        timeline = Timeline(result)
        return cls(result, timeline, summarise(result, timeline))


class Report:
    """One run, and perhaps the same workload under the current queue file to compare it with."""

    def __init__(self, title: str, result: Result, current: Result | None = None) -> None:
        self.title = title
        self.run = Run.of(result)
        self.current = None if current is None else Run.of(current)
        self.comparison: Comparison | None = None if current is None else compare(current, result)

    def dump(self) -> dict[str, Any]:
        data = {
            "summary": self.run.summary.dump(),
            "jobs": [job.dump() for job in self.run.result.jobs],
            "runs": [run.dump() for run in self.run.result.runs],
        }
        if self.current is not None and self.comparison is not None:
            data["comparison"] = {"current": self.current.summary.dump(), **asdict(self.comparison)}
        return data
