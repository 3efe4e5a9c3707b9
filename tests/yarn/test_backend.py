"""Jobs on a real Hadoop, whose two NodeManagers each have a network of their own."""

import importlib.util
import json
import os
import shutil
import socket
import sys
from contextlib import closing
from pathlib import Path

import httpx
import pytest

from muster import Refused
from tests.frameworks.test_pytorch import results
from tests.support.browsing import Visitor, execute
from tests.support.frameworks import copy_example, installed
from tests.support.hadoop import GROUP, NODES, SETTINGS, URL, USER
from tests.support.installation import CHECKOUT, Installation
from tests.support.long_runs import check_continuation, check_resuming_and_fetching
from tests.support.manifests import description
from tests.support.waiting import until

pytestmark = GROUP

FOREVER = "echo up; sleep 600"
ON_YARN = {"select": {"cluster": "hadoop"}, "grace": 2}
SETUP = f"PATH={Path(sys.executable).parent}:$PATH"
HOME = f"/user/{USER}"


@pytest.fixture(scope="module")
def server(shared_hadoop, tmp_path_factory):
    folder = tmp_path_factory.mktemp("yarn")
    with closing(Installation(folder, "cpu=1,memory=1Gi")) as made:
        with shared_hadoop.entered():
            flags = "--yarn", URL, "--user", USER, "--setup", SETUP
            assert "2 of 2 nodes ready" in made.run("clusters", "add", "hadoop", *flags).stdout
        yield made


@pytest.fixture
def muster(server, hadoop, tmp_path):
    server.directory = tmp_path
    yield server
    server.cancel_all()
    configure(server)
    assert "Traceback" not in server.home.server_log.read_text()


def configure(muster, **settings):
    muster.client.apply_cluster({"name": "hadoop", "yarn": SETTINGS | {"setup": SETUP} | settings})


def started(muster, command=FOREVER, **fields):
    job = muster.submit(command, **ON_YARN | fields)
    until(lambda: "up\n" in muster.client.logs(job), "its first line")
    return job


def history(muster, job):
    return "\n".join(event.message for event in muster.client.status(job).events)


def application_of(hadoop, job):
    return until(lambda: [app for app in hadoop.applications() if job.id in app["name"]])[-1]


def printed(muster, job, task=None):
    lines = muster.client.logs(job, task=task).splitlines()
    return [line for line in lines if not line.startswith("muster: ")]


def test_a_gang_gets_its_code_its_peers_its_gpus_and_its_secrets(muster, hadoop):
    muster.write("greeting.txt", "hello")
    muster.client.set_secret("word", "open-sesame")
    show = 'echo "$(cat greeting.txt) $(hostname) $MUSTER_HOSTS_WORKER $WORD $ODD"'
    fields = {"replicas": 2, "resources": {"gpu": 2}, "secrets": {"WORD": "word"}}

    job = muster.finish(show, env={"ODD": "a'$b ${USER}"}, **ON_YARN, **fields)

    nodes = [task.node.removesuffix("@hadoop") for task in job.tasks]
    assert (job.state, sorted(nodes)) == ("succeeded", [*NODES])  # each has only two GPUs
    for index, node in enumerate(nodes):
        expected = f"hello {node} {','.join(nodes)} *** a'$b ${{USER}}"
        assert printed(muster, job, f"worker-{index}") == [expected]
    tops = [f"{HOME}/.muster/{name}" for name in hadoop.names(f"{HOME}/.muster")]
    places = [f"{top}/{part}" for top in tops for part in ("runs", "code")]
    places.append(f"{HOME}/.yarn/services")
    until(lambda: not any(job.id in name for at in places for name in hadoop.names(at)), "clean-up")


@pytest.mark.skipif(not importlib.util.find_spec("torch"), reason="PyTorch is not installed")
def test_pytorch_trains_across_two_nodes(muster):
    copy_example(muster, "pytorch")
    shape = "--cluster", "hadoop", "--framework", "pytorch", "-n", "2", "--cpu", "5", "--name", "t"

    output = muster.run("run", *shape, "--env", "OMP_NUM_THREADS=1", "--", "python", "train.py")

    assert {task.node for task in muster.client.status("t").tasks} == {f"{n}@hadoop" for n in NODES}
    first, second = results(output.stdout)
    assert (first[1:] == second[1:], float(first[2]) > 95) == (True, True)


@pytest.mark.heavy
@pytest.mark.parametrize("framework", ["dask", "ray", "spark"])
def test_a_framework_with_a_lead_computes_on_both_nodes(muster, framework):
    copy_example(muster, framework)
    env = {"PATH": f"{installed()}:{os.environ['PATH']}"}
    driver = {"command": "python primes.py", "resources": {"memory": "3Gi"}}
    lead = {"dask": "scheduler", "ray": "head", "spark": "driver"}[framework]
    roles = {lead: driver, "worker": {"replicas": 2, "resources": {"memory": "4Gi"}}}

    job = muster.finish(framework=framework, roles=roles, env=env, **ON_YARN)

    assert job.state == "succeeded", muster.client.logs(job)
    assert (" primes" in muster.client.logs(job), len({t.node for t in job.tasks})) == (True, 2)


