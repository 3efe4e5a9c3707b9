"""Real TensorFlow, JAX, XGBoost and elastic PyTorch."""

import re

import pytest

from tests.support.frameworks import ARGUMENTS, INSTALLED, SHOW_ARGUMENTS
from tests.support.installation import HOLD
from tests.support.waiting import until

pytestmark = pytest.mark.heavy

LEARNED = "weights [1.0, 2.0, 3.0, 4.0]"


def run_on_two(example, framework, *command):
    muster = example(framework, "env")
    return muster.run("run", "-n", "2", "--framework", framework, "--", "python", *command).stdout


def test_tensorflow_workers_train_together(example):
    output = run_on_two(example, "tensorflow", "multi_worker.py")

    assert f"worker 0 of 2: {LEARNED}" in output
    assert f"worker 1 of 2: {LEARNED}" in output


def test_tensorflow_keeps_its_weights_on_a_parameter_server_that_ends_with_the_job(example):
    muster = example("tensorflow", "env")

    job = muster.client.status(muster.json("run", "parameter_server.yaml")["id"])

    assert re.search(f"on /job:ps/.*: {re.escape(LEARNED)}", muster.client.logs(job))
    assert (job.state, job.failure) == ("succeeded", None)
    assert not muster.task_processes(job)


def test_jax_finds_its_peers_with_no_arguments(example):
    output = run_on_two(example, "jax", "train.py")

    assert f"process 0 of 2: 512 points, {LEARNED}" in output
    assert f"process 1 of 2: 512 points, {LEARNED}" in output


def test_xgboost_learns_what_no_worker_could_alone(example):
    output = run_on_two(example, "xgboost", "train.py")

    found = dict(re.findall(r"\[worker-(\d)\] rank \1 of 2: accuracy (\S+)%", output))
    assert found["0"] == found["1"]
    assert float(found["0"]) > 95


def test_horovod_starts_a_rank_in_each_worker(example):
    muster = example("horovod", "horovod")
    command = 'horovodrun -np 2 --hostfile "$MUSTER_HOSTFILE" python train.py'

    job = muster.finish(command, framework="mpi", replicas=2)

    assert f"rank 0 of 2: {LEARNED}" in muster.client.logs(job)
    assert f"rank 1 of 2: {LEARNED}" in muster.client.logs(job)


def test_an_elastic_pytorch_job_shrinks_grows_and_keeps_its_progress(example):
    muster = example("pytorch", "env")
    muster.until_state(
        muster.submit("sleep 900", resources={"cpu": 6}, preemptible=False), "running"
    )
    job = muster.run("run", "-d", "elastic.yaml", "--env", "STEPS=500").stdout.strip()
    checkpoint = muster.home.jobs / job / "checkpoints" / "line.pt"

    def until_group_of(size, after=0):
        def find():
            starts = re.findall(
                r"of (\d): from step (\d+)", muster.client.logs(job, task="worker-0")
            )
            return starts and int(starts[-1][0]) == size and int(starts[-1][1]) >= after and starts

        step = int(until(find, f"a group of {size}")[-1][1])
        before = checkpoint.exists() and checkpoint.stat().st_mtime_ns
        until(lambda: checkpoint.exists() and checkpoint.stat().st_mtime_ns != before, "a step")
        return step

    first = until_group_of(2)
    urgent = muster.submit(HOLD, priority=10)
    second = until_group_of(1, after=first + 1)
    muster.release()
    until_group_of(2, after=second + 1)
    job = muster.wait(job)

    assert (job.state, muster.wait(urgent).state) == ("succeeded", "succeeded")
    assert job.tasks[0].attempt == 1
    assert LEARNED in muster.client.logs(job, task="worker-0")


@pytest.mark.parametrize(
    ("framework", "environment", "program"),
    [
        ("pytorch", "env", "python"),
        ("xgboost", "env", "python"),
        ("ray", "env", "python"),
        ("spark", "env", "spark-submit"),
        ("flink", "flink", "python"),
    ],
)
def test_c29_arguments_pass_through_each_launcher(example, framework, environment, program):
    muster = example(framework, environment)
    muster.write("show.py", SHOW_ARGUMENTS)
    replicas = {"min": 1, "max": 2} if framework == "pytorch" else 1
    arguments = [*ARGUMENTS, "--m"]  # to torchrun, the start of several of its own flags

    job = muster.finish([program, "show.py", *arguments], framework=framework, replicas=replicas)

    assert job.state == "succeeded", muster.client.logs(job)
    assert repr(arguments) in muster.client.logs(job)


@pytest.mark.timeout(900)
@pytest.mark.parametrize(
    ("name", "script", "saved"),
    [
        ("huggingface", "with_trainer.py", "checkpoint-4/trainer_state.json"),
        ("huggingface", "with_accelerate.py", "checkpoint-1/whole"),
        ("lightning", "train.py", "*.ckpt"),
    ],
)
def test_a_librarys_defaults_train_one_model_and_resume(example, name, script, saved):
    muster = example(name, "env")
    fields = {"framework": "pytorch", "replicas": 2, "resources": {"cpu": 4}, "checkpoints": 1}
    env = {"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": str(INSTALLED / "models"), "OMP_NUM_THREADS": 1}
    job = muster.submit(["python", script], **fields, env=env, grace=0)
    work = muster.home.work_directory_of(job.id)
    until(lambda: any(work.rglob(saved)) or muster.client.status(job).finished_at, "a save", 600)

    muster.finish("true", resources={"cpu": 8}, priority=1)
    job = muster.wait(job)

    log = muster.client.logs(job)
    ends = sorted(re.findall(r"rank (\d of \d): (\w+), sum of weights (-?\d+\.\d{6})", log))
    assert (job.state, job.preemptions) == ("succeeded", 1), log
    assert [end[:2] for end in ends] == [("0 of 2", "resumed"), ("1 of 2", "resumed")], log
    assert ends[0][2] == ends[1][2]


def test_deepspeed_trains_on_the_gpus_of_several_local_tasks(example):
    muster = example("deepspeed", "env")
    job = muster.finish(["deepspeed", "train.py"], replicas=2, resources={"gpu": 1})
    assert muster.client.logs(job).count("of 2: weights [1.0, 2.0, 3.0, 4.0]") == 2
