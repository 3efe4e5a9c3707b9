"""Judges a simulation by its scenario and its runs alone, with none of the scheduler's code."""

from __future__ import annotations

import math
from collections import Counter
from itertools import pairwise
from typing import Any

from muster.simulation import Result
from muster.simulation.result import JobResult, TaskRun

_MAX_EVICTIONS = 5  # by default, of a job that has saved nothing
_RETRY = 61  # seconds in which a failed plan, or a claim for a move, is looked at again


class Judge:
    def __init__(self, scenario: dict[str, Any], result: Result) -> None:
        self.result = result
        self.nodes = {node["name"]: node for node in scenario["nodes"]}
        self.jobs = {job["name"]: job for job in scenario["jobs"]}
        self.queues = {queue["name"]: queue for queue in scenario["queues"]}
        self.events = scenario["events"]
        self.exit_delay = scenario["exit_delay"]
        times = {t for run in result.runs for t in (run.start, run.end) if t is not None}
        times |= {each["at"] for each in (*self.events, *self.jobs.values())}
        self.times = sorted({*times, result.end})

    def check(self) -> None:
        for now, following in pairwise(self.times):
            live = [run for run in self.result.runs if run.start <= now < _end(run)]
            self.check_capacity(now, live)
            for name in {run.job for run in live if run.start == now}:
                self.check_start(name, now, live)
            self.check_idleness(now, following, live)
        for job in self.result.jobs:
            if not job.refused:
                self.check_losses(job)
                self.check_end(job)

    def check_capacity(self, now: float, live: list[TaskRun]) -> None:
        for name, (cpus, devices) in self.free(live).items():
            assert min(cpus, *devices) >= 0, f"{name} is over its size at {now}"
        for run in live:
            state = self.state_of(run.node, now)
            assert state != "fail", f"{run.job} runs on a node that is down at {now}"
            assert state == "recover" or run.start < now, f"{run.job} starts on a drained node"
        for name in self.queues:
            assert self.quota_left(name, live) >= 0, f"{name} is over its quota at {now}"

    def check_start(self, name: str, now: float, live: list[TaskRun]) -> None:
        job, own = self.jobs[name], [run for run in live if run.job == name]
        nodes, where = [run.node for run in own], f"{name} at {now}"
        racks = {self.rack(node) for node in nodes}
        assert job["replicas"]["min"] <= len(own) <= job["replicas"]["max"], where
        assert "within" not in job or len(racks) == 1, where
        assert "select" not in job or racks == {job["select"]["rack"]}, where
        assert "max_per" not in job or len(set(nodes)) == len(nodes), where
        # A rule does not bind other users, whose jobs may have come second in the same instant.
        bound = [r for r in live if r.start < now or self.jobs[r.job]["user"] == job["user"]]
        for run in (run for run in own if run.start == now):
            assert run.node not in self.closed_to(job, bound), f"{where} breaks anti-affinity"
            if "affinity" in job:
                wanted = self.result.job(job["affinity"]["job"]).runs
                near = (r for r in wanted if r.node == run.node and r.start <= now <= _end(r))
                assert any(near), f"{where} breaks affinity"

    def check_idleness(self, now: float, following: float, live: list[TaskRun]) -> None:
        """A job waits beside room for it only for the sake of another, and not for long."""
        waiting = [
            self.jobs[job.name]
            for job in self.result.jobs
            if any(since <= now < until for since, until in job.waits)
        ]
        able = [job["name"] for job in waiting if self.could_start(job, now, live)]
        if not able or following - now <= _RETRY + self.exit_delay:
            return
        assert len(waiting) > 1, f"{able} wait beside idle nodes from {now}, for nobody"
        deadlines = (run.start + self.jobs[run.job].get("timeout", 0) for run in live)
        # A reservation counts on an unknown end for an hour, or twice as long as other jobs took.
        took = (sum(r.end - r.start for r in _leaders(j)) for j in self.result.jobs if j.finished)
        limit = max(now + max(3600, 2 * max(took, default=0)), 2 * now, *deadlines) + 2 * _RETRY
        assert following <= limit, f"{able} wait beside idle nodes from {now} to {following}"

    def check_losses(self, result: JobResult) -> None:
        job = self.jobs[result.name]
        assert job.get("preemptible", True) or not result.tasks_preempted, result.name
        ran = sum(min(_end(run), self.result.end) - run.start for run in _leaders(result))
        interval = job.get("checkpoints", math.inf)
        saved = ran - result.redone
        assert result.preemptions <= _MAX_EVICTIONS + saved // interval, result.name
        # Every eviction has a cause outside the scheduler, so they cannot go in circles.
        causes = 2 * len(self.jobs) + len(self.events)
        assert result.preemptions <= causes, f"{result.name} is evicted over and over"
        assert result.tasks_preempted <= causes * job["replicas"]["max"], result.name
        if "checkpoints" in job:
            failures = sum("fail" in event for event in self.events)
            allowed = (_MAX_EVICTIONS + failures) * (interval + self.exit_delay) + saved
            assert result.redone <= allowed, f"{result.name} loses {result.redone} s"

    def check_end(self, result: JobResult) -> None:
        job = self.jobs[result.name]
        if "runs" in job and result.state != "succeeded":
            live = [run for run in self.result.runs if run.end is None]
            assert result.state == "queued", f"{result.name} is {result.state}: {result.reason}"
            assert not self.could_start(job, self.result.end, live), f"{result.name} is stuck"

    def could_start(self, job: dict[str, Any], now: float, live: list[TaskRun]) -> bool:
        count, gpu = job["replicas"]["min"], job["resources"]["gpu"]
        if "affinity" in job or self.quota_left(job["queue"], live) < count * gpu:
            return False
        closed, room = self.closed_to(job, live), Counter[str]()
        for name, (cpus, devices) in self.free(live).items():
            rack = self.rack(name)
            selected = job.get("select", {"rack": rack}) == {"rack": rack}
            if selected and name not in closed and self.state_of(name, now) == "recover":
                by_gpu = sum(d // gpu for d in devices) if gpu < 1 else devices.count(1) // gpu
                most = 1 if "max_per" in job else count
                room[rack if "within" in job else ""] += min(
                    by_gpu, cpus // job["resources"]["cpu"], most
                )
        return max(room.values(), default=0) >= count

    def free(self, live: list[TaskRun]) -> dict[str, tuple[float, list[float]]]:
        """For each node, its CPUs and the part of each GPU that are not in use."""
        cpus = {name: node["resources"]["cpu"] for name, node in self.nodes.items()}
        devices = {name: [1.0] * node["resources"]["gpu"] for name, node in self.nodes.items()}
        for run in live:
            asked = self.jobs[run.job]["resources"]
            assert len(set(run.devices)) == math.ceil(asked["gpu"])
            cpus[run.node] -= asked["cpu"]
            for device in run.devices:
                devices[run.node][device] -= min(asked["gpu"], 1)
        return {name: (cpus[name], devices[name]) for name in self.nodes}

    def closed_to(self, job: dict[str, Any], live: list[TaskRun]) -> set[str]:
        """By its own anti-affinity, or by that of another of its user's jobs."""
        closed = set()
        for run in live:
            other = self.jobs[run.job]
            repels = other.get("anti_affinity") == {"job": job["name"]}
            if job.get("anti_affinity") == {"job": run.job} or (
                repels and other["user"] == job["user"]
            ):
                closed.add(run.node)
        return closed

    def quota_left(self, queue: str, live: list[TaskRun]) -> float:
        used = (j["resources"]["gpu"] for r in live if (j := self.jobs[r.job])["queue"] == queue)
        return self.queues[queue].get("max", {"gpu": math.inf})["gpu"] - sum(used)

    def state_of(self, node: str, now: float) -> str:
        past = [event for event in self.events if event["at"] <= now and node in event.values()]
        return next(key for key in past[-1] if key != "at") if past else "recover"

    def rack(self, node: str) -> str:
        return self.nodes[node]["labels"]["rack"]


def _end(run: TaskRun) -> float:
    return math.inf if run.end is None else run.end


def _leaders(job: JobResult) -> list[TaskRun]:
    return [run for run in job.runs if run.index == 0]
