"""What a local task is given, and what becomes of it."""

import json
import os
import socket
import sys
import uuid

import pytest

from tests.support.files import files_holding
from tests.support.installation import HOLD
from tests.support.waiting import until, written

PRINT_ENVIRONMENT = ["python", "-c", "import json, os; print(json.dumps(dict(os.environ)))"]
AWKWARD_ARGUMENTS = ["a b", '{"lr": 0.1}', "it's", "$HOME", "$(PATH)", "*", "", "--queue", "a\nb"]


def environments(muster, job):
    return {task.name: json.loads(muster.client.logs(job, task=task.name)) for task in job.tasks}


def test_tasks_know_their_place_in_the_gang(muster):
    roles = {
        "ps": {"command": PRINT_ENVIRONMENT, "ports": ["grpc"], "env": {"SHARED": "role"}},
        "worker": {"command": PRINT_ENVIRONMENT, "replicas": 2, "ports": ["http", "debug"]},
    }
    job = muster.finish(roles=roles, env={"SHARED": "job"})
    seen = environments(muster, job)

    places = [(e["MUSTER_ROLE"], e["MUSTER_INDEX"], e["MUSTER_RANK"]) for e in seen.values()]
    assert places == [("ps", "0", "0"), ("worker", "0", "1"), ("worker", "1", "2")]
    assert [env["SHARED"] for env in seen.values()] == ["role", "job", "job"]
    for env in seen.values():
        assert (env["MUSTER_JOB"], env["MUSTER_ATTEMPT"]) == (job.id, "1")
        assert env["MUSTER_WORLD_SIZE"] == "3"
        assert env["MUSTER_HOSTS_WORKER"] == "127.0.0.1,127.0.0.1"
        assert env["MUSTER_ADDRESSES_PS_GRPC"] == f"127.0.0.1:{seen['ps-0']['MUSTER_PORT_GRPC']}"
    ports = [v for env in seen.values() for k, v in env.items() if k.startswith("MUSTER_PORT_")]
    assert len(set(ports)) == 5


def test_an_allocated_port_can_be_served_on(muster):
    serve = "python -m http.server --bind 127.0.0.1 $MUSTER_PORT_HTTP"
    job = muster.until_state(muster.submit(serve, ports=["http"]), "running")

    def connects():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", job.tasks[0].ports["http"])) == 0

    assert until(connects)


def test_each_task_has_gpus_of_its_own_and_others_have_none(muster):
    show = f'echo "[$CUDA_VISIBLE_DEVICES]"; {HOLD}'
    jobs = [
        muster.submit(show, replicas=2, resources={"gpu": 1}),
        muster.submit(show, resources={"gpu": 2}),
        muster.submit(show),
    ]
    for job in jobs:
        muster.until_state(job, "running")
    muster.release()
    gang, pair, none = (muster.client.logs(muster.wait(job)).split() for job in jobs)

    devices = [json.loads(line) for line in gang + pair]
    assert [len(own) for own in devices] == [1, 1, 2]
    assert sorted(device for own in devices for device in own) == [0, 1, 2, 3]
    assert none == ["[]"]


@pytest.mark.parametrize(("cpu", "threads"), [(3, "3"), (0.25, "1")])
def test_thread_counts_follow_the_request(muster, cpu, threads):
    env = environments(muster, muster.finish(PRINT_ENVIRONMENT, resources={"cpu": cpu}))["worker-0"]
    assert env["OMP_NUM_THREADS"] == env["MKL_NUM_THREADS"] == threads


def test_a_task_runs_in_the_directory_and_environment_of_its_submitter(muster):
    muster.run("server", "start")
    script = 'pwd -P; umask; printf %s "$ONLY_HERE"'
    env = {"ONLY_HERE": os.fsdecode(b"caf\xe9")}
    done = muster.run("run", "--", "sh", "-c", script, env=env, umask=0o027, text=False)
    assert done.stdout == bytes(muster.directory.resolve()) + b"\n0027\ncaf\xe9"


def test_the_submitters_environment_stays_out_of_the_database_and_of_replies(muster):
    secret = uuid.uuid4().hex
    job = muster.run("run", "-d", "--", "sh", "-c", HOLD, env={"API_KEY": secret}).stdout.strip()
    muster.until_state(job, "running")

    assert files_holding(secret, muster.home.path) == {muster.home.submit_contexts / job: 0o600}
    assert secret not in muster.run("status", job, "--json").stdout
    muster.release()
    muster.wait(job)
    until(lambda: not (muster.home.path / "shells" / job).exists())
    assert not files_holding(secret, muster.home.path)


