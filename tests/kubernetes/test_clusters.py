"""Several real clusters under one set of queues, and pools that can grow."""

from collections import Counter
from contextlib import closing

import httpx
import pytest

from tests.support.gateway import gateway_of
from tests.support.kubernetes import IMAGE, SMALL, Space
from tests.support.waiting import until

GPU = "nvidia.com/gpu"


@pytest.fixture
def west(muster, second_cluster):
    with closing(Space(second_cluster)) as space:
        muster.client.apply_cluster(space.settings(name="west"))
        yield space


def cluster_of(job):
    return job.tasks[0].node.partition("@")[2]


def states(muster):
    return {cluster.name: cluster.state for cluster in muster.client.clusters()}


def test_weights_share_out_jobs_and_labels_choose_a_cluster(muster, west):
    muster.run("clusters", "set", "west", "--weight", "3", "--label", "region=us")

    anywhere = [muster.submit("true") for _ in range(8)]
    chosen = [muster.submit("true", select={"region": "us"}) for _ in range(3)]

    assert Counter(map(cluster_of, anywhere)) == {"west": 6, "east": 2}
    assert set(map(cluster_of, chosen)) == {"west"}


def test_a_queue_is_global_and_a_job_goes_where_there_is_capacity(muster, west):
    muster.client.apply_cluster(west.settings(name="west", weight=1000))
    muster.client.apply_queues({"queues": [{"name": "capped", "max": {"gpu": 16}}]})
    muster.finish("true", resources=SMALL | {"gpu": 8}, select={"cluster": "west"}, queue="capped")

    jobs = [muster.submit("sleep 600", resources=SMALL | {"gpu": 8}, queue="capped") for _ in "abc"]

    assert [*map(cluster_of, jobs[:2]), jobs[2].state] == ["west", "east", "queued"]


def test_c33_an_unreachable_cluster_stalls_no_other_and_runs_nothing_twice(muster, west):
    fields = {"key": west.name, "prefer": {"cluster": "west"}}
    job = muster.until_state(muster.submit("echo once; sleep 600", **fields), "running")
    repeats = [muster.submit("echo once; sleep 600", **fields).id for _ in range(2)]

    west.cluster.bed.relay.cut()
    try:
        just_placed = muster.submit("true", prefer={"cluster": "west"})
        muster.wait(just_placed)
        muster.kill_server()
        repeats.append(muster.submit("echo once; sleep 600", **fields).id)
        meanwhile = muster.finish("true", prefer={"cluster": "west"})
        listing = muster.run("clusters").stdout
        assert states(muster) == {"east": "ready", "west": "unreachable"}
    finally:
        west.cluster.bed.relay.mend()

    assert repeats == [job.id] * 3
    assert cluster_of(meanwhile) == cluster_of(muster.client.status(just_placed)) == "east"
    assert "stale for" in listing
    until(lambda: states(muster)["west"] == "ready", "the cluster to return")
    job = muster.client.status(job)
    assert (job.state, job.earlier_attempts, len(west.pods(job))) == ("running", (), 1)
    assert muster.client.logs(job) == "once\n"


def test_c33_the_gateway_submits_exactly_once(muster, space, west):
    for each in (space, west):  # the image has no Spark, so a script stands in for its daemons
        each.create("configmaps", "spark", data={"spark-class": "#!/bin/sh\nexec sleep 600\n"})
    mounts = [{"name": "spark", "mountPath": "/opt/spark/bin"}]
    side = {"coreRequest": "10m", "memory": "512m", "volumeMounts": mounts}
    side["terminationGracePeriodSeconds"] = 1
    volume = {"name": "spark", "configMap": {"name": "spark", "defaultMode": 0o755}}
    request = {"image": IMAGE, "driver": side, "executor": side, "volumes": [volume]}
    once = request | {"key": west.name, "applicationName": west.name}
    muster.client.apply_cluster(west.settings(name="west", weight=1000))

    with httpx.Client(trust_env=False, timeout=120) as http:
        gateway = gateway_of(muster, http)
        replies = [gateway.submit(**once) for _ in range(3)]
        gateway.until(replies[0], "RUNNING")
        muster.kill_server()
        gateway = gateway_of(muster, http)
        replies.append(gateway.submit(**once))
        west.cluster.bed.relay.cut()
        try:
            until(lambda: states(muster)["west"] == "unreachable", "the outage")
            meanwhile = gateway.submit(**request, applicationName="meanwhile")
            listed = gateway.get("/spark/mySubmissions").json()["submissions"]
        finally:
            west.cluster.bed.relay.mend()
        until(lambda: "stale" not in gateway.status(replies[0]), "the cluster to return")

    assert {(each["submissionId"], "stale" in each) for each in listed} == {
        *((submission, True) for submission in replies),
        (meanwhile, False),
    }
    [job] = map(muster.client.status, muster.client.jobs(name=west.name))
    assert (job.state, cluster_of(job), job.earlier_attempts) == ("running", "west", ())
    assert (len(west.pods(job)), space.pods(job)) == (2, [])
    assert cluster_of(muster.client.status("meanwhile")) == "east"


