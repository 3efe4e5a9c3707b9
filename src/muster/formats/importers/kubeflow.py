"""Kubeflow's PyTorchJob, TFJob, MPIJob and XGBoostJob."""

from __future__ import annotations

import re
from collections.abc import Sequence

from muster.formats.importers import metadata
from muster.formats.importers.assembly import NO_LIMIT, RETENTION, reaction, replicas
from muster.formats.importers.pods import Pod, job_with, read_pod
from muster.formats.importers.pods.template import drop_probes, seconds
from muster.formats.parsing.fields import Field, Fields, compact
from muster.model.errors import quoted, suggestion
from muster.model.job.dialects import ENTRYPOINT, MPI_SLOTS

_SIGNALS = "128-255"  # what the restart policy `ExitCode` retries
_XGBOOST_PORT = "9999"
_MPI_BACKOFF_LIMIT = 6  # the launcher of v2beta1 is a Kubernetes Job
# A command that only gets ready for the launcher's `ssh`, or waits.
_IDLES = re.compile(
    r".*ssh.*|(\S*/)?(sleep|tail|trap|wait|true|echo|set|ulimit|while|do|done|:)\b.*|"
)


class _Training:
    """What the four kinds share."""

    def __init__(self, manifest: Field, key: str, kinds: Sequence[str], container: str) -> None:
        self.spec = manifest["spec"].required()
        if (version := manifest["apiVersion"]).text().endswith("/v1alpha1") and not self.spec[key]:
            version.refuse(f"this early form has no `{key}`; write it for kubeflow.org/v1")
        self.job = metadata.identity(manifest) | {"dialect": "kubernetes"}
        self.replica_specs: dict[str, Field] = {}
        for kind, role in self.spec[key].required().entries().items():
            if kind.lower() not in (known.lower() for known in kinds):
                raise role.error(f"{quoted(kind)} is not a replica type; {suggestion(kind, kinds)}")
            if role["replicas"].integer(1):
                self.replica_specs[role.located(kind.lower())] = role
            else:
                role.ignore("it has no replicas")
        if not self.replica_specs:
            raise self.spec[key].error("has no replicas, so there is nothing to run")
        self.pods: dict[str, Pod] = {}
        for name, role in self.replica_specs.items():
            self.pods[name] = read_pod(role["template"], container)
            self.pods[name].role["replicas"] = role["replicas"].integer(1)
        self._read_run_policy(manifest)

    def policy(self, key: str) -> Field:
        """Early versions have these at the top of the spec."""
        return self.spec["runPolicy"][key] or self.spec[key]

    def restart(self, default: str, action: str, limit: int | None = None) -> None:
        limit = self.policy("backoffLimit").integer() if self.policy("backoffLimit") else limit
        allowed = NO_LIMIT if limit is None else None if limit else 0
        restarts = False
        for name, pod in self.pods.items():
            known = ("Always", "OnFailure", "Never", "ExitCode")
            kind = self.replica_specs[name]["restartPolicy"].choice(
                *known, default=pod.restart_policy or default
            )
            rules = [reaction("failed", action, allowed)]
            if kind == "Always":
                rules.append(reaction("succeeded", "restart_task", NO_LIMIT))
            elif kind == "ExitCode":
                rules = [{"exit_codes": _SIGNALS} | rules[0], reaction("failed", "fail")]
            elif kind == "Never":
                rules = [reaction("failed", "fail")]
            pod.role["on"] = rules
            restarts |= kind != "Never"
        self.job |= compact(retries=limit if restarts and limit else None)
        default_rule = reaction("failed", "restart_job" if "retries" in self.job else "fail")
        for pod in self.pods.values():
            pod.role["on"] = [rule for rule in pod.role["on"] if rule != default_rule]

    def ends_with(self, *roles: str) -> None:
        """The job completes with the first of these roles that it has."""
        role = next((role for role in roles if role in self.pods), None)
        if role and len(self.pods) > 1:
            self.job["completion"] = {"roles": [role]}

    def finish(self) -> Fields:
        name = re.escape(self.job.get("name", ""))
        hosts = {role: rf"{name}-{role}-(\d+)" for role in self.pods}
        return job_with(self.job, self.pods, hosts)

    def _read_run_policy(self, manifest: Field) -> None:
        self.spec["runPolicy"].skip("managedBy")
        self.policy("ttlSecondsAfterFinished").ignore(RETENTION)
        if self.policy("cleanPodPolicy").choice("All", "Running", "None") == "None":
            self.policy("cleanPodPolicy").ignore(
                "a job's pods end with it, and their logs are kept"
            )
        metadata.refuse_suspended(manifest, self.policy("suspend"))
        scheduling = self.policy("schedulingPolicy")
        self.job |= metadata.priority(scheduling["priorityClass"])
        scheduling["minResources"].ignore("Muster adds up what the tasks ask for")
        total = sum(pod.role["replicas"] for pod in self.pods.values())
        if scheduling["minAvailable"].integer(total) != total and not self.spec["elasticPolicy"]:
            scheduling["minAvailable"].warn(
                f"is taken as {total}, since every rank needs the others"
            )
        self.job |= compact(
            queue=metadata.queue_path(scheduling["queue"]),
            timeout=seconds(self.policy("activeDeadlineSeconds")),
        )


