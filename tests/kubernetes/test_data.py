"""Data, packages and secrets in pods. The stager mounts this machine's Python."""

import importlib
import json
import random
import socket
from contextlib import closing

import fsspec
import pytest
import tes

from muster import Executor, Refused
from tests.support.kubernetes import HOLD, HUB, IMAGE, SMALL
from tests.support.long_runs import check_continuation, check_resuming_and_fetching
from tests.support.pod_python import staging, with_python
from tests.support.s3 import KEY, S3, variables
from tests.support.waiting import until
from tests.support.wheels import OFFLINE, make_wheel

NOT_ROOT = {"patch": {"spec": {"securityContext": {"runAsUser": 1234}}}}


@pytest.fixture(scope="module")
def s3(cluster, tmp_path_factory):
    """It listens on loopback, and a relay inside the test bed leads pods to it."""
    with (
        closing(S3(tmp_path_factory.mktemp("s3"))) as server,
        cluster.bed.leading_out(server.port, server.socket),
    ):
        yield server


@pytest.fixture
def keys(unconnected, space, s3):
    """Connects a cluster that can move data, and returns the job fields that let it."""
    unconnected.client.apply_cluster(space.settings(staging=staging()))
    unconnected.client.set_secret("s3", KEY)
    env = {k: v for k, v in variables(f"http://{HUB}:{s3.port}").items() if v != KEY}
    return {"env": env, "secrets": {"AWS_SECRET_ACCESS_KEY": "s3"}}


def test_data_moves_for_an_image_with_no_python_and_while_no_server_runs(
    unconnected, keys, s3, space
):
    muster, url = unconnected, s3.folder()
    s3.fs.pipe_file(f"{url}/in/a", b"from s3\n")
    muster.write("b", "shipped\n")
    command = f"""umask 077; cat $MUSTER_INPUT_A/a $MUSTER_INPUT_B >$MUSTER_OUTPUT_C/c; echo holding
        {HOLD}"""
    data = {"inputs": {"a": f"{url}/in", "b": "b"}, "outputs": {"c": f"{url}/out"}}
    job = muster.submit(command, pod=NOT_ROOT, **data, **keys)
    until(lambda: "holding" in muster.client.logs(job), "the command")

    muster.kill_server()
    space.release(f"{job.id}-worker-0-1")
    until(lambda: s3.files(f"{url}/out") == {"c": b"from s3\nshipped\n"}, "the output")

    assert muster.wait(job).state == "succeeded"
    assert f"muster: input a: fetching {url}/in (1 file" in muster.client.logs(job)
    assert "muster: output c: stored in" in muster.client.logs(job)


def test_data_that_cannot_be_moved_is_the_cause(unconnected, keys, s3):
    muster, url, absent = unconnected, s3.folder(), s3.folder()
    unreadable = muster.submit("true", inputs={"a": absent}, retries=2, **keys)
    spoil = "echo >/only-here; ln -s /only-here $MUSTER_OUTPUT_B/f"
    unstored = muster.submit(spoil, outputs={"b": url}, **keys)

    unreadable, unstored = muster.wait(unreadable), muster.wait(unstored)

    assert f"could not start: cannot read input a from {absent}: it does not" in unreadable.reason
    assert unreadable.tasks[0].attempt == 1
    assert (unstored.state, unstored.exit_code) == ("failed", 74)
    assert f"cannot store output b in {url}: f links to nothing in reach" in unstored.reason


def test_an_evicted_task_resumes_from_what_it_saved_when_told_to_stop(unconnected, keys, s3, space):
    muster, url = unconnected, s3.folder()
    command = """cd $MUSTER_CHECKPOINT_DIR; [ ! -e state ] || exec cat state
        trap 'echo last >state; exit' TERM; echo first >state; while :; do sleep 0.1; done"""
    job = muster.submit(command, checkpoint_store=url, checkpoints=1, grace=60, **keys)
    until(lambda: s3.files(url).get("state") == b"first\n", "the first save")

    space.delete("pods", space.pods(job)[0]["metadata"]["name"])

    assert muster.wait(job).state == "succeeded"
    assert muster.client.logs(job, attempt=2).endswith("\nlast\n")