def test_past_its_loss_timeout_a_clusters_jobs_move_and_their_old_pods_are_stopped(muster, west):
    muster.client.apply_cluster(west.settings(name="west", loss_timeout="1s"))
    job = muster.submit("[ $MUSTER_ATTEMPT != 1 ] || sleep 600", prefer={"cluster": "west"})
    muster.until_state(job, "running")

    west.cluster.bed.relay.cut()
    try:
        job = muster.wait(job)
        waiting = muster.submit("true", select={"cluster": "west"})
    finally:
        west.cluster.bed.relay.mend()

    assert (job.state, job.retries_used, cluster_of(job)) == ("succeeded", 0, "east")
    assert "cluster west is unreachable: cannot connect" in waiting.reason
    assert muster.wait(waiting).state == "succeeded"
    until(lambda: not west.pods(job), "the old pod to be removed")


def test_a_job_waits_for_its_checkpoints_cluster_until_that_is_removed(muster, west):
    muster.client.apply_cluster(west.settings(name="west", checkpoints=west.checkpoint_storage()))
    command = "echo up; [ $MUSTER_ATTEMPT != 1 ] || sleep 600"
    job = muster.submit(command, replicas=2, checkpoints="1m", prefer={"cluster": "west"})
    until(lambda: muster.client.logs(job) == "up\nup\n", "both tasks")

    assert "has 2 tasks" in muster.run("clusters", "remove", "west", code=2).stderr
    muster.run("clusters", "drain", "west", "--evict")
    muster.until_state(job, "queued")
    muster.kill_server()
    assert cluster_of(muster.finish("true", prefer={"cluster": "west"})) == "east"
    assert muster.client.status(job).state == "queued"
    muster.run("clusters", "remove", "west")

    assert west.list("pods") == west.list("services") == []
    job = muster.wait(job)
    assert (job.state, job.retries_used, cluster_of(job)) == ("succeeded", 0, "east")
    assert "cluster east has no storage for checkpoints" in muster.events(job)
    assert muster.client.logs(job, attempt=1) == "up\nup\n"
    assert {node.cluster for node in muster.client.nodes()} == {"local", "east"}


def test_a_cluster_cannot_be_added_twice(muster, space):
    done = muster.run("clusters", "add", "again", "--kubeconfig", space.cluster.kubeconfig, code=2)

    assert "already known as east" in done.stderr


def test_c20_the_autoscaler_sees_real_demand_and_only_that(muster, space):
    """The test plays the autoscaler, with fake nodes."""
    labels = {"grown": space.name}
    pool = {"name": "gpu", "labels": labels, "max": 10, "resources": {"cpu": 8, "gpu": 8}}
    muster.client.apply_cluster(space.settings(pools=[pool]))
    muster.client.apply_queues({"queues": [{"name": "capped", "max": {"gpu": 16}}]})
    gang = {"replicas": 2, "resources": {"gpu": 8}, "queue": "capped", "select": labels}

    first, *held = (muster.submit("true", **gang) for _ in range(3))

    def unschedulable():
        pods = space.list("pods")
        conditions = [pod["status"].get("conditions", [{}])[0].get("reason") for pod in pods]
        return conditions == ["Unschedulable"] * 2 and pods

    for pod in until(unschedulable, "two placeholders"):
        assert pod["spec"]["nodeSelector"] == labels
        assert pod["spec"]["containers"][0]["resources"]["requests"] == {"cpu": "1", GPU: "8"}
    assert "pool gpu of cluster east is asked for 2 new nodes" in muster.client.status(first).reason
    assert not any("asked for" in muster.client.status(job).reason for job in held)

    space.add_fake_node(f"{space.name}-1", {"cpu": "8", GPU: "8"}, labels)
    until(lambda: any(space.name in node.name for node in muster.client.nodes()), "the first node")
    assert muster.client.status(first).state == "queued"
    space.add_fake_node(f"{space.name}-2", {"cpu": "8", GPU: "8"}, labels)

    until(lambda: len(space.pods(first)) == len(space.list("pods")) == 2, "its pods alone")
    assert [muster.client.status(job).state for job in held] == ["queued", "queued"]
