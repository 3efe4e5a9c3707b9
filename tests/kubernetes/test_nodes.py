"""What the scheduler believes of nodes follows the real cluster."""

import pytest

from tests.support.kubernetes import HOLD, IMAGE, SMALL
from tests.support.waiting import until

GPU = "nvidia.com/gpu"


def node_of(muster, name):
    return next(node for node in muster.client.nodes() if node.name == f"{name}@east")


def on(*nodes):
    return {"kubernetes.io/hostname": list(nodes)}


def test_c16_a_pod_is_sized_as_the_kubelet_sizes_it(muster, space):
    """The case's sizes, scaled so that a real node has just too little for two such pods."""
    node = space.nodes()[0]
    unit = node_of(muster, node).resources["cpu"] // 36

    def container(name, quarters, *command, **more):
        resources = {"requests": {"cpu": f"{quarters * unit}m"}}
        return {"name": name, "image": IMAGE, "command": command, "resources": resources, **more}

    space.create(
        "runtimeclasses", space.name, handler="runc", overhead={"podFixed": {"cpu": f"{unit}m"}}
    )
    muster.client.remove_cluster("east")  # so that it has listed the class for certain
    muster.client.apply_cluster(space.settings())
    sidecar = container("proxy", 2, "sleep", "600", restartPolicy="Always")
    spec = {
        "runtimeClassName": space.name,
        "initContainers": [sidecar, container("init", 16, "true")],
    }
    fields = {"resources": {"cpu": f"{8 * unit}m"}, "pod": {"patch": {"spec": spec}}, "grace": 1}

    first, second = (muster.submit("true", select=on(node), **fields) for _ in range(2))

    assert node_of(muster, node).used["cpu"] == 19 * unit
    assert [queue.used["cpu"] for queue in muster.client.queues() if queue.running] == [19 * unit]
    assert muster.client.status(second).state == "queued"
    for job in map(muster.wait, (first, second)):
        assert (job.state, job.earlier_attempts) == ("succeeded", ())


def test_c17_other_pods_and_a_shrinking_node_are_counted(muster, space):
    node = space.name
    space.add_fake_node(node, {"cpu": "8", GPU: "8"}, {"kubernetes.io/hostname": node})
    other = {"name": "c", "image": IMAGE, "resources": {"limits": {GPU: "4"}}}
    space.create("pods", "other", spec={"nodeName": node, "containers": [other]})
    muster.kill_server()

    def submit(gpu):
        return muster.submit("true", resources=SMALL | {"gpu": gpu}, select=on(node))

    six, four = submit(6), submit(4)
    until(lambda: space.pods(four), "the job that fits")
    space.patch("nodes", f"{node}/status", {"status": {"allocatable": {GPU: "6"}}})
    until(lambda: node_of(muster, node).resources["gpu"] == 6000, "the drop")
    one, none = submit(1), submit(0)

    until(lambda: space.pods(none), "the job without GPUs")
    assert [muster.client.status(job).state for job in (six, one)] == ["queued", "queued"]


def test_a_nodes_pod_count_is_a_limit(muster, space):
    fake = muster.add_fake_node(space, {"cpu": "8", "pods": "2"})

    jobs = [muster.submit("true", select=fake) for _ in range(3)]

    assert [job.state for job in jobs] == ["starting", "starting", "queued"]


def test_cordons_and_taints_keep_jobs_away_unless_tolerated(muster, space):
    cordoned, tainted = space.nodes()[:2]
    space.change_node(cordoned, unschedulable=True)
    space.change_node(tainted, taints=[{"key": "team", "value": "a", "effect": "NoExecute"}])
    until(lambda: any(t.startswith("team") for t in node_of(muster, tainted).taints), "the taint")

    kept_off = muster.submit("true", select=on(cordoned, tainted))
    tolerant = muster.finish("true", select=on(cordoned, tainted), tolerate="team=a")

    assert (tolerant.tasks[0].node, tolerant.earlier_attempts) == (f"{tainted}@east", ())
    assert muster.client.status(kept_off).state == "queued"
    space.change_node(cordoned, unschedulable=False)
    assert until(lambda: muster.client.status(kept_off).tasks[0].node) == f"{cordoned}@east"


