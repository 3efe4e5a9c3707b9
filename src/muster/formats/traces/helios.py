"""SenseTime's Helios trace: GPU jobs in virtual clusters, each of which becomes a queue."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import cache
from pathlib import Path

from muster.formats.traces.table import Row, read_rows
from muster.model.errors import InvalidInput, Problem, quoted, suggestion
from muster.model.job.resolve import resolve
from muster.model.job.resolved import ResolvedJob
from muster.model.job.spec import MAX_TASKS, JobSpec
from muster.model.node import Node
from muster.model.queue.spec import QueueConfig, QueueSpec
from muster.model.resources import CPU, GPU, Resources
from muster.model.simulation.workload import MAX_NODES, Arrival, Workload
from muster.model.state.job import Submitter
from muster.model.units import MILLI, counted

CLUSTER_COLUMNS = ("vc", "nodes", "gpus_per_node")
JOB_COLUMNS = ("job_id", "user", "vc", "gpu_num", "submit_time", "duration")
VC_LABEL = "vc"
_DATE = re.compile(r"\d{4}-\d\d-\d\d[T ]|.*[:/]")
_SERIAL_DATES = range(36_526, 55_153)  # the years 2000 to 2050, in a spreadsheet's days
# Only GPUs count. A task takes one CPU for each, and nodes have more than that can use up.
_CPUS_PER_GPU = 8


@dataclass(frozen=True, slots=True)
class VirtualCluster:
    nodes: int
    gpus_per_node: int


def read_clusters(path: Path) -> dict[str, VirtualCluster]:
    clusters: dict[str, VirtualCluster] = {}
    seen: dict[str, int] = {}
    nodes = 0
    for row in read_rows(path, CLUSTER_COLUMNS):
        name = row.unique("vc", seen)
        try:
            QueueSpec.parse({"name": name})
        except InvalidInput:
            message = f"{quoted(name)} is not allowed; use up to 63 letters, digits, '_' and '-'"
            raise row.error("vc", message) from None
        clusters[name] = VirtualCluster(row.integer("nodes"), row.integer("gpus_per_node", 1, 1024))
        if (nodes := nodes + clusters[name].nodes) > MAX_NODES:
            raise row.error("nodes", f"makes more than the limit of {MAX_NODES:,} nodes")
    return clusters


def read_helios(jobs: Path, clusters: Mapping[str, VirtualCluster]) -> Workload:
    """Each job holds its GPUs for its `duration`, and each queue keeps to its own nodes."""
    arrivals: list[Arrival] = []
    seen: dict[str, int] = {}
    spec, submitter, without_gpus, dated = cache(_spec), cache(Submitter), 0, None
    for row in read_rows(jobs, JOB_COLUMNS):
        name, vc = row.unique("job_id", seen), row.text("vc")
        if vc not in clusters:
            message = f"there is no virtual cluster {quoted(vc)}; {suggestion(vc, clusters)}"
            raise row.error("vc", message)
        dated = bool(_DATE.match(row.get("submit_time"))) if dated is None else dated
        at, runs = _date(row) if dated else row.number("submit_time"), row.number("duration")
        if gpus := row.integer("gpu_num", 0, MAX_TASKS):
            job = spec(vc, gpus, clusters[vc].gpus_per_node)
            arrivals.append(Arrival(name, job, submitter(row.text("user")), at, runs))
        else:
            without_gpus += 1
    times = [] if dated else [arrival.at for arrival in arrivals]
    if times and all(int(at) in _SERIAL_DATES for at in times):
        message = "may be a spreadsheet's days; write 2020-09-01 08:30:00, or seconds from 0"
        raise InvalidInput(Problem(message, ("submit_time",), str(jobs)))
    origin = min(arrival.at for arrival in arrivals) if dated and arrivals else 0.0
    if origin:
        arrivals = [replace(arrival, at=arrival.at - origin) for arrival in arrivals]
    notes = ["only GPUs count, and each job holds its own for as long as it really ran"]
    if without_gpus:
        notes.append(f"left out: {counted(without_gpus, 'job')} without GPUs")
    queues = QueueConfig.parse({"queues": [{"name": c, "select": {VC_LABEL: c}} for c in clusters]})
    nodes = _nodes(clusters)
    return Workload(nodes, queues, arrivals, origin=origin, unmeasured=(CPU,), notes=notes)


def _date(row: Row) -> float:
    text = row.text("submit_time")
    try:
        date = datetime.fromisoformat(text)
    except ValueError:
        message = f"expected a date like 2020-09-01 08:30:00 in every row, not {quoted(text)}"
        raise row.error("submit_time", message) from None
    return date.replace(tzinfo=date.tzinfo or UTC).timestamp()


def _nodes(clusters: Mapping[str, VirtualCluster]) -> list[Node]:
    nodes = []
    for name, cluster in clusters.items():
        gpus = cluster.gpus_per_node * MILLI
        resources = Resources({CPU: gpus * _CPUS_PER_GPU, GPU: gpus})
        nodes += [Node(f"{name}-{n}", resources, {VC_LABEL: name}) for n in range(cluster.nodes)]
    return nodes


def _spec(vc: str, gpus: int, per_node: int) -> ResolvedJob:
    """A job that outgrows a node takes whole nodes, and one more task for the remainder."""
    whole, rest = divmod(gpus, per_node)
    sizes = [(whole, per_node), (1, rest)] if whole else [(1, rest)]
    roles = {
        role: {"replicas": replicas, "resources": {CPU: size, GPU: size}}
        for role, (replicas, size) in zip(("worker", "remainder"), sizes, strict=False)
        if size
    }
    return resolve(JobSpec.parse({"queue": vc, "roles": roles}, commands_optional=True))
