"""Objects that wait suspended, with Kubernetes' own Job controller and scheduler."""

import msgspec
import pytest

from muster.backends.kubernetes.admission.adapters import ADAPTERS
from muster.backends.kubernetes.api.objects import PodSpec, Unstructured
from muster.backends.kubernetes.nodes.pod_requests import pod_request
from tests.support.external_pods import FOREVER, ExternalPods
from tests.support.kubernetes import IMAGE
from tests.support.waiting import until

GATES = [{"name": "muster.dev/admission"}]


@pytest.fixture
def external(unconnected, space):
    unconnected.client.apply_cluster(space.settings(admits=["Job", "Pod"]))
    return ExternalPods(unconnected, space)


def batch_job(space, name, script=FOREVER, *, gpus=1, label="muster.dev/queue", pod=(), **spec):
    resources = {"requests": {"cpu": "10m"}, "limits": {"nvidia.com/gpu": gpus}}
    container = {"name": "work", "image": IMAGE, "command": ["sh", "-c", script]}
    template = {"restartPolicy": "Never", "hostNetwork": True, "terminationGracePeriodSeconds": 1}
    template |= {"containers": [container | {"resources": resources}], **dict(pod)}
    spec = {"suspend": True, "template": {"spec": template}} | spec
    space.create("jobs", name, metadata={"labels": {label: "default"}}, spec=spec)


def is_suspended(space, name):
    return space.get("jobs", name)["spec"]["suspend"]


def gpus_in_use(muster):
    return {
        n.name.partition("@")[0]: n.used["gpu"] for n in muster.client.nodes() if n.used.get("gpu")
    }


def test_jobs_are_admitted_whole_by_quota_and_end_as_their_objects_do(external, space):
    muster = external.muster
    external.cap_queue(gpu=3)
    batch_job(space, "first", parallelism=2, label="kueue.x-k8s.io/queue-name")
    muster.until_state(external.job("first"), "running")
    batch_job(space, "second", "true", parallelism=2, completions=3)
    batch_job(space, "third", "exit 3", gpus=2, backoffLimit=0)
    external.until_event("second", "3 GPUs")
    assert is_suspended(space, "second")

    nodes = list(external.bound("first").values())
    assert gpus_in_use(muster) == {node: 1000 * nodes.count(node) for node in nodes}
    space.delete("jobs", "first", propagationPolicy="Background")

    states = [muster.wait(external.job(name)).state for name in ("first", "second", "third")]
    assert states == ["cancelled", "succeeded", "failed"]
    assert space.get("jobs", "second")["status"]["succeeded"] == 3
    until(lambda: not gpus_in_use(muster), "the GPUs to be free")


def test_a_preempted_job_is_suspended_and_runs_again_even_after_a_restart(external, space):
    muster = external.muster
    external.cap_queue(gpu=2)
    batch_job(space, "low", parallelism=2)
    low = muster.until_state(external.job("low"), "running")
    muster.kill_server()

    urgent = muster.submit(
        FOREVER, queue=space.name, priority=1, resources={"cpu": "10m", "gpu": 1}
    )
    muster.until_state(urgent, "running")
    assert (is_suspended(space, "low"), external.bound("low")) == (True, {})
    external.until_event("low", "higher priority")
    muster.client.cancel(urgent)

    again = muster.until_state(low, "running")
    assert (again.preemptions, len(external.bound("low"))) == (1, 2)
    assert muster.wait(muster.client.cancel(low)).state == "cancelled"
    until(
        lambda: (
            "muster.dev/cancelled" in space.get("jobs", "low")["metadata"].get("annotations", {})
        )
    )
    assert (is_suspended(space, "low"), external.job("low").id) == (True, low.id)


