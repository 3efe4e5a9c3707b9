"""The pure parts: sizing, permissions, patches, and reading a pod's fate."""

import msgspec
import pytest

from muster.backends.kubernetes.api.objects import Pod, PodSpec
from muster.backends.kubernetes.nodes import placeholders
from muster.backends.kubernetes.nodes.pod_requests import parse_quantity, pod_request
from muster.backends.kubernetes.pods import permissions, pod_status, resolve
from muster.backends.kubernetes.pods.patching import merged, typed
from muster.backends.kubernetes.tasks.sampler import parse_usage
from muster.model.cluster import ClusterSpec, Demand
from muster.model.errors import InvalidInput
from muster.model.job.pod import PodPolicy
from muster.model.job.resolve import as_file
from muster.model.queue.spec import QueueConfig
from muster.model.resources import Resources
from muster.model.state.job import Outcome, Usage
from tests.support.jobs import resolved


def cpu(amount, kind="requests", **more):
    return {"resources": {kind: {"cpu": amount}}, **more}


def sidecar(amount):
    return cpu(amount, restartPolicy="Always")


def job(**fields):
    return resolved({"image": "i", "command": "true", **fields})


@pytest.mark.parametrize(
    ("written", "amount"),
    [("1", 1), ("1.5Gi", 3 << 29), ("1e3", 1000), ("2k", 2000), ("1E", 10**18), ("1500m", 2)],
)
def test_quantities_are_read_as_kubernetes_reads_them(written, amount):
    assert parse_quantity(written) == amount


@pytest.mark.parametrize(
    ("spec", "thousandths"),
    [
        ({"containers": [cpu("1"), cpu("250m")]}, 1250),
        ({"containers": [cpu("2", "limits")]}, 2000),
        ({"containers": [cpu("1")], "initContainers": [cpu("3"), cpu("2")]}, 3000),
        ({"containers": [cpu("2")], "initContainers": [cpu("4"), sidecar("500m")]}, 4000),
        ({"containers": [cpu("4")], "initContainers": [cpu("4"), sidecar("500m")]}, 4500),
        ({"containers": [cpu("1")], **cpu("3"), "overhead": {"cpu": "1"}}, 4000),
        ({"containers": [{}], **cpu("3", "limits")}, 3000),
    ],
    ids=["sum", "limit", "init", "later sidecar", "sidecar", "pod-level", "pod-level limit"],
)
def test_a_pods_request(spec, thousandths):
    assert pod_request(msgspec.convert(spec, PodSpec)) == {"cpu": thousandths, "pods": 1}


def test_a_container_that_is_being_shrunk_counts_at_what_it_still_has():
    status = {"containerStatuses": [cpu("4", name="a")]}
    pod = msgspec.convert({"spec": {"containers": [cpu("1", name="a")]}, "status": status}, Pod)

    assert pod_request(pod.spec, pod.status)["cpu"] == 4000


def test_c16_the_cases_own_numbers():
    inits = [sidecar("500m") | {"name": "proxy"}, cpu("4", name="init")]
    patch = {"spec": {"initContainers": inits, "runtimeClassName": "sandbox"}}
    clusters = [resolve.Destination(ClusterSpec(name="east"), {"sandbox": {"cpu": 250}})]

    once = resolve.admit(job(resources={"cpu": 2}, pod={"patch": patch}), clusters)

    assert dict(once.roles["worker"].request) == {"cpu": 4750, "pods": 1}
    assert resolve.admit(resolved(as_file(once)), clusters) == once


@pytest.mark.parametrize(
    ("resources", "sharing", "words"),
    [
        ({"gpu": 0.5}, None, "no cluster shares GPUs"),
        ({"gpu": 0.1}, {"plugin": "hami", "slices": 4}, "ask for 0.25 or more"),
        ({"disk": "1Gi"}, None, "like ephemeral-storage"),
    ],
)
def test_a_request_that_no_pod_can_make_is_refused(resources, sharing, words):
    cluster = ClusterSpec.parse({"name": "east", "gpu_sharing": sharing})

    with pytest.raises(InvalidInput, match=words):
        resolve.admit(job(resources=resources), [resolve.Destination(cluster)])


@pytest.mark.parametrize(
    ("plugin", "asked"),
    [("hami", {"nvidia.com/gpu": "2"}), ("time-slicing", {"nvidia.com/gpu.shared": "3"})],
)
def test_placeholders_keep_apart_and_ask_only_for_what_nodes_advertise(plugin, asked):
    pool = {"name": "a", "labels": {"pool": "a"}}
    sharing = {"plugin": plugin, "slices": 4}
    cluster = ClusterSpec.parse({"name": "east", "pools": [pool], "gpu_sharing": sharing})
    halves = Demand("east", "a", Resources({"gpu": 1500}), ("job",), new=True, shares=3)

    [pod] = placeholders._pods(cluster, "own", [halves]).values()

    assert pod["spec"]["containers"][0]["resources"]["requests"] == asked
    [[term]] = pod["spec"]["affinity"]["podAntiAffinity"].values()
    assert term["labelSelector"]["matchLabels"] == pod["metadata"]["labels"]


