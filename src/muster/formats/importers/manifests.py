"""Converts the documents of other systems' files, each by its kind."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import count

from muster.formats.importers import (
    jobset,
    kubeflow,
    kubernetes_job,
    kueue,
    launcher,
    leader_worker_set,
    ray,
    spark,
    submarine,
    train_job,
    volcano,
    yunikorn,
)
from muster.formats.importers.assembly import name_from_file, ordered
from muster.formats.parsed_file import ParsedFile
from muster.formats.parsing.document import Document
from muster.formats.parsing.fields import Field, FieldReader, Fields, as_document
from muster.model.errors import closest, quoted

_Kind = tuple[str, str]  # an API group and a kind
_JOBS: dict[_Kind, Callable[[Field], Fields]] = {
    ("batch", "Job"): kubernetes_job.read_job,
    ("batch", "CronJob"): kubernetes_job.read_cron_job,
    ("batch.volcano.sh", "Job"): volcano.read_job,
    ("batch.volcano.sh", "CronJob"): volcano.read_cron_job,
    ("frameworkcontroller.microsoft.com", "Framework"): launcher.read_framework,
    ("jobset.x-k8s.io", "JobSet"): jobset.read_job_set,
    ("leaderworkerset.x-k8s.io", "LeaderWorkerSet"): leader_worker_set.read_set,
    ("ray.io", "RayCluster"): ray.read_cluster,
    ("ray.io", "RayJob"): ray.read_job,
    ("kubeflow.org", "MPIJob"): kubeflow.read_mpi,
    ("kubeflow.org", "PyTorchJob"): kubeflow.read_pytorch,
    ("kubeflow.org", "TFJob"): kubeflow.read_tensorflow,
    ("kubeflow.org", "XGBoostJob"): kubeflow.read_xgboost,
    ("sparkoperator.k8s.io", "ScheduledSparkApplication"): spark.read_scheduled,
    ("sparkoperator.k8s.io", "SparkApplication"): spark.read_application,
}
_QUEUE = ("scheduling.volcano.sh", "Queue")
_FLOW, _TEMPLATE = ("flow.volcano.sh", "JobFlow"), ("flow.volcano.sh", "JobTemplate")
_TRAIN_JOB, *_RUNTIMES = (
    ("trainer.kubeflow.org", kind)
    for kind in ("TrainJob", "TrainingRuntime", "ClusterTrainingRuntime")
)
_KUEUE = [("kueue.x-k8s.io", kind) for kind in kueue.KINDS]
# These refer to each other, so they are read together.
_DEFERRED = (_QUEUE, _FLOW, _TEMPLATE, _TRAIN_JOB, *_RUNTIMES, *_KUEUE)
_KNOWN = (*_JOBS, *_DEFERRED)
_SYSTEMS = {"batch": "Kubernetes", "kubeflow.org": "Kubeflow", "volcano.sh": "Volcano"}
_PRIORITIES = ("PriorityClass", "WorkloadPriorityClass")


@dataclass(slots=True)
class _Contents:
    formats: list[str] = field(default_factory=list)
    jobs: list[tuple[Field, Fields]] = field(default_factory=list)
    trees: list[tuple[Field, Fields]] = field(default_factory=list)
    deferred: dict[_Kind, list[Field]] = field(default_factory=lambda: defaultdict(list))
    others: list[Field] = field(default_factory=list)  # objects that are no jobs


def convert(documents: list[Document]) -> ParsedFile:
    readers = [FieldReader(document) for document in documents]
    found = _Contents()
    objects = [manifest for reader in readers for manifest in _objects(reader.root)]
    classes = [each for each in objects if each["kind"].text() in _PRIORITIES]
    values = [each.value for each in objects]
    priorities = {
        c["metadata"]["name"].text(): c["value"].integer(0, minimum=None) for c in classes
    }
    for manifest in objects:
        manifest.reader.priorities, manifest.reader.objects = priorities, values
        _convert_object(manifest, found)
    found.jobs += volcano.read_flows(found.deferred[_FLOW], found.deferred[_TEMPLATE])
    if queues := found.deferred[_QUEUE]:
        found.trees.append((queues[0], volcano.read_queues(queues)))
    runtimes = [each for kind in _RUNTIMES for each in found.deferred[kind]]
    found.jobs += train_job.read_jobs(found.deferred[_TRAIN_JOB], runtimes)
    if first := next((each for kind in _KUEUE for each in found.deferred[kind]), None):
        of_kueue = {kind[1]: found.deferred[kind] for kind in _KUEUE}
        if of_kueue["ClusterQueue"] or not found.jobs:
            found.trees.append((first, kueue.read_queues(of_kueue)))
        else:
            found.others += (each for some in of_kueue.values() for each in some)
    for other in found.others:
        kind = other["kind"]
        if not found.jobs and not found.trees:
            raise kind.error(f"a {kind.text()} is no job and no queue; {_supported_kinds()}")
        other.skip()
        kind.warn(f"Muster creates no {kind.text()}; if it is needed, use `kubectl apply`")
    if not found.jobs and not found.trees:
        raise readers[0].root.error(f"the file has no job and no queue; {_supported_kinds()}")
    for origin, _ in found.trees[1:]:
        raise origin.error("is a second tree of queues; apply one, or convert both and join them")
    return ParsedFile(
        documents[0].source,
        ", ".join(dict.fromkeys(found.formats)),
        _one_job(found.jobs, documents[0].source) if found.jobs else None,
        as_document(found.trees[0][1], found.trees[0][0]) if found.trees else None,
        tuple(warning for reader in readers for warning in reader.warnings()),
    )


def _objects(root: Field) -> Iterator[Field]:
    if isinstance(root.value, list):
        for item in root.items():
            yield from _objects(item)
    elif root["kind"].text().endswith("List"):
        root.skip("apiVersion", "metadata")
        yield from _objects(root["items"]) if root["items"] else ()
    else:
        yield root


def _convert_object(manifest: Field, found: _Contents) -> None:
    if yunikorn.holds_queues(manifest):
        found.formats.append("YuniKorn queues")
        found.trees.append((manifest, yunikorn.read_queues(manifest)))
    elif manifest["taskRoles"]:
        found.formats.append("FrameworkLauncher description")
        found.jobs.append((manifest, launcher.read_description(manifest)))
    elif manifest["mainApplicationFile"]:
        found.formats.append("Batch Processing Gateway request")
        found.jobs.append((manifest, spark.read_request(manifest)))
    elif submarine.is_job_file(manifest):
        found.formats.append("Submarine job")
        found.jobs.append((manifest, submarine.read_file(manifest)))
    elif kind := _kind(manifest):
        manifest.skip("status")
        system = next((name for end, name in _SYSTEMS.items() if kind[0].endswith(end)), "")
        found.formats.append(f"{system} {kind[1]}".strip())
        if kind in _JOBS:
            found.jobs.append((manifest, _JOBS[kind](manifest)))
        else:
            found.deferred[kind].append(manifest)
    else:
        found.others.append(manifest)


def _kind(manifest: Field) -> _Kind | None:
    if not manifest["kind"] and not manifest["apiVersion"] and not manifest["spec"]:
        raise manifest.error("has no `kind`; keep Muster's own jobs in a file of their own")
    name, version = manifest["kind"].required().text(), manifest["apiVersion"].required().text()
    kind = (version.rpartition("/")[0], str(name))
    if kind in _KNOWN:
        return kind
    is_anothers = name in ("Queue", "Framework") and not kind[0].endswith(
        ("volcano.sh", "microsoft.com")
    )
    if not is_anothers and (groups := [group for group, known in _KNOWN if known == name]):
        message = (
            f"{quoted(version)} is not known; Muster reads the {name} of {' or '.join(groups)}"
        )
        raise manifest["apiVersion"].error(message)
    close = closest(name, (known for group, known in _KNOWN if group == kind[0]))
    if not (close and kind[0] != "kueue.x-k8s.io") and not name.lower().endswith(
        ("job", "workflow")
    ):
        return None
    hint = f"did you mean {close!r}?" if close else _supported_kinds()
    raise manifest["kind"].error(f"the kind {quoted(name)} is not known; {hint}")


def _supported_kinds() -> str:
    return f"Muster reads {', '.join(sorted({name for _, name in _KNOWN}))} and YuniKorn's queues"


def _one_job(jobs: list[tuple[Field, Fields]], source: str) -> Document:
    """Several become a workflow, which is stored whole or not at all."""
    if len(jobs) == 1:
        return as_document({"name": name_from_file(source)} | jobs[0][1], jobs[0][0])
    members: dict[str, Fields] = {}
    for origin, job in jobs:
        if "schedule" in job:
            raise origin.error(
                "a schedule cannot be submitted with other jobs; give it its own file"
            )
        for member in job.get("jobs", [job]):
            name = stem = member.get("name", "job")
            metadata = origin.value.get("metadata")
            if name in members and isinstance(metadata, Mapping) and metadata.get("name"):
                raise origin["metadata"]["name"].error(f"an earlier job is called {name} too")
            names = (f"{stem[:56]}-{number}" for number in count(2))
            while name in members:
                name = next(names)
            members[name] = ordered(member | {"name": name})
    return as_document({"name": name_from_file(source), "jobs": list(members.values())}, jobs[0][0])
