"""A LeaderWorkerSet. Each group is a gang that runs until it is cancelled."""

from __future__ import annotations

from muster.formats.importers import metadata
from muster.formats.importers.assembly import NO_LIMIT, reaction
from muster.formats.importers.pods import downward, job_with, read_pod
from muster.formats.parsing.fields import Field, Fields, compact

_PREFIX = "leaderworkerset.sigs.k8s.io/"
_POLICIES = ("RecreateGroupOnPodRestart", "RecreateGroupAfterStart", "None", "Default")


def read_set(manifest: Field) -> Fields:
    spec, job = manifest["spec"].required(), metadata.identity(manifest) | {"dialect": "kubernetes"}
    group, name = spec["leaderWorkerTemplate"].required(), job.get("name", "")
    groups, size = spec["replicas"].integer(1, minimum=1), group["size"].integer(1, minimum=1)
    spec.skip("networkConfig")
    index = "$(MUSTER_ARRAY_INDEX)" if groups > 1 else "0"
    known = {
        **downward.USUAL,
        f"{_PREFIX}name": name,
        f"{_PREFIX}size": str(size),
        f"{_PREFIX}group-index": index,
        f"{_PREFIX}worker-index": "$(MUSTER_RANK)",
        f"{_PREFIX}leader-name": f"{name}-{index}",
        f"{_PREFIX}group-key": "$(MUSTER_JOB)",
        "apps.kubernetes.io/pod-index": "$(MUSTER_RANK)",
    }
    workers = group["workerTemplate"].required()
    leader_name, worker_name = f"{name}-{index}", f"{name}-{index}-$(MUSTER_RANK)"
    pods = {
        "leader": read_pod(
            group["leaderTemplate"] or workers, known=known | {downward.NAME: leader_name}
        )
    }
    if size == 1 and group["leaderTemplate"]:
        workers.ignore("a group of one has no workers")
    if size > 1:
        pods["worker"] = read_pod(workers, known=known | {downward.NAME: worker_name})
        pods["worker"].role["replicas"] = size - 1
    if spec["startupPolicy"].choice("LeaderCreated", "LeaderReady") == "LeaderReady" and size > 1:
        pods["worker"].role["starts_after"] = ["leader"]
    alone = group["restartPolicy"].choice(*_POLICIES) in ("None", "Default")
    for pod in pods.values():
        pod.spec.skip("restartPolicy")
        pod.add_env(
            LWS_LEADER_ADDRESS="$(MUSTER_HOSTS_LEADER[0])",
            LWS_GROUP_SIZE=str(size),
            LWS_WORKER_INDEX="$(MUSTER_RANK)",
        )
    action = "restart_task" if alone else "restart_job"
    exclusive = manifest["metadata"]["annotations"][f"{_PREFIX}exclusive-topology"]
    job |= compact(
        array=groups if groups > 1 else None,
        on=[reaction(["failed", "succeeded"], action, NO_LIMIT)],
        within=metadata.topology_key(exclusive),
    )
    return job_with(job, pods)
