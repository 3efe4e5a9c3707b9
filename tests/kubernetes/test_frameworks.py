"""Frameworks in pods, which use this machine's programs through read-only mounts."""

import hashlib
import re
import shutil
import sys
from pathlib import Path

import pytest
import yaml

from tests.support.browsing import Visitor
from tests.support.frameworks import ARGUMENTS, SHOW_ARGUMENTS, copy_example, installed
from tests.support.installation import CHECKOUT
from tests.support.kubernetes import HOLD, IMAGE, SMALL
from tests.support.manifests import REAL, needs_real_files
from tests.support.waiting import until

LEARNED = "weights [1.0, 2.0, 3.0, 4.0]"
APART = {"max_per": {"node": 1}}
needs_mpi = pytest.mark.skipif(not shutil.which("mpicc"), reason="Open MPI is not installed")


@pytest.fixture
def host_mounts(muster, space):
    """Makes the fields of a job whose pods see this machine's system and a Python environment."""
    assert space.cluster.bed

    def fields(programs=None, **env):
        directories = ["/usr", "/lib", "/lib64", "/etc/alternatives", "/etc/openmpi"]
        directories += map(str, Path("/etc").glob("java-*"))
        if programs:
            directories += [sys.base_prefix, str(programs.parent)]
        directories = [folder for folder in directories if Path(folder).exists()]
        muster.client.apply_queues({"pods": {"host_paths": directories}})
        volumes = {folder: {"host_path": folder, "read_only": True} for folder in directories}
        path = ":".join(map(str, filter(None, (programs, "/usr/bin", "/bin"))))
        return {"pod": {"volumes": volumes}, "env": {"PATH": path, **env}}

    return fields


def logs_of_success(muster, job, **which):
    assert (job.state, job.earlier_attempts) == ("succeeded", ()), muster.client.logs(job)
    return muster.client.logs(job, **which)


def finish_slowly(muster, **fields):
    return muster.client.wait(muster.submit(**fields), timeout=800)


def with_a_late_worker(command, seconds):
    slow = {"initContainers": [{"name": "slow", "image": IMAGE, "command": ["sleep", seconds]}]}
    return {
        "launcher": {"command": command, "resources": SMALL},
        "worker": {"replicas": 3, "resources": SMALL, **APART},
        "late": {"resources": SMALL, "pod": {"patch": {"spec": slow}}},
    }


@needs_mpi
def test_c24_c29_mpi_waits_for_a_late_pod_and_then_computes_across_nodes(muster, host_mounts):
    copy_example(muster, "mpi")
    show = 'printf "%s" "$MUSTER_ROLE-$MUSTER_INDEX$(printf "<%s>" "$@")" | md5sum'
    # Pods share no folder, so each rank builds its own program.
    rank = f"{show}; mpicc pi.c -o pi && exec ./pi"
    command = ["mpirun", "sh", "-c", rank, "sh", *ARGUMENTS]

    job = muster.finish(roles=with_a_late_worker(command, "5"), framework="mpi", **host_mounts())

    output = logs_of_success(muster, job, task="launcher")
    assert sorted(re.findall(r"rank (\d) of 4: .* pi 3.141592654", output)) == list("0123")
    for task in ("worker-0", "worker-1", "worker-2", "late-0"):
        expected = task + "".join(f"<{argument}>" for argument in ARGUMENTS)
        assert hashlib.md5(expected.encode()).hexdigest() in output


def test_c24_a_pod_that_never_comes_up_or_never_resolves_is_named(muster, space):
    roles = with_a_late_worker("echo ran", "600")
    roles["worker"]["replicas"] = 1
    # A pod whose volume cannot be mounted gets no address, and so no name.
    nameless = {"resources": SMALL, "pod": {"volumes": {"/a": {"config_map": "absent"}}}}
    pair = {"launcher": roles["launcher"], "late": nameless}
    # The launcher would name the worker too, if that were slow to start.
    gate = {"initContainers": [{"name": "gate", "image": IMAGE, "command": ["sh", "-c", HOLD]}]}
    roles["launcher"] = roles["launcher"] | {"pod": {"patch": {"spec": gate}}}

    silent, unresolved = (
        muster.submit(roles=each, framework="mpi", env={"MUSTER_START_TIMEOUT": 6})
        for each in (roles, pair)
    )
    space.until_running(f"{silent.id}-worker-0-1")
    space.release(f"{silent.id}-launcher-0-1", container="gate")

    for job in map(muster.wait, (silent, unresolved)):
        assert (job.state, job.earlier_attempts) == ("failed", ())
        assert "late-0 did not come up within 6s" in job.reason
        assert "ran\n" not in muster.client.logs(job)
    assert "does not resolve: ** server can't find late-0-1." in job.reason