def test_a_gang_that_does_not_come_up_whole_is_put_back(external, space):
    external.muster.client.apply_cluster(space.settings(admits=["Job"], start_timeout=3))
    term = {
        "labelSelector": {"matchLabels": {"job-name": "wide"}},
        "topologyKey": "kubernetes.io/os",
    }
    apart = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}

    batch_job(space, "wide", parallelism=2, pod={"affinity": apart})

    assert "anti-affinity" in external.until_event("wide", "did not come up whole")
    job = external.muster.until_state(external.job("wide"), "queued")
    assert (is_suspended(space, "wide"), "did not come up" in job.reason) == (True, True)


def test_a_job_that_was_not_created_suspended_waits_all_the_same(external, space):
    external.cap_queue(gpu=1)
    batch_job(space, "eager", gpus=2, suspend=False)
    external.until_event("eager", "at most 1 GPU")
    until(lambda: is_suspended(space, "eager") and not external.bound(), "it to be suspended")


def test_gated_pods_are_let_through_as_a_gang_and_placed_by_kube_scheduler(external, space):
    external.cap_queue(gpu=2)
    labels = {"kueue.x-k8s.io/queue-name": space.name, "kueue.x-k8s.io/pod-group-name": "pair"}
    gated = {"gpus": 1, "schedulerName": "default-scheduler", "schedulingGates": GATES}
    pair = {"labels": labels, "notes": {"kueue.x-k8s.io/pod-group-total-count": "2"}}
    external.pod("pair-0", **pair, **gated)
    external.until_event("pair-0", "1 of 2 pods")
    external.pod("pair-1", **pair, **gated)
    nodes = list(external.until_bound("pair-0", "pair-1").values())
    external.pod("late", "true", labels={"muster.dev/queue": "default"}, **gated)
    external.until_event("late", "2 GPUs")

    assert gpus_in_use(external.muster) == {node: 1000 * nodes.count(node) for node in nodes}
    external.muster.client.cancel(external.job("pair"))
    assert external.muster.wait(external.job("late")).state == "succeeded"


def template(cpu, name="node"):
    return {"spec": {"containers": [{"name": name, "resources": {"requests": {"cpu": cpu}}}]}}


def replicated(name, cpu, **job):
    return {"name": name, "template": {"spec": {"template": template(cpu), **job}}}


WORKERS = {"Master": {"template": template(1)}, "Worker": {"replicas": 3, "template": template(2)}}
GROUP = {"groupName": "gpus", "replicas": 2, "numOfHosts": 2, "template": template(4)}
RAY = {"headGroupSpec": {"template": template(1)}, "workerGroupSpecs": [GROUP]}
RUNTIME = {
    "mlPolicy": {"numNodes": 1},
    "template": {"spec": {"replicatedJobs": [replicated("node", 1)]}},
}
TRAINER = {"numNodes": 4, "resourcesPerNode": {"requests": {"cpu": 8}}}


@pytest.mark.parametrize(
    ("kind", "spec", "expected"),
    [
        (
            "JobSet",
            {"replicatedJobs": [replicated("a", 2, parallelism=3) | {"replicas": 2}]},
            [(6, 2)],
        ),
        ("PyTorchJob", {"pytorchReplicaSpecs": WORKERS}, [(1, 1), (3, 2)]),
        ("XGBoostJob", {"xgbReplicaSpecs": WORKERS}, [(1, 1), (3, 2)]),
        ("MPIJob", {"mpiReplicaSpecs": WORKERS}, [(1, 1), (3, 2)]),
        ("TrainJob", {"runtimeRef": {"name": "torch"}, "trainer": TRAINER}, [(4, 8)]),
        ("RayJob", {"rayClusterSpec": RAY}, [(1, 1), (4, 4), (1, 0.5)]),
        ("SparkApplication", {"executor": {"instances": 5, "cores": 2}}, [(1, 1), (5, 2)]),
    ],
)
def test_each_kind_asks_for_the_pods_that_its_controller_makes(kind, spec, expected):
    sets = ADAPTERS[kind].pod_sets(Unstructured(spec=spec), lambda *_: Unstructured(spec=RUNTIME))

    sizes = [(s.count, pod_request(msgspec.convert(s.spec, PodSpec))["cpu"] / 1000) for s in sets]
    assert sizes == expected