PROCESSES = (
    "stat S 0 1 1 0 -1 4194560 90 0 0 0 100 50 200 50 20 0 1 0 7 0\n"
    "stat R 1 1 1 0 -1 4194560 90 0 0 0 600 0 0 0 20 0 1 0 7 0\n"
    "VmRSS:\t    1000 kB\nVmRSS:\t      24 kB\ngpus\n"
)


@pytest.mark.parametrize(
    ("printed", "busy", "held"),
    [
        ("100, 1\n25, 2\n", 1.25, 3 << 20),
        ("50, [N/A]\n", 0.5, 0),
        ("[N/A], 10\n", None, None),
        ("0, 1\nUnable to determine the device handle for GPU1\n", None, None),
        ("", None, None),
    ],
    ids=["two", "shared memory", "MIG", "one has failed", "nothing"],
)
def test_gpus_count_as_measured_only_if_every_one_is(printed, busy, held):
    usage, problem = parse_usage(PROCESSES + printed, Usage(cpu_seconds=4, peak_memory=7), 3)

    assert usage == Usage(2, 1 << 20, 10, 1 << 20, busy, held)
    assert (problem is None) == (busy is not None)


def patched(**spec):
    return {"patch": {"spec": spec}}


def main(**fields):
    return patched(containers=[{"name": "main", **fields}])


def volume(**source):
    return patched(volumes=[{"name": "v", **source}])


PRIVILEGED = {"privileged": True}
PROJECTED_TOKEN = {"sources": [{"serviceAccountToken": {"path": "token"}}]}


@pytest.mark.parametrize(
    ("pod", "grant"),
    [
        ({"namespace": "other"}, {"namespaces": ["oth*"]}),
        ({"service_account": "admin"}, {"service_accounts": ["admin"]}),
        (patched(serviceAccount="admin"), {"service_accounts": ["admin"]}),
        (patched(automountServiceAccountToken="true"), {"service_accounts": ["default"]}),
        (volume(projected=PROJECTED_TOKEN), {"service_accounts": ["default"]}),
        ({"volumes": {"/d": {"host_path": "/data/a"}}}, {"host_paths": ["/data"]}),
        (volume(hostPath={"path": "/database"}), {"host_paths": ["/database"]}),
        (volume(nfs={"server": "s", "path": "/"}), PRIVILEGED),
        (patched(hostNetwork="true"), PRIVILEGED),
        (patched(hostPID=True), PRIVILEGED),
        (patched(securityContext={"sysctls": [{"name": "a", "value": "1"}]}), PRIVILEGED),
        (patched(initContainers=[{"name": "a", "securityContext": PRIVILEGED}]), PRIVILEGED),
        (main(securityContext={"seccompProfile": {"type": "Unconfined"}}), PRIVILEGED),
        (main(ports=[{"containerPort": 80, "hostPort": 80}]), PRIVILEGED),
        (
            main(securityContext={"capabilities": {"add": ["IPC_LOCK"]}}),
            {"capabilities": "IPC_LOCK"},
        ),
        (patched(priorityClassName="system-node-critical"), {"priority_classes": ["*"]}),
    ],
    ids=str,
)
def test_by_default_a_job_gets_nothing_past_its_namespace(pod, grant):
    with pytest.raises(InvalidInput, match="queue q may not use"):
        permissions.check(job(pod=pod), "q", PodPolicy(), "jobs")

    permissions.check(job(pod=pod), "q", PodPolicy.parse(grant), "jobs")


@pytest.mark.parametrize(
    "pod",
    [
        volume(hostPath={"path": "/data/../etc"}),
        volume(hostPath={"path": "/database"}),
        {"secrets": {"A": "theirs/key"}},
        {"pull_secrets": ["theirs"]},
        main(envFrom=[{"secretRef": {"name": "theirs"}}]),
        volume(projected={"sources": [{"secret": {"name": "theirs"}}]}),
        {"volumes": {"/d": {"claim": "theirs"}}},
    ],
    ids=str,
)
def test_a_grant_covers_only_what_it_names(pod):
    policy = PodPolicy.parse({"host_paths": "/data", "secrets": "ours-*", "claims": "ours-*"})

    with pytest.raises(InvalidInput, match=r"roles\.a\.pod.*queue q may not use"):
        permissions.check(
            job(command=None, roles={"a": {"command": "x", "pod": pod}}), "q", policy, "n"
        )