@pytest.mark.heavy
def test_c23_c29_pytorch_jobs_train_side_by_side(muster, host_mounts, space):
    copy_example(muster, "pytorch")
    fill = (
        "import os; os.posix_fallocate(os.open('/dev/shm/a', os.O_CREAT | os.O_RDWR), 0, 2**30)\n"
    )
    muster.write("go.py", f"{SHOW_ARGUMENTS}{fill}import train; train.main()")
    fields = host_mounts(installed(), EPOCHS=3) | {
        "framework": "pytorch",
        "replicas": 2,
        "resources": SMALL | {"memory": "2Gi"},
        "select": {"kubernetes.io/hostname": space.nodes()[0]},
    }
    programs = ("python", "torchrun")

    jobs = [muster.submit([program, "go.py", *ARGUMENTS], **fields) for program in programs]

    for job in map(muster.wait, jobs):
        output = logs_of_success(muster, job)
        results = re.findall(r"rank \d of (\d): (accuracy .*)", output)
        assert len(set(results)) == 1
        assert len(results) == int(results[0][0]) == 2
        assert repr(ARGUMENTS) in output


@pytest.mark.heavy
@pytest.mark.timeout(900)
@pytest.mark.parametrize(
    ("framework", "script", "result"),
    [
        ("jax", "train.py", f"process 1 of 2: 512 points, {LEARNED}"),
        ("xgboost", "train.py", "rank 1 of 2: accuracy 100.0%"),
        ("ray", "primes.py", "9592 primes, counted on 2 nodes"),
        ("tensorflow", "multi_worker.py", f"worker 1 of 2: {LEARNED}"),
        ("spark", "primes.py", "9592 primes"),
        ("flink", "digits.py", "squares: [(0, 100), (1, 200), (4, 200), (5, 100), (6, 200)"),
    ],
    ids=["jax", "xgboost", "ray", "tensorflow", "spark", "flink"],
)
def test_an_example_runs_across_nodes(muster, host_mounts, framework, script, result):
    copy_example(muster, framework)
    fields = host_mounts(installed("flink" if framework == "flink" else "env"))
    roles = {"worker": {"command": ["python", script], "replicas": 2, "resources": SMALL, **APART}}

    job = finish_slowly(muster, roles=roles, framework=framework, **fields)

    assert result in logs_of_success(muster, job)


@pytest.mark.heavy
@pytest.mark.timeout(900)
def test_c26_tensorflow_keeps_its_weights_in_a_pod_that_ends_with_the_job(
    muster, host_mounts, space
):
    copy_example(muster, "tensorflow")
    roles = {
        "chief": {"command": "python parameter_server.py", "resources": SMALL},
        "worker": {"replicas": 2, "resources": SMALL, **APART},
        "ps": {"resources": SMALL},
    }

    job = finish_slowly(muster, roles=roles, framework="tensorflow", **host_mounts(installed()))

    assert re.search(f"on /job:ps/.*: {re.escape(LEARNED)}", logs_of_success(muster, job))
    until(lambda: not space.pods(job), "its pods to go")


@pytest.mark.heavy
@pytest.mark.timeout(900)
def test_elastic_pytorch_takes_in_a_pod_and_goes_on_from_its_checkpoint(muster, host_mounts, space):
    copy_example(muster, "pytorch")
    (shared := space.cluster.bed.folder / space.name).mkdir()
    muster.client.apply_cluster(space.settings(checkpoints={"host_path": str(shared)}))
    fields = host_mounts(installed(), STEPS=10**6)
    pods = muster.client.queue_file()["pods"]

    def allow(tasks):
        muster.client.apply_queues({"pods": pods, "template": {"max": {"cpu": f"{tasks * 10}m"}}})

    def first_step_of(group):
        def find():
            assert not muster.client.status(job).finished_at, muster.client.logs(job)
            return re.search(rf"rank 0 of {group}: from step (\d+)", muster.client.logs(job))

        return int(until(find, f"a group of {group}", patience=400)[1])

    allow(1)
    size = {"replicas": {"min": 1, "max": 2}, **APART}
    job = muster.submit("python elastic.py", framework="pytorch", **size, **fields)
    assert first_step_of(1) == 0
    until((shared / job.id / "line.pt").exists, "a checkpoint")
    allow(2)

    assert first_step_of(2) > 0
    assert muster.client.status(job).tasks[0].attempt == 1


