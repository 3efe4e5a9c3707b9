"""Small files of other systems, written as their users write them."""

import json
import os
from pathlib import Path

import pytest

from muster.formats.files import parse
from tests.support.jobs import resolved

REAL = Path(os.environ.get("MUSTER_TEST_DATA", "")) / "manifests"
needs_real_files = pytest.mark.skipif(not REAL.is_dir(), reason="MUSTER_TEST_DATA is not set")


def template(script="true", *, image="busybox:local", restart="Never", spec=None, **container):
    main = {"name": "main", "image": image, "resources": {"requests": {"cpu": "10m"}}}
    main |= {"command": ["sh", "-c", script]} if script else {}
    pod = {"containers": [main | container], "terminationGracePeriodSeconds": 1}
    return {"spec": pod | ({"restartPolicy": restart} if restart else {}) | (spec or {})}


def manifest(version, kind, name, **spec):
    return {"apiVersion": version, "kind": kind, "metadata": {"name": name}, "spec": spec}


def task(name, replicas=1, script="true", restart="Never", **fields):
    pod = template(script, restart=restart)
    return {"name": name, "replicas": replicas, "template": pod} | fields


def volcano(*tasks, name="job", **spec):
    return manifest("batch.volcano.sh/v1alpha1", "Job", name, tasks=list(tasks), **spec)


def volcano_queue(name, **spec):
    return manifest("scheduling.volcano.sh/v1beta1", "Queue", name, **spec)


def batch(pod=None, *, name="job", **spec):
    return manifest("batch/v1", "Job", name, template=pod or template(), **spec)


def replica(replicas=1, script="true", **fields):
    return {"replicas": replicas, "template": template(script, restart=None)} | fields


def kubeflow(kind, roles, *, name="job", version="v1", **spec):
    key = {"TFJob": "tf", "XGBoostJob": "xgb"}.get(kind, kind.removesuffix("Job").lower())
    return manifest(f"kubeflow.org/{version}", kind, name, **{f"{key}ReplicaSpecs": roles}, **spec)


def retry(count, fancy=False):
    return {"fancyRetryPolicy": fancy, "maxRetryCount": count}


def task_role(name, count=1, script="true", *, retries=None, pod=None, failed=1, succeeded=-1):
    completion = {"minFailedTaskCount": failed, "minSucceededTaskCount": succeeded}
    return {
        "name": name,
        "taskNumber": count,
        "frameworkAttemptCompletionPolicy": completion,
        "task": {"retryPolicy": retries or retry(0), "pod": pod or template(script)},
    }


def framework(*roles, name="job", retries=None):
    spec = {"executionType": "Start", "retryPolicy": retries or retry(0), "taskRoles": list(roles)}
    return manifest("frameworkcontroller.microsoft.com/v1", "Framework", name, **spec)


def description(script, count=1, **fields):
    ports = {"http": {"start": 0, "count": 2}}
    resource = {"cpuNumber": 1, "memoryMB": 256, "portDefinitions": ports}
    service = {"version": 3, "entryPoint": script, "sourceLocations": [], "resource": resource}
    roles = {"Worker": {"taskNumber": count, "taskService": service}}
    return {"version": 10, "taskRoles": roles} | fields


def spark(**spec):
    spec = {"image": "spark:4", "mainApplicationFile": "local:///app.jar"} | spec
    return manifest("sparkoperator.k8s.io/v1beta2", "SparkApplication", "etl", **spec)


def replicated(name, replicas=1, script="true", after=(), **spec):
    job = {
        "name": name,
        "replicas": replicas,
        "template": {"spec": {"template": template(script)} | spec},
    }
    return job | {"dependsOn": [{"name": other, "status": status} for other, status in after]}


def job_set(*jobs, name="set", **spec):
    return manifest("jobset.x-k8s.io/v1alpha2", "JobSet", name, replicatedJobs=list(jobs), **spec)


def train_job(runtime="torch-distributed", **trainer):
    trainer = {"image": "busybox:local", "command": ["true"]} | trainer
    spec = {"runtimeRef": {"name": runtime}, "trainer": trainer}
    return manifest("trainer.kubeflow.org/v1alpha1", "TrainJob", "train", **spec)


def ray_job(entrypoint="python main.py", head=None, spec=None, **cluster):
    cluster = {"headGroupSpec": {"template": template(None)} | (head or {})} | cluster
    return manifest(
        "ray.io/v1", "RayJob", "ray", entrypoint=entrypoint, rayClusterSpec=cluster, **spec or {}
    )


def leader_worker_set(pod=None, replicas=1, **group):
    spec = {
        "replicas": replicas,
        "leaderWorkerTemplate": {"workerTemplate": pod or template()} | group,
    }
    return manifest("leaderworkerset.x-k8s.io/v1", "LeaderWorkerSet", "lws", **spec)


def kueue(kind, name, **spec):
    return manifest("kueue.x-k8s.io/v1beta1", kind, name, **spec)


def cluster_queue(name, spec=None, **quotas):
    flavor = {"name": "plain", "resources": [{"name": key} | each for key, each in quotas.items()]}
    return kueue("ClusterQueue", name, resourceGroups=[{"flavors": [flavor]}], **spec or {})


def text_of(*documents):
    return "\n---\n".join(d if isinstance(d, str) else json.dumps(d, indent=1) for d in documents)


def read(*documents):
    return parse(text_of(*documents), "file")


def converted(*documents):
    job = read(*documents).only_job()
    with job.locating():
        return resolved(job.data)


def warned(*documents):
    return {problem.field: problem.message for problem in read(*documents).warnings}
