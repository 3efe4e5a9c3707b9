"""Kubeflow's TrainJob, over the runtime that it names."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from muster.formats.importers import metadata
from muster.formats.importers.assembly import overlaid
from muster.formats.importers.pods import job_with, read_pod
from muster.formats.importers.pods.template import drop_probes, seconds
from muster.formats.parsing.fields import Field, Fields, compact
from muster.model.errors import quoted
from muster.model.job.dialects import MPI_SLOTS
from muster.model.units import MILLI, parse_thousandths

_NODE = "node"
_FRAMEWORKS = {"torch": "pytorch", "jax": "jax", "mpi": "mpi"}
# Those that Kubeflow installs. Their images change with its releases.
_USUAL_RUNTIMES = {
    "torch-distributed": "torch",
    "jax-distributed": "jax",
    "deepspeed-distributed": "mpi",
    "mlx-distributed": "mpi",
}
_FETCH = "add it to the file, from `kubectl get clustertrainingruntime NAME -o yaml`"


def read_jobs(jobs: Sequence[Field], runtimes: Sequence[Field]) -> Iterator[tuple[Field, Fields]]:
    by_name = {each["metadata"]["name"].required().text(): each for each in runtimes}
    used = set()
    for manifest in jobs:
        reference = manifest["spec"].required()["runtimeRef"].required()
        reference.skip("apiGroup", "kind")
        used.add(name := reference["name"].required().text())
        if name not in by_name and name not in _USUAL_RUNTIMES:
            raise reference["name"].error(f"the runtime {quoted(name)} is not known; {_FETCH}")
        yield manifest, _job(manifest, by_name.get(name), _USUAL_RUNTIMES.get(name, ""))
    for name in by_name.keys() - used:
        by_name[name].ignore(f"no TrainJob here names the runtime {name}")


def _job(manifest: Field, runtime: Field | None, kind: str) -> Fields:
    spec, trainer = manifest["spec"], manifest["spec"]["trainer"]
    spec.skip("managedBy", "labels", "annotations")
    spec["initializer"].refuse("fetch the data with `inputs`, or in an earlier job of a workflow")
    metadata.refuse_suspended(manifest, spec["suspend"])
    job = metadata.identity(manifest) | {"dialect": "kubernetes"}
    job |= compact(timeout=seconds(spec["activeDeadlineSeconds"]))
    nodes, per_node, base = trainer["numNodes"], trainer["numProcPerNode"], {}
    if runtime is not None:
        metadata.name_of(runtime)
        policy = runtime["spec"]["mlPolicy"]
        kind = next((known for known in _FRAMEWORKS if known in policy.entries()), "")
        policy.skip("numNodes")
        policy[kind].skip("numProcPerNode", "sshAuthMountPath", "runLauncherAsNode")
        policy[kind]["mpiImplementation"].choice("OpenMPI")
        nodes, per_node = nodes or policy["numNodes"], per_node or policy[kind]["numProcPerNode"]
        base = _runtime_pod(runtime["spec"]["template"]["spec"].required(), kind, job)
    elif not trainer["image"]:
        raise trainer["image"].error(
            f"is required, since the runtime is not in this file; or {_FETCH}"
        )
    pod = read_pod(spec.reader.made_up(spec, "template", _pod(spec, base)), _NODE)
    pod.spec.skip("restartPolicy")
    pod.role["replicas"] = nodes.integer(1, minimum=1)
    pod.add_env(JOB_COMPLETION_INDEX="$(MUSTER_INDEX)")  # its JobSet's Jobs are indexed
    if kind == "torch":
        pod.add_env(PET_NPROC_PER_NODE=_processes(per_node, pod.role["resources"]))
    elif kind == "mpi":
        drop_probes(pod, "the worker runs no sshd to probe")
        count = per_node.integer(1, minimum=1)
        pod.add_env(**({MPI_SLOTS: str(count)} if count > 1 else {}))
    return job_with(job | compact(framework=_FRAMEWORKS.get(kind)), {"worker": pod})


def _runtime_pod(job_set: Field, kind: str, job: Fields) -> Any:
    job_set.skip("network", "successPolicy")
    job |= compact(retries=job_set["failurePolicy"]["maxRestarts"].integer() or None)
    listed = {each["name"].text(): each for each in job_set["replicatedJobs"].required().items()}
    main = listed.get("launcher" if kind == "mpi" else _NODE, next(iter(listed.values())))
    for each in listed.values():
        if kind == "mpi" and each["name"].text() in (_NODE, "launcher"):
            each.skip()  # the workers only wait for the launcher
        elif each is not main:
            each.refuse("a job runs only the trainer; make this an earlier job of a workflow")
    main.skip("replicas")
    main["template"].skip("metadata")
    main["template"]["spec"].skip("backoffLimit", "completions", "parallelism", "template")
    return main["template"]["spec"]["template"].required().value


def _pod(spec: Field, base: Any) -> Any:
    """The runtime's pod template, under all that the TrainJob says of it."""
    trainer = spec["trainer"]
    layers = [{"spec": {"containers": [{"name": _NODE}]}}, base, *_overrides(spec)]
    merged: Any = {}
    for layer in layers:
        merged = overlaid(merged, layer)
    own = {key: trainer[key].value for key in ("image", "command", "args", "env") if trainer[key]}
    trainer.skip(*own, "resourcesPerNode")
    merged = overlaid(
        merged, {"spec": {"containers": [{"name": _NODE, "env": own.pop("env", [])}]}}
    )
    own |= compact(resources=trainer["resourcesPerNode"].value)
    if isinstance(containers := merged["spec"]["containers"], list):
        containers[0] = containers[0] | own
    return merged


def _overrides(spec: Field) -> Iterator[Any]:
    """Each version of the API has had its own field for them."""
    for each in spec["podSpecOverrides"].items():
        each.skip()
        yield {"spec": {k: v.value for k, v in each.entries().items() if k != "targetJobs"}}
    for each in spec["podTemplateOverrides"].items():
        each.skip()
        yield compact(metadata=each["metadata"].value, spec=each["spec"].value)
    for each in spec["runtimePatches"].items():
        each.skip("manager", "time")
        for job in each["trainingRuntimeSpec"]["template"]["spec"]["replicatedJobs"].items():
            job.skip("name")
            (template := job["template"]["spec"]["template"]).skip()
            yield {key: value.value for key, value in template.entries().items()}


def _processes(stated: Field, resources: Fields) -> str:
    """`auto` is one for each GPU or, with none, for each CPU that the pod asks for."""
    text = stated.text("auto")
    if text not in ("auto", "cpu") or (text == "auto" and any("gpu" in name for name in resources)):
        return text
    try:
        return str(max(-(-parse_thousandths(resources.get("cpu", 1)) // MILLI), 1))
    except ValueError:  # the model reports a wrong amount, at its line
        return "1"
