"""What YARN itself does to a job, on a cluster that is quick to do it."""

import asyncio
import io
import subprocess
import tarfile
from contextlib import ExitStack, closing, contextmanager

import httpx
import pytest

from muster import WaitTimeout
from tests.support.frameworks import copy_example, installed
from tests.support.hadoop import HUB, NODES, SETTINGS, URL, USER, Hadoop
from tests.support.installation import HOLD
from tests.support.postgres import Postgres
from tests.support.proxy import Relay
from tests.support.replicas import Replicas
from tests.support.waiting import until, written

pytestmark = [pytest.mark.heavy, pytest.mark.xdist_group("hadoop-faults")]

ON_YARN = {"select": {"cluster": "hadoop"}, "grace": 2}
PREEMPTION = "yarn.resourcemanager.monitor.capacity.preemption"
HASTY = (
    "yarn.resourcemanager.scheduler.monitor.enable=true",
    f"{PREEMPTION}.monitoring_interval=500",
    f"{PREEMPTION}.max_wait_before_kill=1000",
    f"{PREEMPTION}.total_preemption_per_round=1",
    f"{PREEMPTION}.natural_termination_factor=1",
    "yarn.nm.liveness-monitor.expiry-interval-ms=9000",
)
RESUMES = """cd $MUSTER_CHECKPOINT_DIR; [ ! -e saved ] || exec echo resumed
    trap 'exit 0' TERM; touch saved; sleep 600 & wait"""


@pytest.fixture(scope="module")
def shared_hadoop():
    with closing(Hadoop(settings=HASTY)) as started:
        yield started


@pytest.fixture
def muster(hadoop, install):
    (made := install()).client.apply_cluster({"name": "hadoop", "yarn": SETTINGS})
    yield made
    made.cancel_all()


def saved(muster, hadoop, **fields):
    store = f"/user/{USER}/{muster.directory.parent.name}"
    job = muster.submit(
        RESUMES, checkpoints=1, checkpoint_store=f"hdfs://{store}", **ON_YARN, **fields
    )
    until(lambda: "saved" in hadoop.names(store), "its checkpoint")
    return job


def runs_of(job, hadoop):
    root = f"/user/{USER}/.muster"
    runs = (run for each in hadoop.names(root) for run in hadoop.names(f"{root}/{each}/runs"))
    return [run for run in runs if run.startswith(job.id)]


@contextmanager
def full_disk(hadoop, node):
    [manager] = hadoop.processes(f"-Dnode={node}")
    there = "nsenter", "--mount", "--pid", "--target", str(manager.pid)
    disk = hadoop.directory / node / "local"
    fill = 'mount -t tmpfs -o size=4k full "$0" && fallocate -l 4k "$0/ballast"'
    subprocess.run([*there, "sh", "-c", fill, disk], check=True)
    try:
        yield
    finally:
        subprocess.run([*there, "umount", "--lazy", disk], check=True)


@pytest.mark.parametrize("nodes", [NODES, NODES[:1]], ids=["both", "one"])
def test_a_job_starts_again_after_a_node_had_no_disk_space(muster, hadoop, nodes):
    with ExitStack() as disks:
        for node in nodes:
            disks.enter_context(full_disk(hadoop, node))
        # It takes a whole node, so it and its master meet both.
        job = muster.submit("echo once", resources={"cpu": 8}, **ON_YARN)
        first, *_ = until(lambda: muster.client.status(job).earlier_attempts, "its first attempt")

    assert first.state == "lost"
    job = muster.wait(job)
    assert (job.state, job.retries_used) == ("succeeded", 0)
    assert muster.client.logs(job).count("once") == 1


def test_a_preempted_job_goes_on_from_its_checkpoint(muster, hadoop):
    job = saved(muster, hadoop, replicas=2, resources={"memory": "7Gi"})
    role = {"name": "a", "number_of_containers": 1, "restart_policy": "NEVER"}
    role |= {"launch_command": "true", "resource": {"cpus": 1, "memory": "2048"}}
    other = {"name": "other", "version": "1", "queue": "small", "components": [role]}

    url = f"{URL}/app/v1/services?user.name={USER}"
    httpx.post(url, json=other, trust_env=False, timeout=60).raise_for_status()

    job = muster.wait(job)
    assert (job.state, job.preemptions, job.retries_used) == ("succeeded", 1, 0)
    assert muster.client.logs(job).count("resumed") == 2


def test_a_packed_environment_comes_first_on_the_path(muster, hadoop):
    with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w:gz") as archive:
        member, script = tarfile.TarInfo("bin/date"), b"#!/bin/sh\necho packed\n"
        member.size, member.mode = len(script), 0o755
        archive.addfile(member, io.BytesIO(script))
    hadoop.write(f"/user/{USER}/env.tar.gz", packed.getvalue())
    muster.client.apply_cluster(
        {"name": "hadoop", "yarn": SETTINGS | {"environment": "env.tar.gz"}}
    )

    assert muster.run("run", "--cluster", "hadoop", "--", "date").stdout == "packed\n"