def read_pytorch(manifest: Field) -> Fields:
    training = _Training(manifest, "pytorchReplicaSpecs", ("Master", "Worker"), "pytorch")
    spec, elastic = training.spec, training.spec["elasticPolicy"]
    training.job["framework"] = "pytorch"
    # A rank that restarts alone cannot join the others again, but an elastic agent can.
    training.restart("OnFailure", "restart_task" if elastic else "restart_job")
    training.ends_with("master")
    per_node = spec["nprocPerNode"] or elastic["nProcPerNode"]
    env = compact(
        PET_NPROC_PER_NODE=per_node.text(), PET_MAX_RESTARTS=elastic["maxRestarts"].text()
    )
    for pod in training.pods.values():
        pod.add_env(**env)
    if elastic and (workers := training.pods.get("worker")):
        count = workers.role["replicas"]
        minimum = elastic["minReplicas"].integer(count, minimum=1)
        workers.role["replicas"] = replicas(
            minimum, elastic["maxReplicas"].integer(max(count, minimum), minimum=minimum)
        )
        elastic["metrics"].ignore("the job grows into idle capacity, whatever its load")
        if elastic["rdzvBackend"].text("c10d") != "c10d":
            elastic["rdzvBackend"].ignore("the first task hosts a c10d rendezvous")
    return training.finish()


def read_tensorflow(manifest: Field) -> Fields:
    kinds = ("Chief", "Master", "Worker", "PS", "Evaluator")
    training = _Training(manifest, "tfReplicaSpecs", kinds, "tensorflow")
    spec, pods = training.spec, training.pods
    if sum(pod.role["replicas"] for pod in pods.values()) > 1:  # one pod gets no TF_CONFIG
        training.job["framework"] = "tensorflow"
    training.restart("Never", "restart_task")
    training.ends_with("chief", "master", "worker")
    spec["successPolicy"].choice("AllWorkers")
    if spec["enableDynamicWorker"].boolean():
        spec["enableDynamicWorker"].ignore("`muster scale` starts the job again at its new size")
    return training.finish()


def read_xgboost(manifest: Field) -> Fields:
    """The program starts the tracker, so it gets the operator's `env` and no framework."""
    training = _Training(manifest, "xgbReplicaSpecs", ("Master", "Worker"), "xgboost")
    if "master" not in training.pods:
        raise training.spec["xgbReplicaSpecs"].error("needs a Master")
    training.restart("Never", "restart_job")
    training.ends_with("master")
    ports = {name: _xgboost_port(pod) for name, pod in training.pods.items()}
    env = {
        "MASTER_ADDR": "$(MUSTER_HOSTS_MASTER[0])",
        "MASTER_PORT": ports["master"],
        "WORLD_SIZE": "$(MUSTER_WORLD_SIZE)",
        "RANK": "$(MUSTER_RANK)",
    }
    if "worker" in ports:
        env |= {"WORKER_ADDRS": "$(MUSTER_HOSTS_WORKER)", "WORKER_PORT": ports["worker"]}
    for pod in training.pods.values():
        pod.add_env(**env)
    return training.finish()


def _xgboost_port(pod: Pod) -> str:
    named = (port for port in pod.main["ports"].items() if port["name"].text() == "xgboostjob-port")
    return next((port["containerPort"].text() for port in named), _XGBOOST_PORT)


def read_mpi(manifest: Field) -> Fields:
    """Muster's workers take the launcher's commands themselves, with no sshd and no kubectl."""
    training = _Training(manifest, "mpiReplicaSpecs", ("Launcher", "Worker"), "mpi")
    spec, pods = training.spec, training.pods
    if "launcher" not in pods:
        raise spec["mpiReplicaSpecs"].error("needs a Launcher")
    spec.skip("sshAuthMountPath", "launcherCreationPolicy", "mainContainer")
    if spec["runLauncherAsWorker"].boolean():
        spec["runLauncherAsWorker"].refuse(
            "ranks run only in workers; add one to the Worker's replicas"
        )
    if spec["mpiImplementation"].choice("OpenMPI", "Intel", "MPICH") in ("Intel", "MPICH"):
        spec["mpiImplementation"].refuse("Muster's host file and settings are Open MPI's")
    is_v2 = "v2" in manifest["apiVersion"].text()
    training.restart(
        "OnFailure" if is_v2 else "Never", "restart_job", _MPI_BACKOFF_LIMIT if is_v2 else None
    )
    slots = spec["slotsPerWorker"].integer(1, minimum=1)
    if (workers := pods.get("worker")) is None:
        return training.finish()
    launch = pods["launcher"].role["command"]
    if launch[0] == ENTRYPOINT:
        raise pods["launcher"].main.error(
            "Muster must start the launcher itself; give it a `command`"
        )
    launch[:] = [word.replace("/etc/mpi/hostfile", "$(MUSTER_HOSTFILE)") for word in launch]
    own = workers.role.pop("command")
    if own != [ENTRYPOINT]:
        field = workers.main["command"] or workers.main["args"]
        script = re.sub(r"^(<entrypoint> ?|\S*sh (-\S+ )*)", "", " ".join(own))
        if not all(_IDLES.fullmatch(part.strip()) for part in re.split(r"[;&|\n]+", script)):
            field.refuse(
                "Muster's workers only wait for the launcher; prepare in an init container"
            )
        field.warn("is not run: Muster's workers wait for the launcher by themselves")
    drop_probes(workers, "the worker runs no sshd to probe")
    if slots != workers.role["resources"].get("gpu", 1):
        workers.add_env(**{MPI_SLOTS: str(slots)})
    training.job["framework"] = "mpi"
    return training.finish()
