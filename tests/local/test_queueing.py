"""Jobs wait for capacity, start whole, and are refused if they never could start."""

import pytest

import muster as sdk
from tests.support.installation import HOLD


def test_c01_two_gangs_never_split_the_machine(muster):
    first, second = (muster.submit(HOLD, replicas=3, resources={"gpu": 1}) for _ in range(2))
    muster.until_state(first, "running")
    waiting = muster.client.status(second)
    assert [task.state for task in waiting.tasks] == ["queued"] * 3
    assert "GPU" in waiting.reason
    assert muster.client.nodes()[0].used["gpu"] == 3000

    muster.release()
    first, second = muster.wait(first), muster.wait(second)
    assert {task.attempt for task in second.tasks} == {1}
    # Two of the first gang's GPUs are enough for the second.
    assert min(t.started_at for t in second.tasks) >= sorted(t.finished_at for t in first.tasks)[1]


def test_higher_priority_goes_first(muster):
    everything = {"resources": {"gpu": 4}, "preemptible": False}
    muster.until_state(muster.submit(HOLD, **everything), "running")
    jobs = [muster.submit(f"echo {p} >> order", priority=p, **everything) for p in (0, 5, -1, 2)]
    muster.release()
    for job in jobs:
        muster.wait(job)
    assert (muster.directory / "order").read_text().split() == ["5", "2", "0", "-1"]


def test_a_job_runs_after_those_it_names_and_fails_with_them(muster):
    muster.submit(f"{HOLD}; echo data > made", name="prepare")
    broken = muster.submit(f"{HOLD}; exit 3")
    train = muster.submit("cat made", after=["prepare"])
    doomed = muster.submit("touch ran", after=["prepare", broken.id])
    assert muster.client.why(train).cause == "dependency"

    muster.release()
    assert muster.client.logs(muster.wait(train)) == "data\n"
    assert f"({broken.id}), which failed" in muster.wait(doomed).reason
    assert not (muster.directory / "ran").exists()


def test_c27_ten_tenths_fit_one_cpu(install):
    muster = install("cpu=1")
    job = muster.finish("true", replicas=10, resources={"cpu": 0.1})
    assert job.state == "succeeded"


def test_tasks_that_state_no_cpu_share_a_small_machine(install):
    muster = install("cpu=2")
    job = muster.finish("true", replicas=8)
    assert (job.state, job.resources) == ("succeeded", {"cpu": 2})


def test_c28_a_job_that_can_never_run_is_refused_at_submission(install):
    muster = install("cpu=8,memory=8Gi,gpu=16")
    queues = [{"name": "train", "max": {"gpu": 12}}, {"name": "test"}]
    muster.client.apply_queues({"queues": queues})
    refusals = [
        ({"queue": "test", "resources": {"gpu": 17}}, r"resources\.gpu.*16"),
        ({"queue": "test", "resources": {"memory": "9Gi"}}, r"resources\.memory.*8Gi"),
        ({"queue": "test", "resources": {"licence": 1}}, r"resources\.licence"),
        ({"queue": "test", "select": {"disk": "ssd"}}, r"select.*disk"),
        ({"queue": "train", "replicas": 2, "resources": {"gpu": 8}}, r"16 GPUs.*12"),
        ({"queue": "trian"}, r"queue: .*'train'"),
        ({"queue": "train", "name": "x" * 70, "replicas": 11}, r"name: .*63"),
    ]
    for fields, message in refusals:
        with pytest.raises(sdk.InvalidInput, match=message):
            muster.submit("true", **fields)
    assert not list(muster.client.jobs())
    assert muster.finish("true", queue="train", resources={"gpu": 1}).state == "succeeded"