def test_c10_c19_a_silent_node_is_waited_for_and_then_its_tasks_are_replaced(muster, space):
    """One outage serves four jobs, since Kubernetes is slow to notice one."""
    space.cluster.bed.run("true")
    muster.client.apply_cluster(space.settings(node_timeout="1h", stuck_timeout="3s"))
    muster.client.apply_queues({"queues": [{"name": "capped", "max": {"gpu": 14}}]})
    there = {"prefer": on("node-2"), "avoid": on("node-1")}
    lost = muster.submit("[ $MUSTER_ATTEMPT != 1 ] || sleep 600", **there)
    kept = muster.submit("sleep 600", pod={"replace_when_silent": False}, **there)
    gang = muster.submit(
        "sleep 600", replicas=2, resources=SMALL | {"gpu": 7}, queue="capped", prefer=on("node-2")
    )
    peers = {"cut": {"command": "sleep 600", **there}, "left": {"command": HOLD + "; exit 1"}}
    peers["left"]["select"] = on("node-1")
    pair = muster.submit(roles={name: role | {"resources": SMALL} for name, role in peers.items()})
    for job in (lost, kept, gang, pair):
        assert "node-2@east" in [task.node for task in muster.until_state(job, "running").tasks]
    [stuck] = [p["metadata"]["name"] for p in space.pods(gang) if p["spec"]["nodeName"] == "node-2"]

    with space.node_cut_off("node-2"):
        until(lambda: node_of(muster, "node-2").state == "down", "the node to be seen as down")
        space.delete("pods", stuck)
        gang = until(
            lambda: (
                (s := muster.client.status(gang)).earlier_attempts and s.state == "running" and s
            ),
            "the gang to restart",
        )
        assert space.get("pods", stuck)
        assert (gang.retries_used, {t.node for t in gang.tasks}) == (
            0,
            {"node-1@east", "node-3@east"},
        )
        assert next(q for q in muster.client.queues() if q.name == "capped").used["gpu"] == 14_000
        assert muster.client.status(lost).earlier_attempts == ()

        assert "is on a node that is down, node-2@east" in muster.client.status(lost).reason

        space.release(f"{pair.id}-left-0-1")
        pair = until(lambda: (s := muster.client.status(pair)).earlier_attempts and s, "a restart")
        assert (pair.state in ("queued", "starting", "running"), pair.retries_used) == (True, 0)
        muster.client.cancel(pair)

        muster.client.apply_cluster(space.settings(node_timeout="1s"))
        lost = muster.wait(lost)
        assert "was lost with node node-2" in lost.earlier_attempts[0].reason
        assert (lost.state, lost.retries_used, lost.tasks[0].node) == (
            "succeeded",
            0,
            "node-3@east",
        )

    until(lambda: not space.pods(lost) and not space.get("pods", stuck), "the old pods to end")
    assert muster.client.status(lost) == lost
    kept = muster.client.status(kept)
    assert (kept.state, kept.reason, kept.earlier_attempts) == ("running", "", ())


def test_the_tasks_of_a_node_that_is_removed_wait_for_another(muster, space):
    job = muster.submit("true", prefer=muster.add_fake_node(space, {"cpu": "8"}))
    until(lambda: space.pods(job), "its pod")

    space.delete("nodes", space.name)

    job = muster.wait(job)
    assert (job.state, job.retries_used) == ("succeeded", 0)
    assert "was removed from the cluster" in job.earlier_attempts[0].reason


def test_a_spot_node_takes_preemptible_jobs_only_and_its_reclaim_preempts_them(muster, space):
    spot, safe = space.nodes()[:2]
    space.label_node(spot, market="spot")
    pools = [{"name": "cheap", "labels": {"market": "spot"}, "spot": True}]
    muster.client.apply_cluster(space.settings(pools=pools))
    until(lambda: "spot" in node_of(muster, spot).taints, "the pool")
    where = {"select": on(spot, safe), "prefer": on(spot)}
    saves = "trap 'echo saved; exit 1' TERM; echo up; [ $MUSTER_ATTEMPT != 1 ] || sleep 600 & wait"
    cheap, precious = (
        muster.submit(saves, grace=20, **where),
        muster.submit("true", preemptible=False, **where),
    )
    until(lambda: muster.client.logs(cheap), "its first line")

    notice = {"key": "aws-node-termination-handler/spot-itn", "effect": "NoSchedule"}
    space.change_node(spot, taints=[notice])

    cheap = muster.wait(cheap)
    assert (cheap.state, cheap.preemptions, cheap.tasks[0].node) == ("succeeded", 1, f"{safe}@east")
    assert muster.client.logs(cheap, attempt=1) == "up\nsaved\n"
    assert muster.wait(precious).tasks[0].node == f"{safe}@east"


@pytest.mark.parametrize(
    ("plugin", "offer", "limits"),
    [
        ("time-slicing", {f"{GPU}.shared": "4"}, {f"{GPU}.shared": "1"}),
        ("hami", {GPU: "4"}, {GPU: "1", "nvidia.com/gpucores": "50", f"{GPU}mem-percentage": "50"}),
    ],
)
def test_a_share_of_a_gpu_is_asked_for_in_the_plugins_words(muster, space, plugin, offer, limits):
    fake = muster.add_fake_node(space, {"cpu": "8"} | offer)
    muster.client.apply_cluster(space.settings(gpu_sharing={"plugin": plugin, "slices": 4}))
    until(lambda: any(space.name in node.name for node in muster.client.nodes()), "the node")
    half = {"resources": SMALL | {"gpu": 0.5}, "select": fake}

    jobs = [muster.submit("true", **half) for _ in range(3)]

    assert [job.state for job in jobs] == ["starting", "starting", "queued"]
    [pod] = until(lambda: space.pods(jobs[0]), "its pod")
    assert pod["spec"]["containers"][0]["resources"]["limits"] == limits
    assert (pod["spec"]["schedulerName"] == "hami-scheduler") == (plugin == "hami")
