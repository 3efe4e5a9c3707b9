"""A submission as a SparkApplication, which `muster.formats.importers.spark` turns into a job."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

from muster.formats.importers.spark import from_application
from muster.formats.parsing.document import Document
from muster.model.errors import InvalidInput, Problem, Refused, quoted, suggestion
from muster.model.job.naming import as_job_name
from muster.model.job.spec import JobSpec
from muster.model.node import CLUSTER_LABEL
from muster.protocols.base import s3_secrets
from muster.protocols.gateway.settings import (
    DEFAULT_MAX_RUNNING_MILLIS,
    GatewayQueue,
    GatewaySettings,
    SparkCluster,
)
from muster.protocols.gateway.submission import SparkSubmission

_TIME_LIMIT = "bpg.maxRunningMillis"
_NAME_PLACEHOLDER = "{spark-application-resource-name}"
_PASSTHROUGH = {
    "arguments", "deps", "driver", "executor", "imagePullPolicy", "mainApplicationFile",
    "mainClass", "pythonVersion", "restartPolicy", "sparkVersion", "volumes",
}  # fmt: skip


@dataclass(frozen=True, slots=True)
class Translation:
    job: JobSpec
    document: Document  # maps the job's fields to the request's
    stored: dict[str, Any]  # stored with the job, for `views`


def translate(
    request: SparkSubmission,
    settings: GatewaySettings,
    user: str,
    *,
    unique: str,
    runs_images: bool,
    secrets: Collection[str],
) -> Translation:
    """`unique` is a name that no other submission has. `secrets` are the user's secret names."""
    queue = _queue_for(request, settings, user)
    clusters = _clusters_for(request, settings, queue.name)
    conf, warnings = _spark_conf(request, settings, clusters, unique)
    spec = request.model_dump(mode="json", include=_PASSTHROUGH, exclude_defaults=True)
    spec |= {"type": request.language, "mode": "cluster", "sparkConf": conf}
    if image := _image_for(request, settings):
        spec["image"] = image
    elif runs_images and "image" not in request.driver:
        wanted = f"{request.language} and Spark {quoted(request.sparkVersion)}"
        raise Refused.at(("image",), f"the server's `sparkImages` has none for {wanted}; give one")
    with at_request_fields():
        parsed = from_application({"spec": spec})
    document = parsed.only_job()
    fields = document.data | {
        "name": as_job_name(request.applicationName or "") or "spark",
        "queue": queue.name or None,
        "timeout": f"{_time_limit(request, queue)}ms",
        "secrets": s3_secrets(secrets),
    }
    if runs_images:
        _place(fields, request, queue, clusters)
    with at_request_fields(document):
        job = JobSpec.parse(fields)
    if (instances := job.roles["executor"].replicas.min) > queue.maxExecutorInstances:
        problem = f"{instances:,} is over the queue's limit of {queue.maxExecutorInstances:,}"
        raise Refused.at(("executor", "instances"), problem)
    for side in ("driver", "executor"):
        spec[side] = {key: value for key, value in spec[side].items() if key != "env"}
    warnings += [str(_in_request(warning)) for warning in parsed.warnings]
    stored = {"spec": spec, "suffix": request.submissionIdSuffix, "warnings": warnings}
    return Translation(job, document, stored)


@contextmanager
def at_request_fields(document: Document | None = None) -> Iterator[None]:
    """Points problems at the request's fields."""
    try:
        yield
    except InvalidInput as error:
        problems = map(document.locate, error.problems) if document else error.problems
        raise type(error)(*map(_in_request, problems)) from None


def _in_request(problem: Problem) -> Problem:
    path = problem.path[1:] if problem.path[:1] == ("spec",) else problem.path
    return replace(problem, path=path, source=None, line=None)