@pytest.mark.parametrize("kept", ["in the store", "on the cluster", "nowhere else"])
def test_outputs_of_an_evicted_attempt_and_of_a_task_that_is_no_longer_needed_arrive(
    unconnected, keys, s3, space, kept
):
    muster, url = unconnected, s3.folder()
    if kept == "on the cluster":
        (folder := space.cluster.bed.folder / space.name).mkdir()  # nodes can write nowhere else
        storage = {"host_path": str(folder)}
        muster.client.apply_cluster(space.settings(staging=staging(), checkpoints=storage))
    write = "echo $MUSTER_ATTEMPT >>$MUSTER_OUTPUT_OUT/$MUSTER_ROLE; echo wrote$MUSTER_ATTEMPT"
    roles = {"worker": f"{write}; {HOLD}", "ps": f"{write}; sleep 600"}
    job = muster.submit(
        roles={name: {"command": text, "resources": SMALL} for name, text in roles.items()},
        completion={"roles": ["worker"]},
        outputs={"out": url},
        checkpoint_store=s3.folder() if kept == "in the store" else None,
        grace=60,
        **keys,
    )
    until(lambda: muster.client.logs(job).count("wrote1") == 2, "the first attempts")
    space.delete("pods", f"{job.id}-worker-0-1")
    until(lambda: muster.client.logs(job).count("wrote2") == 2, "the second attempts")
    space.release(f"{job.id}-worker-0-2")

    assert muster.wait(job).state == "succeeded"
    assert s3.files(url) == {"worker": b"1\n2\n", "ps": b"1\n2\n"}


def test_ranks_with_no_disk_in_common_get_what_rank_0_saves(unconnected, keys, s3):
    command = """cd $MUSTER_CHECKPOINT_DIR
        if [ $MUSTER_RANK = 0 ]; then mkdir step; echo weights >step/w; ln -s step latest; fi
        until cat latest/w 2>/dev/null; do sleep 0.2; done"""
    job = unconnected.submit(command, replicas=2, checkpoint_store=s3.folder(), **keys)
    assert unconnected.client.logs(unconnected.wait(job)).count("weights") == 2


def test_work_that_would_end_with_its_pod_is_refused(muster):
    with pytest.raises(Refused, match="checkpoints would be deleted with the pod"):
        muster.submit("true", checkpoints="5m")
    with pytest.raises(Refused, match="files would be deleted with the pod"):
        muster.client.notebook(image=IMAGE, directory=muster.directory)


def test_a_notebook_begins_with_an_earlier_ones_files_and_then_the_directorys(muster, space):
    muster.client.apply_cluster(space.settings(checkpoints=space.checkpoint_storage()))
    muster.write("jupyter-lab", "#!/bin/sh\ncat *.txt; echo edited >a.txt\n").chmod(0o755)
    fields = {"image": IMAGE, "resources": SMALL, "env": {"PATH": "/muster/code:/bin"}}

    def notebook(**more):
        return muster.wait(muster.client.notebook(directory=muster.directory, **fields, **more))

    muster.write("a.txt", "shipped\n")
    first = notebook()
    muster.write("b.txt", "added\n")
    second = notebook(checkpoints_of={"EARLIER_NOTEBOOK": first.id})

    assert [*map(muster.client.logs, (first, second))] == ["shipped\n", "edited\nadded\n"]


def test_the_reason_tells_of_background_processes_that_were_killed(muster):
    job = muster.wait(muster.submit("sleep 600 &", timeout="1h"))
    assert job.reason.endswith("left 1 background process to be killed: sleep")


