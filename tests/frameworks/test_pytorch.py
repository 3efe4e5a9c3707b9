"""Real PyTorch, over Gloo. NCCL runs only where there is a GPU."""

import importlib.util
import re
import socket
import subprocess
import sys
from contextlib import suppress

import pytest

from muster.backends.local import gpus
from tests.support.frameworks import ARGUMENTS, SHOW_ARGUMENTS, copy_example
from tests.support.installation import CHECKOUT
from tests.support.waiting import written

pytestmark = pytest.mark.skipif(
    importlib.util.find_spec("torch") is None, reason="PyTorch is not installed"
)

TRAIN = str(CHECKOUT / "examples" / "pytorch" / "train.py")
PYTORCH = ("--framework", "pytorch")
RESULT = re.compile(r"rank (\d+) of (\d+): accuracy (\S+)%, sum of weights (-?\d+\.\d{6})")


def results(output):
    return sorted(RESULT.findall(output))


@pytest.fixture(scope="module")
def under_torchrun():
    """What the script learns with no Muster at all."""
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", "2"]
    on_loopback = [
        "--rdzv-backend",
        "c10d",
        "--rdzv-endpoint",
        "127.0.0.1:0",
        "--local-addr",
        "127.0.0.1",
    ]
    env = {
        "CUDA_VISIBLE_DEVICES": "",
        "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo",
    }
    done = subprocess.run(
        [*torchrun, *on_loopback, TRAIN], env=env, capture_output=True, text=True, check=True
    )
    first, second = results(done.stdout)
    assert float(first[2]) > 95
    assert first[1:] == second[1:]
    return [first, second]


@pytest.mark.xdist_group("torchrun")
@pytest.mark.parametrize("launcher", ["python", "torchrun"])
def test_c29_a_script_gets_its_arguments_and_learns_what_it_learns_under_torchrun(
    muster, under_torchrun, launcher
):
    copy_example(muster, "pytorch")
    muster.write("go.py", f"{SHOW_ARGUMENTS}import train; train.main()")

    done = muster.run("run", "-n", "2", *PYTORCH, "--", launcher, "go.py", *ARGUMENTS)

    assert results(done.stdout) == under_torchrun
    assert "[worker-1] rank 1 of 2" in done.stdout
    assert done.stdout.count(repr(ARGUMENTS)) == 2


def test_status_names_the_rank_that_failed_and_not_its_peers(muster):
    muster.write(
        "fail.py",
        """
        import torch, torch.distributed as dist
        dist.init_process_group("gloo")
        for step in range(10**9):
            if step == 5 and dist.get_rank() == 2:
                raise ValueError("the loss is NaN")
            dist.all_reduce(torch.ones(4))
        """,
    )
    job = muster.finish(["python", "fail.py"], replicas=3, framework="pytorch")
    shown = muster.run("status", job.id).stdout
    assert job.failure.task == "worker-2"
    assert "worker-2 failed first" in shown
    assert "ValueError: the loss is NaN" in shown
    assert "by peer" not in shown


def test_c22_one_dead_rank_restarts_the_whole_job(muster):
    muster.write(
        "loop.py",
        """
        import os, pathlib, signal, time, torch, torch.distributed as dist
        dist.init_process_group("gloo")
        saved = pathlib.Path(os.environ["MUSTER_CHECKPOINT_DIR"], "step")
        first = int(saved.read_text()) if saved.exists() else 0
        print("from step", first, "on port", os.environ["MASTER_PORT"])
        for step in range(first, 20):
            total = torch.ones(1)
            dist.all_reduce(total)
            assert total.item() == 4
            if step == 10 and first == 0:
                if dist.get_rank() != 2:
                    signal.pause()  # as in a collective that never returns
                saved.write_text("10")
                pathlib.Path("saved").write_text("yes\\n")
                while not os.path.exists("release"):
                    time.sleep(0.05)
                os.kill(os.getpid(), signal.SIGKILL)
        dist.destroy_process_group()
        os._exit(0)  # PyTorch is slow to unload
        """,
    )
    all_cpus = {"replicas": 4, "resources": {"cpu": 4}, "env": {"OMP_NUM_THREADS": 1}}
    gang = muster.submit(["python", "loop.py"], **all_cpus, framework="pytorch", retries=1)
    written(muster.directory / "saved")
    small = muster.submit("true")
    muster.release()

    gang, small = muster.wait(gang), muster.wait(small)
    assert [task.state for task in gang.earlier_attempts] == [
        "stopped",
        "stopped",
        "failed",
        "stopped",
    ]
    assert [(task.attempt, task.state) for task in gang.tasks] == [(2, "succeeded")] * 4
    assert small.started_at >= min(task.finished_at for task in gang.tasks)
    starts = set(re.findall(r"from step (\d+) on port (\d+)", muster.client.logs(gang)))
    assert sorted(step for step, _ in starts) == ["0", "10"]
    assert len({port for _, port in starts}) == 2


def test_c23_distributed_jobs_run_side_by_side_without_tuning(muster):
    muster.write(
        "meet.py",
        """
        import os, torch, torch.distributed as dist
        dist.init_process_group("gloo")
        total = torch.tensor([int(os.environ["NUMBER"])])
        dist.all_reduce(total)
        print("world", dist.get_world_size(), "total", total.item())
        dist.destroy_process_group()
        os._exit(0)  # PyTorch is slow to unload
        """,
    )
    with socket.socket() as unrelated:
        with suppress(OSError):  # if something else has the port, so much the better
            unrelated.bind(("127.0.0.1", 29500))
            unrelated.listen()
        jobs = [
            muster.submit(
                ["python", "meet.py"], replicas=2, framework="pytorch", env={"NUMBER": 10**n}
            )
            for n in range(8)
        ]
        jobs = [muster.wait(job) for job in jobs]
    assert max(job.started_at for job in jobs) < min(job.finished_at for job in jobs)
    for n, job in enumerate(jobs):
        assert (job.state, job.earlier_attempts) == ("succeeded", ())
        assert muster.client.logs(job).count(f"world 2 total {2 * 10**n}\n") == 2


@pytest.mark.gpu
def test_training_on_this_machines_gpus(install):
    if not (count := min(len(gpus.detect({})), 2)):
        pytest.skip("there is no NVIDIA GPU")
    done = install("").run("run", "-n", f"{count}", "--gpu", "1", *PYTORCH, "--", "python", TRAIN)
    assert len(results(done.stdout)) == count
    assert len({result[1:] for result in results(done.stdout)}) == 1