@pytest.mark.heavy
@pytest.mark.timeout(900)
@needs_mpi
@pytest.mark.parametrize(
    ("example", "environment", "launcher"),
    [
        # It would ask a worker for `hostname -I`, which BusyBox's shell does not know.
        (
            "deepspeed",
            "env",
            "deepspeed --launcher openmpi --master_addr ${MUSTER_HOSTS_WORKER%,*}",
        ),
        ("horovod", "horovod", "horovodrun -np 2"),
    ],
    ids=["deepspeed", "horovod"],
)
def test_a_launcher_that_wants_ssh_trains_across_nodes(
    muster, host_mounts, example, environment, launcher
):
    copy_example(muster, example)
    script = "python train.py" if example == "horovod" else "train.py"
    command = f'{launcher} --hostfile "$MUSTER_HOSTFILE" {script}'
    roles = {
        "launcher": {"command": command, "resources": SMALL},
        "worker": {"replicas": 2, "resources": SMALL, **APART},
    }

    job = finish_slowly(muster, roles=roles, framework="mpi", **host_mounts(installed(environment)))

    assert f"rank 1 of 2: {LEARNED}" in logs_of_success(muster, job)


@pytest.mark.heavy
@pytest.mark.timeout(1200)
def test_a_spark_session_answers_and_is_then_in_the_history_server(muster, host_mounts, space):
    (shared := space.cluster.bed.folder / space.name).mkdir()
    fields = host_mounts(
        installed(), SPARK_EVENTS="/events", SPARK_CONNECT_AUTHENTICATE_TOKEN="key"
    )
    fields["pod"]["volumes"]["/events"] = {"host_path": str(shared)}
    allowed = [volume["host_path"] for volume in fields["pod"]["volumes"].values()]
    muster.client.apply_queues({"pods": {"host_paths": allowed}})
    roles = yaml.safe_load((CHECKOUT / "examples/spark/session.yaml").read_text())["roles"]
    roles["driver"]["resources"] = SMALL
    roles["worker"] = {"replicas": {"min": 0, "max": 1}, "resources": SMALL}

    def until_logged(job, words):
        def find():
            assert not muster.client.status(job).finished_at, muster.client.logs(job)
            return words in muster.client.logs(job)

        until(find, words, patience=600)

    session = muster.submit(roles=roles, framework="spark", **fields)
    until_logged(session, "Spark Connect server started")
    port = muster.client.status(session).tasks[0].ports["connect"]
    ask = "from pyspark.sql import SparkSession as S; "
    ask += f"print(S.builder.remote('sc://localhost:{port}').getOrCreate().range(1001).count())"
    assert "1001" in muster.run("exec", session.id, "--", "python", "-c", ask).stdout
    muster.wait(muster.client.cancel(session))

    history = muster.submit(framework="spark-history", **fields)
    until_logged(history, "Bound HistoryServer")
    browser = Visitor.signed_in(muster.client.open(history).url)
    listed = until(lambda: browser.get("/api/v1/applications").json(), "the application")
    assert [each["name"] for each in listed] == ["session"]


@pytest.mark.heavy
@needs_real_files
def test_the_spark_operators_own_example_runs(muster, host_mounts):
    (home,) = installed().parent.glob("lib/*/site-packages/pyspark")
    text = (REAL / "spark" / "pi-python.yaml").read_text()
    text = text.replace("/opt/spark", str(home)).replace("docker.io/apache/spark:4.0.4", IMAGE)
    # The image has no such user, and the nodes have little CPU.
    text = re.sub(r" +runAs\w+: .*\n", "", text).replace("cores: 1", "coreRequest: 10m")
    fields, system = muster.json("convert", muster.write("pi.yaml", text)), host_mounts(installed())
    fields |= {"pod": fields["pod"] | system["pod"], "env": system["env"]}

    job = muster.wait(muster.client.submit(fields))

    assert "Pi is roughly 3.1" in logs_of_success(muster, job, task="driver")