@pytest.mark.parametrize(
    ("pod", "words"),
    [
        (patched(nodeName="n"), "use `select`"),
        (patched(containers=[{"name": "proxy"}]), "add a sidecar"),
        (main(command=["x"]), "use `command`"),
        (main(volumeMounts=[{"name": "muster-checkpoints", "mountPath": "/a"}]), "are Muster's"),
        ({"patch": {"metadata": {"namespace": "other"}}}, "`namespace` is set by Muster"),
        ({"patch": {"metadata": {"labels": {"muster.dev/job": "x"}}}}, "is set by Muster"),
        (patched(hostNetwrk="true"), r"pod\.patch\.spec\.hostNetwrk: .*'hostNetwork'"),
        (patched(securityContext={"runAsUser": "me"}), "runAsUser: expected a whole number"),
    ],
    ids=str,
)
def test_even_a_privileged_queue_cannot_patch_what_muster_relies_on(pod, words):
    with pytest.raises(InvalidInput, match=words):
        permissions.check(job(pod=pod), "q", PodPolicy(privileged=True), "jobs")


def test_a_queue_has_the_nearest_policy_above_it():
    research = {"name": "research", "pods": {"namespace": "r"}, "queues": [{"name": "vision"}]}
    users = {"name": "users", "template": {"pods": {"namespace": "u"}}}
    config = QueueConfig.parse({"pods": {"namespace": "top"}, "queues": [research, users]})

    found = [config.pod_policy(q).namespace for q in ("research.vision", "users.ann", "bob")]

    assert found == ["r", "u", "top"]


def test_a_patchs_text_gets_the_types_of_a_pods_fields():
    written = {
        "name": "v",
        "secret": {"secretName": "7", "defaultMode": "0400", "optional": "true"},
    }

    [result] = typed({"spec": {"volumes": [written]}}, ())["spec"]["volumes"]

    assert result["secret"] == {"secretName": "7", "defaultMode": 0o400, "optional": True}


def test_lists_of_named_objects_merge_by_name_and_other_lists_are_replaced():
    base = {"env": [{"name": "A", "value": "1"}, {"name": "B", "value": "2"}], "args": ["x"]}
    patch = {"env": [{"name": "B", "value": "3"}, {"name": "C"}], "args": ["y"]}

    assert merged(base, patch) == {"env": [base["env"][0], *patch["env"]], "args": ["y"]}


def ended(code=None, *, second=5, deleted=None, disruption=None, main=None, **status):
    def at(seconds):
        return f"2030-01-01T00:00:{seconds:02}Z"

    state = {"exitCode": code, "startedAt": at(1), "finishedAt": at(second), **(main or {})}
    if code is not None:
        status["containerStatuses"] = [{"name": "main", "state": {"terminated": state}}]
    if disruption:
        status["conditions"] = [
            {"type": "DisruptionTarget", "status": "True", "reason": disruption}
        ]
    grace = {"deletionTimestamp": at((deleted or 0) + 30), "deletionGracePeriodSeconds": 30}
    pod = {"metadata": grace if deleted else {}, "status": {"phase": "Failed", **status}}
    return msgspec.convert(pod, Pod)


LOW = "The node was low on resource: memory."
FULL = 'Usage of EmptyDir volume "v" exceeds the limit "1Mi".'


@pytest.mark.parametrize(
    ("pod", "outcome", "words"),
    [
        (ended(0, deleted=9), Outcome.SUCCEEDED, "code 0"),
        (ended(0, deleted=3), Outcome.LOST, "deleted from outside"),
        (ended(143, deleted=5), Outcome.LOST, "deleted from outside"),
        (ended(1, disruption="DeletionByPodGC", deleted=9), Outcome.FAILED, "code 1"),
        (ended(137, main={"reason": "OOMKilled"}), Outcome.OUT_OF_MEMORY, "out of memory"),
        (ended(137, main={"reason": "ContainerStatusUnknown"}), Outcome.LOST, "node restarts"),
        (ended(255, main={"reason": "Unknown"}), Outcome.LOST, "node restarts"),
        (ended(137, reason="Evicted", message=FULL), Outcome.FAILED, "exceeds the limit"),
        (
            ended(137, reason="Evicted", message=LOW, disruption="TerminationByKubelet"),
            Outcome.LOST,
            "low on resource",
        ),
        (ended(143, deleted=3, disruption="PreemptionByScheduler"), Outcome.LOST, "another sched"),
        (ended(143, reason="DeadlineExceeded"), Outcome.TIMED_OUT, "timeout"),
        (ended(reason="UnexpectedAdmissionError", message="no GPU"), Outcome.LOST, "no GPU"),
        (ended(128, main={"reason": "StartError", "message": "m"}), Outcome.CANNOT_START, "m"),
    ],
)
def test_whose_fault_an_end_is(pod, outcome, words):
    ending = pod_status.ending(pod, stopped=False)

    assert ending.outcome is outcome
    assert words in ending.message