def test_code_comes_from_object_storage_or_else_through_the_api_server(
    install, s3, space, tmp_path
):
    muster, store = install(**s3.env), s3.folder()
    # A link is signed for the address that the server uses, so a sidecar leads that to the relay.
    forward = ["nc", "-ll", "-p", str(s3.port), "-e", "nc", HUB, str(s3.port)]
    sidecar = {"name": "s3", "image": IMAGE, "command": forward, "restartPolicy": "Always"}
    patch = {"spec": {"initContainers": [sidecar]}}
    muster.write("greeting", "shipped\n")

    def submit(code_store, kubeconfig):
        settings = space.settings(kubeconfig=kubeconfig, code_store=code_store, patch=patch)
        muster.client.apply_cluster(settings)
        fields = {"image": IMAGE, "resources": SMALL, "grace": 1, "pod": NOT_ROOT}
        job = muster.client.submit(command="cat greeting", directory=muster.directory, **fields)
        until(lambda: space.pods(job), "its pod")
        return job

    with space.faulty_relay(tmp_path) as (relay, kubeconfig):
        fetched = submit(store, kubeconfig)
        [(name, snapshot)] = s3.files(store).items()
        s3.fs.pipe_file(f"{store}/spoilt/{name}", bytes(len(snapshot)))
        deceived = submit(f"{store}/spoilt", kubeconfig)
        sent = muster.wait(submit("s3://No_Such_Bucket/code", kubeconfig))
        muster.wait(fetched)
        [first, *_] = until(lambda: muster.client.status(deceived).earlier_attempts, "its end")

    execs = "".join(line for line in relay.requests if "/exec" in line)
    assert (fetched.id in execs, sent.id in execs) == (False, True)
    assert muster.client.logs(fetched) == "shipped\n"
    assert "is not this job's code" in first.reason
    assert muster.client.logs(sent) == "shipped\n"
    assert any("through the API server: cannot put code in s3://" in e.message for e in sent.events)


def test_what_a_pod_could_never_reach_is_refused(muster, space, s3):
    with pytest.raises(Refused, match=r"outputs\.a: cluster east cannot move data"):
        muster.submit("true", outputs={"a": "s3://bucket/a"})
    muster.client.apply_cluster(space.settings(staging={"image": IMAGE}))

    with pytest.raises(Refused, match=r"outputs\.a: is on the pod's own disk"):
        muster.submit("true", outputs={"a": "results"})
    with pytest.raises(Refused, match=r"inputs\.a: .* it does not exist"):
        muster.client.submit(
            command="true",
            image=IMAGE,
            inputs={"a": s3.folder()},
            env=s3.env,
            directory=muster.directory,
        )


def test_a_secret_is_in_the_task_and_in_no_object_log_or_reply(muster, space):
    value = "it's $(a) 8f3a1c\nsecond line"
    muster.client.set_secret("hub", value)
    command = f"""printf %s "$TOKEN" | wc -c; echo "$TOKEN" | tee /dev/termination-log
        {HOLD}; printf it; exit 1"""
    job = muster.submit(command, secrets={"TOKEN": "hub"}, pod=NOT_ROOT)
    until(lambda: "*" in muster.client.logs(job), "the output")
    objects = space.pods(job) + space.list("secrets") + space.list("configmaps")
    muster.client.set_secret("hub", "a newer value")

    space.release(f"{job.id}-worker-0-1")
    job = muster.wait(job)

    assert muster.client.logs(job) == f"{len(value)}\n***\n***\nit"
    assert "exited with code 1: ***" in job.reason
    assert "8f3a1c" not in json.dumps(objects) + repr(job)
    until(lambda: not list(muster.home.jobs.glob("*/*/secrets")), "the server's copy to go")


def test_a_copied_token_is_in_the_task_and_in_no_object_log_or_reply(muster, space):
    command = f'printf %s "$HUB_TOKEN" | wc -c; echo "$HUB_TOKEN" $MODE; {HOLD}'
    env = {"HUB_TOKEN": "8f3a1c", "MODE": "fast"}
    job = muster.submit(command, env=env, hidden_env=list(env))
    until(lambda: "fast" in muster.client.logs(job), "the output")
    pods = space.pods(job)

    space.release(f"{job.id}-worker-0-1")
    job = muster.wait(job)

    assert muster.client.logs(job) == "6\n*** fast\n"
    assert "8f3a1c" not in json.dumps(pods) + repr(job)


def test_a_job_is_warned_continued_resumed_and_fetched(unconnected, space):
    muster, small = unconnected, {"image": IMAGE, "resources": SMALL}
    muster.client.apply_cluster(space.settings(checkpoints=space.checkpoint_storage()))

    check_continuation(muster, replicas=2, **small)
    job = check_resuming_and_fetching(muster, **small)

    assert "sha256:" in muster.client.provenance(job).image