@pytest.mark.parametrize("framework", [[], ["--framework", "pytorch"]])
def test_c29_arguments_arrive_unchanged(muster, framework):
    show = ["python", "-c", "import json, sys; print(json.dumps(sys.argv[1:]))"]
    done = muster.run("run", *framework, "--", *show, *AWKWARD_ARGUMENTS, "--", "-h")
    assert json.loads(done.stdout) == [*AWKWARD_ARGUMENTS, "--", "-h"]


def test_c29_arguments_in_a_job_file_arrive_unchanged(muster):
    show = ["python", "-c", "import json, sys; print(json.dumps(sys.argv[1:]))"]
    written_plainly = ["no", "010", "1.10", "12:30", "1e3"]
    arguments = ", ".join([*map(json.dumps, show + AWKWARD_ARGUMENTS), *written_plainly])
    muster.write("job.yaml", f"command: [{arguments}]")
    assert json.loads(muster.run("run", "job.yaml").stdout) == AWKWARD_ARGUMENTS + written_plainly


def test_the_checkpoint_directory_outlives_a_restart(muster):
    resume = 'cd "$MUSTER_CHECKPOINT_DIR"; cat saved || { echo epoch 3 > saved; exit 1; }'
    job = muster.finish(resume, retries=1)
    assert (job.state, job.retries_used) == ("succeeded", 1)
    assert muster.client.logs(job, attempt=2) == "epoch 3\n"


def test_use_is_sampled_while_a_task_runs_and_kept_afterwards(muster):
    muster.write(
        "busy.py",
        """
        import os
        held = b"x" * 100 * 2**20
        while not os.path.exists("release"):
            pass
        """,
    )
    job = muster.submit("python busy.py; true")  # a child of the task's shell counts too

    def sampled():
        usage = muster.client.status(job).tasks[0].usage
        return usage and usage.memory > 100 * 2**20 and usage.cpu > 0

    until(sampled)
    muster.release()
    usage = muster.wait(job).tasks[0].usage
    assert 100 * 2**20 < usage.peak_memory < 200 * 2**20
    assert usage.cpu_seconds > 0


def test_a_task_over_its_stated_memory_is_ended(muster):
    hog = ["python", "-c", "import signal; held = b'x' * 300 * 2**20; signal.pause()"]
    job = muster.finish(hog, resources={"memory": "100Mi"})
    assert (job.state, job.exit_code, job.tasks[0].state) == ("failed", 137, "out_of_memory")
    assert "over its stated 100Mi" in job.reason


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux tells shared pages apart")
def test_memory_shared_with_forked_workers_counts_once(muster):
    muster.write(
        "loader.py",
        """
        import os, signal
        held = b"x" * 100 * 2**20
        for _ in range(4):
            if os.fork() == 0:
                signal.pause()
        open("forked", "w").write("yes\\n")
        while True:  # so that each sample differs from the last
            pass
        """,
    )
    job = muster.submit(["python", "loader.py"], resources={"memory": "200Mi"})
    written(muster.directory / "forked")
    first = until(lambda: muster.client.status(job).tasks[0].usage)
    until(lambda: muster.client.status(job).tasks[0].usage != first, "another sample")
    assert muster.client.status(job).state == "running"


@pytest.mark.parametrize(
    ("command", "exit_code", "reason"),
    [
        (["no-such-program"], 127, "command not found: 'no-such-program'"),
        (["python train.py"], 127, "split it into words"),
        (["./plain.txt"], 126, "is it executable?"),
    ],
)
def test_a_command_that_cannot_start_fails_at_once_and_says_why(muster, command, exit_code, reason):
    muster.write("plain.txt", "echo hello")
    job = muster.finish(command, retries=3, replicas=2)
    assert (job.state, job.exit_code, job.retries_used) == ("failed", exit_code, 0)
    assert reason in job.reason


def test_a_directory_deleted_while_the_job_waits_is_named(muster):
    gone = muster.directory / "gone"
    gone.mkdir()
    first = muster.submit(HOLD)
    job = muster.client.submit(command="true", directory=gone, after=first.id)
    gone.rmdir()
    muster.release()
    assert str(gone) in muster.wait(job).reason


def test_a_task_killed_by_a_signal_has_a_shells_exit_code(muster):
    job = muster.finish("kill -SEGV $$")
    assert (job.exit_code, job.reason) == (139, "worker-0 was killed by signal SIGSEGV")


def test_a_task_starts_with_default_signals_and_no_input(muster):
    job = muster.finish("yes | head -n 1; cat; trap")
    assert (job.state, muster.client.logs(job)) == ("succeeded", "y\n")