def test_data_and_checkpoints_outlast_a_retry_and_another_job_reads_them(muster, hadoop):
    hadoop.write(f"{HOME}/in/deep/a b", big := os.urandom(9_000_000))
    command = """cd "$MUSTER_CHECKPOINT_DIR"; echo $MUSTER_ATTEMPT | tee -a attempts
        [ $MUSTER_ATTEMPT = 2 ] || { cp -r "$MUSTER_INPUT_A"/. "$MUSTER_OUTPUT_B"; exit 1; }"""
    places = {"inputs": {"a": f"hdfs://{HOME}/in"}, "outputs": {"b": f"hdfs://{HOME}/out"}}

    job = muster.finish(command, **places, retries=1, **ON_YARN)
    reader = muster.finish("cat $THEIRS/attempts", checkpoints_of={"THEIRS": job.id})

    assert (job.state, job.retries_used) == ("succeeded", 1), muster.client.logs(job)
    assert hadoop.read(f"{HOME}/out/deep/a b") == big
    assert printed(muster, reader) == ["1", "2"]


def test_a_job_is_warned_continued_resumed_and_fetched(muster):
    check_continuation(muster, **ON_YARN)
    check_resuming_and_fetching(muster, **ON_YARN)


def test_what_yarn_or_muster_refuses_says_why(muster):
    def failure(**fields):
        job = muster.finish("true", retries=3, **ON_YARN | fields)
        assert (job.state, job.retries_used) == ("failed", 0)
        return job.reason

    assert "unknown queue: nowhere" in failure(env={"YARN_QUEUE": "nowhere"})
    assert "is not this cluster's HDFS" in failure(inputs={"a": "hdfs://other:8020/a"})
    with pytest.raises(Refused, match="largest node"):
        muster.submit("true", resources={"gpu": 3}, **ON_YARN)
    with pytest.raises(Refused, match="a job on YARN cannot have a path for its data"):
        muster.submit("true", outputs={"a": "results"}, **ON_YARN)
    configure(muster, setup="python3() { exit 1; }; python3")
    assert "a python3 from 3.11 on" in failure()


def test_a_gang_that_does_not_come_up_whole_is_given_back(muster, hadoop):
    configure(muster, gang_timeout=3)
    shape = {"replicas": 3, "resources": {"memory": "2Gi"}, "env": {"YARN_QUEUE": "small"}}

    job = muster.submit("echo ran", backoff="1h", **shape, **ON_YARN)

    until(lambda: "of its 3 containers after 3s" in history(muster, job), "it to be given back")
    until(lambda: not any(job.id in app["name"] for app in hadoop.applications()), "its release")
    assert (muster.client.status(job).state, muster.client.logs(job)) == ("queued", "")


def test_a_cancel_gives_every_task_its_grace_and_leaves_no_process(muster, hadoop):
    script = "trap 'sleep 1; echo saved; exit 0' TERM; echo up; setsid sleep 601 & wait"
    job = started(muster, script, replicas=2, grace=20)
    until(lambda: muster.client.logs(job).count("up") == 2, "both tasks")

    assert muster.wait(muster.client.cancel(job)).state == "cancelled"
    assert (muster.client.logs(job).count("saved"), hadoop.processes("sleep 601")) == (2, [])


def test_a_lost_container_costs_no_retry_and_a_kill_in_yarn_is_final(muster, hadoop):
    job = started(muster, "trap 'exit 0' TERM; echo up; sleep 602 & wait", replicas=2, retries=3)

    hadoop.processes("muster.zip")[0].kill()
    until(lambda: (s := muster.client.status(job)).earlier_attempts and s.state == "running")
    until(lambda: len(hadoop.processes("sleep 602")) == 2, "the shells of the first run to go")
    hadoop.ask(f"apps/{application_of(hadoop, job)['id']}/state", "PUT", {"state": "KILLED"})

    job = muster.wait(job)
    assert (job.state, job.retries_used, "killed in YARN" in job.reason) == ("failed", 0, True)
    assert "lost its container" in history(muster, job)
    assert not hadoop.processes("sleep 602")


def test_a_task_that_yarn_kills_for_its_memory_is_told_apart(muster):
    hog = ["python", "-c", "import time; held = b'x' * (700 << 20); time.sleep(600)"]
    job = muster.finish(hog, resources={"memory": "256Mi"}, **ON_YARN)
    assert (job.state, "out of memory" in job.reason) == ("failed", True)