def test_submarines_line_trains_with_real_tensorflow(muster):
    copy_example(muster, "tensorflow")
    # TensorFlow 2 calls the first task `chief`.
    train = 'TF_CONFIG=$(echo "$TF_CONFIG" | sed s/master/chief/g) python multi_worker.py'
    flags = "--num_workers", "2", "--worker_resources", "memory=5G,vcores=1", "--wait_job_finish"
    flags += "--worker_launch_cmd", train, "--env", f"PATH={installed()}:/usr/bin"

    output = muster.run("job", "run", "--cluster", "hadoop", "--name", "tf", *flags).stdout

    assert len({task.node for task in muster.client.status("tf").tasks}) == 2, output


@pytest.mark.parametrize("fate", ["resumes", "is replaced"])
def test_a_slow_submission_runs_once_when_its_server(install, hadoop, tmp_path, fate):
    with ExitStack() as stack:
        relay = Relay(lambda: asyncio.open_connection(HUB, 9870), HUB)  # containers use it too
        slow = stack.enter_context(closing(relay)).hold(r"PUT \S+/start\?op=CREATE")
        lease = "60s" if fate == "resumes" else "2s"
        database = stack.enter_context(Postgres()).new_database()  # in the cluster's network
        replicas = stack.enter_context(Replicas(install(), database, 2, lease=lease))
        leader, client = replicas.leader(), replicas.client(*replicas.followers())
        relayed = SETTINGS | {"hdfs": f"http://{HUB}:{relay.port}"}
        client.apply_cluster({"name": "hadoop", "yarn": relayed})
        directory = replicas.installation.directory

        def submit(word):
            command = f"echo {word} >> {tmp_path}/journal"
            return client.submit(command=command, directory=directory, **ON_YARN)

        job = submit("slow")
        until(lambda: slow.hits, "its first file")
        if fate == "resumes":
            held = client.submit(command=f"echo > up; {HOLD}", directory=directory)
            written(directory / "up")
            with leader.cut_off():
                replicas.installation.release()
                until(lambda: "will resume" in leader.log.read_text(), "a write to fail")
            client.wait(held, timeout=240)
        else:
            leader.line.cut()
            until(lambda: replicas.leader() is not leader, "another leader")
        jobs = [client.wait(submit("meanwhile"), timeout=240)]
        until(lambda: not runs_of(jobs[0], hadoop), "what has ended to be removed")
        slow.released.set()
        jobs += [client.wait(job, timeout=240), client.wait(submit("afterwards"), timeout=240)]
        until(lambda: not hadoop.applications(), "YARN to be idle")
        until(lambda: not runs_of(job, hadoop), "its files, with their secrets, to go", patience=30)

    assert [(job.state, job.reason) for job in jobs if job.state != "succeeded"] == []
    assert sorted((tmp_path / "journal").read_text().split()) == ["afterwards", "meanwhile", "slow"]


def test_a_job_outlives_its_master_and_restarts_when_its_node_is_cut_off(muster, hadoop):
    job = saved(muster, hadoop)
    [application] = (each["id"] for each in hadoop.applications() if job.id in each["name"])

    def masters():
        return hadoop.ask(f"apps/{application}/appattempts")["appAttempts"]["appAttempt"]

    for process in hadoop.processes("service.ServiceMaster"):
        process.kill()
    until(lambda: masters()[1:] and hadoop.applications("RUNNING"), "its next master")
    with pytest.raises(WaitTimeout):
        muster.client.wait(job, 10)
    [task] = (job := muster.client.status(job)).tasks
    assert (job.state, job.earlier_attempts) == ("running", ())
    link = "node" + task.node.partition("@")[0].rpartition(".")[2]
    subprocess.run(["ip", "link", "set", link, "down"], check=True)

    job = muster.wait(job)
    assert (job.state, job.retries_used, job.tasks[0].node != task.node) == ("succeeded", 0, True)
    assert muster.client.logs(job).count("resumed") == 1


def test_a_submission_that_a_failover_cut_off_is_soon_made_again(muster, hadoop):
    with closing(Relay(lambda: asyncio.open_connection(HUB, 8088))) as relay:
        swallowed = relay.answer("POST /app/v1/services", 200, "")
        relayed = SETTINGS | {"url": f"http://127.0.0.1:{relay.port}"}
        muster.client.apply_cluster({"name": "hadoop", "yarn": relayed})
        job = muster.submit("echo once", **ON_YARN)
        until(lambda: swallowed.hits, "the submission")
        muster.kill_server()

        job = muster.client.wait(job, timeout=110)  # a server waits 120 s for its own submission
        assert job.state == "succeeded"
        assert [attempt.state for attempt in job.earlier_attempts] == ["deferred"]
        assert muster.client.logs(job).count("once") == 1
