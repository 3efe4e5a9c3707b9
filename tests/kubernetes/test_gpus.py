"""What pods with GPUs get. The test bed's GPUs are numbers in its nodes' status."""

import pytest

from muster import Refused
from tests.support.kubernetes import IMAGE, SMALL
from tests.support.waiting import until

GPU = "nvidia.com/gpu"


def first_pod(space, job):
    pod = until(lambda: space.pods(job), "a pod")[0]
    main = pod["spec"]["containers"][0]
    return pod, main, {variable["name"]: variable.get("value") for variable in main["env"]}


def fake_nodes(muster, space, count, offer):
    for number in range(count):
        labels = muster.add_fake_node(space, {"cpu": "64"} | offer, f"{space.name}-{number}")
    return {"select": labels}


def test_one_gpu_ranks_share_a_pod_on_each_node(muster, space):
    there = fake_nodes(muster, space, 2, {GPU: "4"})
    ranks = {"framework": "pytorch", "resources": {"gpu": 1, "cpu": 2}, "replicas": 8}

    job = muster.submit(["python", "train.py"], **ranks, **there)

    _, main, env = first_pod(space, job)
    assert (len(job.tasks), main["resources"]["limits"][GPU]) == (2, "4")
    assert [env[name] for name in ("PET_NNODES", "PET_NPROC_PER_NODE", "OMP_NUM_THREADS")] == [
        *"242"
    ]
    assert "torch.distributed.run" in " ".join(main["command"])


def test_a_mig_slice_is_not_hidden_from_its_pod(muster, space):
    there = fake_nodes(muster, space, 1, {"nvidia.com/mig-1g.5gb": "7"})
    job = muster.submit("true", resources={"nvidia.com/mig-1g.5gb": 1}, **there)
    assert "NVIDIA_VISIBLE_DEVICES" not in first_pod(space, job)[2]
    assert GPU in job.spec["roles"]["worker"]["tolerate"]


def test_a_queue_grants_a_fast_network_without_privilege_and_makes_it_the_default(muster, space):
    muster.client.apply_cluster(space.settings(stuck_timeout=1))  # no kubelet removes its pods
    there = fake_nodes(muster, space, 1, {"rdma/hca": "1"})
    network = {"rdma": {"rdma/hca": 1}, "host": True, "attach": ["ib"]}
    pods = {"networks": ["rdma/*", "host", "ib"], "defaults": {"network": network}}
    muster.client.apply_queues({"queues": [{"name": "fast", "pods": pods}, {"name": "plain"}]})
    try:
        with pytest.raises(Refused, match=r"pods\.networks"):
            muster.submit("true", queue="plain", pod={"network": {"host": True}}, **there)
        first, second = (muster.submit("true", queue="fast", **there) for _ in range(2))
        pod, main, _ = first_pod(space, first)
        assert muster.client.status(second).state == "queued"  # for the one device
    finally:
        muster.cancel_all()
        muster.client.apply_queues({"queues": []})
    assert (pod["spec"]["hostNetwork"], pod["spec"]["dnsPolicy"]) == (
        True,
        "ClusterFirstWithHostNet",
    )
    assert pod["metadata"]["annotations"]["k8s.v1.cni.cncf.io/networks"] == "ib"
    assert main["resources"]["limits"]["rdma/hca"] == "1"
    assert main["securityContext"] == {"capabilities": {"add": ["IPC_LOCK"]}}


def test_gpus_that_are_offered_only_by_claims_are_counted_and_claimed(muster, space):
    driver, node = "gpu.nvidia.com", f"{space.name}-0"
    muster.client.apply_cluster(space.settings(stuck_timeout=1))
    there = fake_nodes(muster, space, 1, {})
    selector = {"cel": {"expression": f"device.attributes['{driver}'].type == 'gpu'"}}
    space.create("deviceclasses", driver, spec={"selectors": [selector]})
    model = {"productName": {"string": "NVIDIA A100-SXM4-40GB"}}
    devices = [
        {"name": f"gpu-{number}", "attributes": model | {"type": {"string": kind}}}
        for number, kind in enumerate(["gpu", "gpu", "gpu", "mig"])
    ]
    pool = {"name": node, "generation": 1, "resourceSliceCount": 1}
    offer = {"driver": driver, "nodeName": node, "pool": pool, "devices": devices}
    space.create("resourceslices", node, spec=offer)
    one = {"devices": {"requests": [{"name": "a", "exactly": {"deviceClassName": driver}}]}}
    space.create("resourceclaimtemplates", "one", spec={"spec": one})
    claims = {"resourceClaims": [{"name": "a", "resourceClaimTemplateName": "one"}]}
    other = {"containers": [{"name": "c", "image": IMAGE}], "terminationGracePeriodSeconds": 0}
    space.create("pods", "other", spec=other | claims)

    def allocated():
        found = (c["status"].get("allocation") for c in space.list("resourceclaims"))
        return sorted(len(each["devices"]["results"]) for each in found if each)

    until(lambda: allocated() == [1], "the other pod's claim")
    until(lambda: any(n.resources.get("gpu") == 3000 for n in muster.client.nodes()), "the GPUs")
    job = muster.submit("true", resources={"gpu": 2}, gpu_model="A100", **there)
    until(lambda: allocated() == [1, 2], "kube-scheduler to allocate the job's claim")
    until(lambda: space.pods(job)[0]["spec"].get("nodeName") == node, "the binding")

    assert muster.submit("true", resources={"gpu": 1}, **there).state == "queued"
    with pytest.raises(Refused, match="no quota would count"):
        muster.submit("true", pod={"patch": {"spec": claims}}, **there)


def test_a_failed_check_quarantines_the_node_and_the_job_starts_on_another(muster, space):
    check = '[ $MUSTER_ATTEMPT != 1 ] || { echo "a link is down"; exit 1; }'
    muster.client.apply_cluster(space.settings(check=check))

    job = muster.wait(muster.submit("echo trained", resources=SMALL | {"gpu": 1}))

    [lost] = job.earlier_attempts
    [node] = [node for node in muster.client.nodes() if node.name == lost.node]
    muster.run("nodes", "resume", node.name)
    assert (job.state, job.retries_used, lost.state) == ("succeeded", 0, "lost")
    assert job.tasks[0].node != lost.node
    assert node.state == "set_aside"
    assert "its check failed: a link is down" in node.reason
    assert "trained" not in muster.client.logs(job, attempt=1)