def _spark_conf(
    request: SparkSubmission,
    settings: GatewaySettings,
    clusters: Sequence[SparkCluster],
    unique: str,
) -> tuple[dict[str, str], list[str]]:
    """The cluster is chosen later, so only settings that all candidates share apply."""
    configured = {key: text for cluster in clusters for key, text in cluster.sparkConf.items()}
    common = {k: v for k, v in configured.items() if all(c.sparkConf.get(k) == v for c in clusters)}
    defaults = settings.defaultSparkConf | common
    conf = {key: text.replace(_NAME_PLACEHOLDER, unique) for key, text in defaults.items()}
    conf |= request.sparkConf | settings.fixedSparkConf
    conf |= {"spark.app.name": request.applicationName} if request.applicationName else {}
    conf.pop(_TIME_LIMIT, None)
    dropped = sorted(configured.keys() - conf.keys())
    return conf, [f"{key} is left out, since its clusters differ on it" for key in dropped]


def _time_limit(request: SparkSubmission, queue: GatewayQueue) -> int:
    text = request.sparkConf.get(_TIME_LIMIT)
    if text is None:
        return DEFAULT_MAX_RUNNING_MILLIS
    is_number = text.isascii() and text.isdecimal() and len(text) < 19
    if not (is_number and 0 < int(text) <= queue.maxRunningMillis):
        problem = f"must be from 1 to the queue's {queue.maxRunningMillis}, not {quoted(text)}"
        raise Refused.at(("sparkConf", _TIME_LIMIT), problem)
    return int(text)


def _place(
    job: dict[str, Any],
    request: SparkSubmission,
    queue: GatewayQueue,
    clusters: Sequence[SparkCluster],
) -> None:
    def select(part: dict[str, Any], labels: Mapping[str, Sequence[str]]) -> None:
        given = {key: list(values) for key, values in labels.items() if key and values}
        part["select"] = part.get("select", {}) | given

    spot = queue.executorSpotNodeLabelValues if request.spotInstance else ()
    executors = spot or queue.executorNodeLabelValues
    select(job, {CLUSTER_LABEL: [cluster.id for cluster in clusters]})
    select(job["roles"]["driver"], {queue.driverNodeLabelKey: queue.driverNodeLabelValues})
    select(job["roles"]["executor"], {queue.executorNodeLabelKey: executors})


_DEFAULT_QUEUE = "poc"


def _queue_for(request: SparkSubmission, settings: GatewaySettings, user: str) -> GatewayQueue:
    """A queue with no name stands for the user's own queue."""
    known = {queue.name: queue for queue in settings.queues}
    if name := ".".join(filter(None, request.queue.split("."))):
        return known.get(name) or GatewayQueue(name=name)
    assigned = next((queue for queue in settings.queues if user in queue.users), None)
    return assigned or known.get(_DEFAULT_QUEUE) or GatewayQueue(name="")


def _clusters_for(
    request: SparkSubmission, settings: GatewaySettings, queue: str
) -> list[SparkCluster]:
    """The clusters that the scheduler may choose from. Empty if any will do."""
    clusters, version = list(settings.sparkClusters), request.sparkVersion
    if not clusters:
        return [SparkCluster(id=request.clusterId)] if request.clusterId else []
    if request.clusterId:
        if not (named := [each for each in clusters if each.id == request.clusterId]):
            hint = suggestion(request.clusterId, (each.id for each in clusters))
            raise Refused.at(("clusterId",), f"{quoted(request.clusterId)} is unknown; {hint}")
        clusters = named
    else:
        top = queue.partition(".")[0]
        clusters = [c for c in clusters if c.weight > 0 and (not top or _is_in(top, c.queues))]
        if not clusters:
            raise Refused.at(("queue",), f"no cluster takes the queue {quoted(queue)}")
    if compatible := [each for each in clusters if _is_in(version, each.sparkVersions)]:
        return compatible
    versions = ", ".join(sorted({version for each in clusters for version in each.sparkVersions}))
    problem = f"no cluster for this request has Spark {quoted(version)}; they have {versions}"
    raise Refused.at(("sparkVersion",), problem)


def _image_for(request: SparkSubmission, settings: GatewaySettings) -> str | None:
    matching = (
        image.name
        for image in settings.sparkImages
        if _is_in(request.sparkVersion, [image.version]) and _is_in(request.language, image.types)
    )
    return request.image or next(matching, None)


def _is_in(word: str, words: Iterable[str]) -> bool:
    return word.lower() in map(str.lower, words)