def test_packages_are_built_once_on_the_clusters_storage(unconnected, space):
    folder = space.cluster.bed.folder / space.name  # nodes can write nowhere else
    folder.mkdir()
    muster, storage = unconnected, {"host_path": str(folder)}
    lent = with_python("containers", "main")
    muster.client.apply_cluster(space.settings(checkpoints=storage, patch=lent))
    make_wheel(muster.directory / "wheels", "greeting", "1.0")
    muster.write("requirements.txt", "greeting\n")
    env = OFFLINE | {"PIP_FIND_LINKS": "wheels"}

    good = muster.submit(["greeting"], replicas=2, pip="requirements.txt", env=env)
    bad = muster.submit("true", pip=["greeting==2.0"], env=env)

    assert muster.wait(good).state == "succeeded"
    assert muster.client.logs(good).count("building the environment ") == 1
    assert muster.client.logs(good).count("hello\n") == 2
    assert "No matching distribution found for greeting==2.0" in muster.wait(bad).reason


@pytest.fixture
def tes_client(unconnected, keys):
    """Its user has the secrets by which a TES task reaches S3."""
    for name, value in (settings := keys["env"] | {"AWS_SECRET_ACCESS_KEY": KEY}).items():
        unconnected.client.set_secret(name, value)
    home = unconnected.home
    yield tes.HTTPClient(home.running_server().url, token=home.token(), timeout=120)
    for name in settings:
        unconnected.client.remove_secret(name)


def test_a_tes_task_passes_its_files_from_one_image_to_the_next(unconnected, tes_client, s3, space):
    [cluster] = unconnected.client.clusters()
    (folder := space.cluster.bed.folder / space.name).mkdir()
    storage = {"checkpoints": {"host_path": str(folder)}}
    unconnected.client.apply_cluster(cluster.spec | storage)
    s3.fs.pipe_file(f"{(url := s3.folder())}/words", b"pear\napple\n")
    count = "cat /data/note /v/sorted >/out/all.txt; wc -l </out/all.txt; echo done >&2"
    task = tes.Task(
        inputs=[
            tes.Input(url=f"{url}/words", path="/data/words"),
            tes.Input(content="$(HOME) it's\n", path="/data/note"),
        ],
        outputs=[tes.Output(url=f"{url}/out", path="/out/*.txt", path_prefix="/out/")],
        executors=[
            tes.Executor(image=IMAGE, command=["sort"], stdin="/data/words", stdout="/v/sorted"),
            tes.Executor(image=f"docker.io/library/{IMAGE}", command=["sh", "-c", count]),
        ],
        volumes=["/v"],
    )

    job = unconnected.wait(tes_client.create_task(task))

    task = tes_client.get_task(job.id, view="FULL")
    assert (task.state, job.members.succeeded) == ("COMPLETE", 2), task.logs
    assert s3.files(f"{url}/out") == {"all.txt": b"$(HOME) it's\napple\npear\n"}
    [log] = task.logs
    assert [(e.stdout, e.stderr) for e in log.logs] == [("apple\npear\n", ""), ("3\n", "done\n")]
    assert [(each.url, each.size_bytes) for each in log.outputs] == [(f"{url}/out/all.txt", 24)]


def test_an_executors_calls_run_in_pods_and_large_ones_pass_through_s3(
    unconnected, keys, s3, monkeypatch
):
    [cluster] = unconnected.client.clusters()
    unconnected.client.apply_cluster(cluster.spec | {"patch": with_python("containers", "main")})
    unconnected.write("shipped.py", "def flip(data): return data[::-1]")
    monkeypatch.syspath_prepend(unconnected.directory)
    monkeypatch.setitem(fsspec.config.conf, "s3", s3.fs.storage_options)
    data, url = random.Random(0).randbytes(7 << 20), s3.folder()
    where = {"client": unconnected.client, "directory": unconnected.directory, "storage": url}

    with Executor(image=IMAGE, resources=SMALL, **where, **keys) as pool:
        flipped = pool.submit(importlib.import_module("shipped").flip, data)
        failed = pool.submit(lambda: {}[socket.gethostname()])

    assert flipped.result() == data[::-1]
    assert repr(failed.exception()).startswith("KeyError('worker-0")
    assert s3.files(url) == {}
