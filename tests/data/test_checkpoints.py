"""Checkpoints that are kept in a store."""

import os
import re
import signal

import pytest

from muster.staging.checkpoints import Checkpoints
from muster.staging.plan import Copy
from muster.staging.storage import Location, SourceChanged
from tests.support.installation import HOLD
from tests.support.waiting import until, written

TRAIN = """
    import os, pathlib, signal, sys, torch

    path = pathlib.Path(os.environ["MUSTER_CHECKPOINT_DIR"], "state.pt")
    torch.manual_seed(0)
    inputs, model = torch.randn(64, 4), torch.nn.Linear(4, 1)
    first = 0
    if path.exists():
        weights, first = torch.load(path)
        model.load_state_dict(weights)
    print("first step", first)
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
    for step in range(first, 40):
        if step == 20 and not first and "INTERRUPT" in os.environ:
            pathlib.Path("halfway").write_text("\\n")
            signal.sigwait([signal.SIGTERM])
            torch.save((model.state_dict(), step), path)
            sys.exit(1)
        model.zero_grad()
        (model(inputs) - inputs.sum(1, keepdim=True)).square().mean().backward()
        for parameter in model.parameters():
            parameter.data -= 0.01 * parameter.grad
    print("weights", model.weight.tolist())
    os._exit(0)  # PyTorch is slow to unload
"""


def test_a_preempted_training_job_resumes_from_its_checkpoint_also_from_s3(muster, s3):
    pytest.importorskip("torch")
    url = s3.folder()
    muster.write("train.py", TRAIN)
    train = {"command": ["python", "train.py"], "checkpoints": "1m", "grace": 60}
    expected = re.search("weights .*", muster.client.logs(muster.finish(**train)))[0]

    for store in (None, url):
        job = muster.submit(**train, checkpoint_store=store, env=s3.env | {"INTERRUPT": "1"})
        written(muster.directory / "halfway")
        (muster.directory / "halfway").unlink()
        muster.finish("true", priority=10, resources={"cpu": 16})

        job = muster.wait(job)
        resumed = muster.client.logs(job, attempt=2)
        assert job.state == "succeeded"
        assert "first step 20" in resumed
        assert expected in resumed
    assert f"restoring from {url}" in resumed
    assert list(s3.files(url)) == ["state.pt"]


def test_checkpoints_are_saved_while_the_task_runs_and_not_after_it_was_killed(muster, s3):
    url = s3.folder()
    command = f"""cd "$MUSTER_CHECKPOINT_DIR"; [ ! -e state ] || exec cat state
        echo whole >state; cd - >/dev/null; echo $$ >pid; {HOLD}"""
    job = muster.submit(command, env=s3.env, checkpoint_store=url, checkpoints=1, retries=1)
    until(lambda: s3.files(url) == {"state": b"whole\n"}, "the first save")

    (muster.home.jobs / job.id / "worker-0.1/work/checkpoints/state").write_text("half")
    os.kill(int(written(muster.directory / "pid")), signal.SIGKILL)

    assert muster.wait(job).state == "succeeded"
    assert muster.client.logs(job, attempt=2).endswith("whole\n")


@pytest.fixture
def rank(tmp_path):
    """Makes the checkpoints of one task of a job whose store is the directory `store`."""

    def make(name):
        checkpoints = Checkpoints(Copy("", str(tmp_path / "store"), str(tmp_path / name)), print)
        checkpoints.restore()
        return checkpoints, tmp_path / name

    return make


def stored(tmp_path):
    return {path.name: path.read_text() for path in (tmp_path / "store").iterdir()}


def test_a_rank_removes_what_it_deleted_and_leaves_the_files_of_others(rank, tmp_path):
    (first, own), (second, other) = rank("first"), rank("second")
    (own / "old").write_text("1")
    (other / "theirs").write_text("2")
    first.save(running=False)
    second.save(running=False)

    (own / "old").rename(own / "new")
    first.save(running=False)

    assert stored(tmp_path) == {"new": "1", "theirs": "2"}


def test_the_old_checkpoint_stays_while_the_new_one_is_being_written(rank, tmp_path, monkeypatch):
    checkpoints, directory = rank("task")
    (directory / "old").write_text("whole")
    checkpoints.save(running=False)
    (directory / "old").unlink()
    (directory / "new").write_text("ha")
    monkeypatch.setattr("time.sleep", lambda _: (directory / "new").write_text("half"))

    checkpoints.save(running=True)

    assert stored(tmp_path) == {"old": "whole"}


@pytest.mark.parametrize("size", [10, 20_000_000], ids=["one request", "in parts"])
def test_a_file_that_changes_during_its_upload_replaces_nothing(s3, tmp_path, monkeypatch, size):
    url, path = s3.folder(), tmp_path / "state"
    s3.fs.pipe_file(f"{url}/state", b"whole")
    path.write_bytes(bytes(size))
    monkeypatch.setattr("fsspec.url_to_fs", lambda url: (s3.fs, url.removeprefix("s3://")))

    with path.open("rb") as source, pytest.raises(SourceChanged):
        Location(url).store("state", source, lambda _: os.utime(path, (0, 0)))

    assert s3.files(url) == {"state": b"whole"}
