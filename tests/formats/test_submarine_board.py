"""`muster job run --tensorboard`, with real TensorBoard and real PyTorch."""

import httpx
import pytest

from tests.support.browsing import Visitor
from tests.support.installation import HOLD
from tests.support.waiting import until

BOARD = ("--tensorboard", "--tensorboard_resources", "memory=2G,vcores=1")
WRITE_LOSS = """
    import sys
    from tensorboard.summary import Writer
    writer = Writer(sys.argv[1] + "/logs")
    writer.add_scalar("loss", 0.5, step=1)
    writer.close()
"""


def start(muster, *flags):
    return muster.run("job", "run", "--name", "board", *BOARD, *flags).stdout.strip()


def workers(count, command):
    size = "--worker_resources", "memory=2G,vcores=1"
    return "--num_workers", str(count), *size, "--worker_launch_cmd", command


def losses(muster, job):
    visitor = Visitor.signed_in(muster.client.open(job).url)

    def scalars(page, **query):
        return visitor.get(f"/data/plugin/scalars/{page}", params=query).json()

    runs = until(lambda: scalars("tags"), "the runs to load")
    return {run: scalars("scalars", run=run, tag="loss")[0][2] for run in runs}


@pytest.mark.heavy
def test_tensorboard_shows_what_the_master_writes_and_ends_with_it(muster):
    muster.write("train.py", WRITE_LOSS)

    job = start(muster, *workers(1, f"python train.py %checkpoint_path%; {HOLD}"))

    assert losses(muster, job) == {"logs": 0.5}
    [port] = muster.client.status(job).tasks[-1].ports.values()
    assert httpx.get(f"http://127.0.0.1:{port}", trust_env=False).status_code == 403
    muster.release()
    job = muster.wait(job)
    assert {task.role: task.state for task in job.tasks} == {
        "master": "succeeded",
        "tensorboard": "stopped",
    }
    assert (job.state, muster.task_processes(job)) == ("succeeded", [])


@pytest.mark.heavy
def test_with_no_worker_it_shows_the_users_other_jobs(install):
    muster = install()
    muster.write("train.py", WRITE_LOSS)
    earlier = muster.finish("python train.py $MUSTER_CHECKPOINT_DIR", name="earlier")

    job = start(muster, "--num_workers", "0")

    assert losses(muster, job) == {f"earlier_{earlier.id}/logs": 0.5}


@pytest.mark.heavy
def test_pytorchs_ranks_do_not_wait_for_tensorboard(muster):
    muster.write(
        "meet.py",
        """
        import datetime, torch.distributed as dist
        dist.init_process_group("gloo", timeout=datetime.timedelta(seconds=60))
        dist.barrier()
        print("world of", dist.get_world_size())
        """,
    )

    job = muster.wait(start(muster, "--framework", "pytorch", *workers(2, "python meet.py")))

    assert "world of 2" in muster.client.logs(job, task="master-0")