def test_a_job_goes_on_while_muster_and_the_resource_manager_restart(muster, hadoop, tmp_path):
    gates = [tmp_path / "first", tmp_path / "second"]
    waits = [f"until [ -e {gate} ]; do sleep 0.1; done" for gate in gates]
    job = started(muster, f"echo up; {waits[0]}; echo on; {waits[1]}; echo down; exit 7")
    application = application_of(hadoop, job)["id"]

    hadoop.processes("resourcemanager.ResourceManager")[-1].kill()
    until(lambda: muster.client.clusters()[0].state == "unreachable")
    gates[0].touch()
    until(lambda: "on\n" in muster.client.logs(job), "the ResourceManager")
    until(lambda: hadoop.ask(f"apps/{application}")["app"]["state"] == "RUNNING", "its master")
    muster.kill_server()
    gates[1].touch()
    until(lambda: hadoop.ask(f"apps/{application}")["app"]["state"] == "FINISHED", "its end")

    job = muster.wait(job)
    assert (job.exit_code, job.earlier_attempts) == (7, ())
    assert printed(muster, job) == ["up", "on", "down"]


def test_a_service_is_reached_only_through_the_proxy_and_is_updated(muster):
    shutil.copy(CHECKOUT / "tests/services/app.py", muster.directory)
    fields = {"ports": ["http"], "service": {"health": {"path": "/", "every": 0.5}, "drain": 1}}
    command = "MUSTER_LISTEN_HOST=127.0.0.1 exec python app.py"
    job = muster.submit(command, env={"VERSION": "one"}, **fields, **ON_YARN)

    def version():
        address = muster.client.settle(job, 240).address
        return httpx.post(address, content="x", trust_env=False, timeout=60).headers["Version"]

    assert version() == "one"
    [task] = muster.client.status(job).tasks
    port = task.ports["http"]
    with socket.create_connection((task.node.partition("@")[0], port - 1)) as gate:
        gate.sendall(f"guess {port}\n".encode())
        assert gate.recv(1) == b""
    muster.client.update(job, env={"VERSION": "two"})
    assert version() == "two"


@pytest.mark.skipif(not importlib.util.find_spec("jupyterlab"), reason="needs JupyterLab")
def test_a_notebook_keeps_its_files_and_tensorboard_follows_them(muster):
    write = (
        "from tensorboard.summary import Writer; w = Writer('{}'); "
        "w.add_scalar('loss', 0.5, step=1); w.close(); print(open('greeting.txt').read())"
    )
    muster.write("greeting.txt", "hello")
    notebook = Visitor.signed_in(muster.json("notebook", "--cluster", "hadoop")["url"])

    board = Visitor.signed_in(muster.json("tensorboard", "notebook")["url"])
    assert execute(notebook, write.format("run")) == "hello"

    [run] = until(lambda: board.get("/data/plugin/scalars/tags").json(), "the run to show")
    assert run.endswith("/run")


def test_a_framework_description_runs_with_its_sources_its_label_and_its_retries(muster, hadoop):
    def label(*labels):
        nodes = [{"nodeId": f"{NODES[0]}:8041", "labels": [*labels]}]
        hadoop.ask("replace-node-to-labels", "POST", {"nodeToLabels": nodes})

    hadoop.ask("add-node-labels", "POST", {"nodeLabelInfo": [{"name": "fast"}]})
    hadoop.write(f"{HOME}/sources/word", b"fetched")
    script = "echo $(cat word) $CONTAINER_IP; [ $TASK_INDEX$MUSTER_ATTEMPT != 11 ] || exit 9"
    written = description(script, 2, platformSpecificParameters={"taskNodeLabel": "fast"})
    role = written["taskRoles"]["Worker"]
    role["taskService"]["sourceLocations"] = [f"{HOME}/sources/word"]
    role["taskRetryPolicy"] = {"maxRetryCount": 1}
    muster.write("frame.json", json.dumps(written))
    label("fast")
    try:
        configure(muster, gang_timeout=100)
        until(lambda: any("fast" in node.labels for node in muster.client.nodes()), "the label")
        output = muster.run("run", "--cluster", "hadoop", "frame.json").stdout
    finally:
        label()

    assert output.count(f"fetched {NODES[0]}") == 3


PEERS = """
    import json, os, socket, time
    config = json.loads(os.environ["TF_CONFIG"])
    cluster, kind = config["cluster"], config["task"]["type"]
    port = int(cluster[kind][0].rpartition(":")[2])
    with socket.create_server(("", port)) as server:
        while kind != "master":
            server.accept()[0].sendall(kind.encode())
    for other in ("ps", "worker"):
        while (peer := socket.socket()).connect_ex(
            (cluster[other][0].rpartition(":")[0], int(cluster[other][0].rpartition(":")[2]))
        ):
            time.sleep(0.1)
        print("met", peer.recv(99).decode())
"""


def test_submarines_line_runs_and_its_tasks_find_each_other(muster):
    muster.write("peers.py", PEERS)
    flags = ["--name", "tf", "--num_workers", "2", "--num_ps", "1", "--wait_job_finish"]
    for role in ("worker", "ps"):
        flags += f"--{role}_resources", "memory=3G,vcores=1"
        flags += f"--{role}_launch_cmd", "python peers.py"

    output = muster.run("job", "run", *flags, env={"MUSTER_CLUSTER": "hadoop"}).stdout

    assert ("met ps" in output, "met worker" in output) == (True, True)
    assert len({task.node for task in muster.client.status("tf").tasks}) == 2
