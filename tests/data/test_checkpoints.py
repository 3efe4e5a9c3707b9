"""Checkpoints that are kept in a store."""

import os
import re
import shutil
import signal
from pathlib import Path

import pytest

from muster.staging.ledger import Ledger
from muster.staging.mirror import Mirror
from muster.staging.plan import Identity
from muster.staging.storage import Location, SourceChanged, StorageError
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
    assert list(saved(s3, url)) == ["state.pt"]


def test_checkpoints_are_saved_while_the_task_runs_and_not_after_it_was_killed(muster, s3):
    url = s3.folder()
    command = f"""cd "$MUSTER_CHECKPOINT_DIR"; [ ! -e state ] || exec cat state
        echo whole >state; cd - >/dev/null; echo $$ >pid; {HOLD}"""
    job = muster.submit(command, env=s3.env, checkpoint_store=url, checkpoints=1, retries=1)
    until(lambda: saved(s3, url) == {"state": b"whole\n"}, "the first save")

    (muster.home.jobs / job.id / "data/worker-0/checkpoints/state").write_text("half")
    os.kill(int(written(muster.directory / "pid")), signal.SIGKILL)

    assert muster.wait(job).state == "succeeded"
    assert muster.client.logs(job, attempt=2).endswith("whole\n")


def saved(s3, url):
    return {name: data for name, data in s3.files(url).items() if not name.startswith(".muster/")}


LAYOUT = """cd "$MUSTER_CHECKPOINT_DIR"
    show() { find . -mindepth 1 -printf '%p %y %m %l\\n' | sort; ls -t step-1; cat latest/z; }
    [ ! -e latest ] || { show; exit; }
    mkdir -m 700 step-1 empty; echo 1 >step-1/z; echo 2 >step-1/a; touch -d 2020-01-01 step-1/a
    chmod 755 step-1/z; chmod 400 step-1/a; ln -s step-1 latest; ln -s gone broken; show"""


def test_what_is_restored_is_what_was_saved(muster, s3, tmp_path):
    for store in (s3.folder(), str(tmp_path)):
        jobs = [muster.finish(LAYOUT, checkpoint_store=store, env=s3.env) for _ in range(2)]
        before, after = (re.sub("muster: .*\n", "", muster.client.logs(job)) for job in jobs)
        assert "./latest l 777 step-1\n" in before
        assert "restoring" in muster.client.logs(jobs[1])
        assert after == before


def test_every_rank_loads_at_once_what_rank_0_has_saved(muster, tmp_path):
    command = f"""cd "$MUSTER_CHECKPOINT_DIR"
        [ $MUSTER_RANK != 0 ] || {{ echo weights >model; echo >{tmp_path}/barrier; }}
        until [ -e {tmp_path}/barrier ]; do sleep 0.05; done; cat model >copy-$MUSTER_RANK"""
    job = muster.finish(command, replicas=3, checkpoint_store=f"{tmp_path}/store")
    assert job.state == "succeeded"
    assert stored(tmp_path) == dict.fromkeys(["model", "copy-0", "copy-1", "copy-2"], "weights\n")


@pytest.fixture
def rank(tmp_path):
    """Makes the mirror of one task that has a disk of its own. The store is `store`."""

    def make(name, fence=lambda: None):
        mirror = Mirror(Location(str(tmp_path / "store"), fence), tmp_path / name, name)
        mirror.restore(print, "")
        return mirror, tmp_path / name

    return make


def save(mirror, running=False):
    mirror.save(mirror.unsaved(running=running), print, "")


def stored(tmp_path):
    return {p.name: p.read_text() for p in (tmp_path / "store").iterdir() if p.name != ".muster"}


def test_a_rank_removes_what_it_deleted_and_leaves_the_files_of_others(rank, tmp_path):
    (first, own), (second, other) = rank("first"), rank("second")
    (own / "old").write_text("1")
    (other / "theirs").write_text("2")
    save(first)
    save(second)
    (own / "old").rename(own / "new")
    save(first)

    assert stored(tmp_path) == {"new": "1", "theirs": "2"}


def test_a_rank_with_its_own_disk_follows_the_first_and_keeps_its_own_files(rank, tmp_path):
    (first, lead), (second, own) = rank("first"), rank("second")
    first.lists_always = True
    (own / "shard").write_text("mine")
    for step in ("1", "2"):
        shutil.rmtree(lead)
        (lead / step).mkdir(parents=True)
        (lead / step / "model").write_text(step)
        (lead / "latest").symlink_to(step)
        save(first)
        second.pull("first")
        assert (own / "latest/model").read_text() == step
    assert sorted(path.name for path in own.iterdir()) == ["2", "latest", "shard"]
    assert second.unsaved(running=False).keys() - second.stored.keys() == {"shard"}


def test_the_old_checkpoint_stays_while_the_new_one_is_being_written(rank, tmp_path, monkeypatch):
    mirror, directory = rank("task")
    (directory / "old").write_text("whole")
    save(mirror)
    (directory / "old").unlink()
    (directory / "new").write_text("ha")
    monkeypatch.setattr("time.sleep", lambda _: (directory / "new").write_text("half"))
    save(mirror, running=True)

    assert stored(tmp_path) == {"old": "whole"}


def test_a_directory_that_cannot_be_read_is_an_error_and_not_an_empty_one(rank, monkeypatch):
    def iterdir(path):
        if path.name == "closed":
            raise PermissionError(13, "Permission denied", str(path))
        return readable(path)

    mirror, directory = rank("first")
    (directory / "closed").mkdir()
    save(mirror)
    readable = Path.iterdir
    monkeypatch.setattr(Path, "iterdir", iterdir)  # root could read it whatever its mode
    with pytest.raises(PermissionError):
        rank("second")


def test_an_attempt_that_was_superseded_changes_nothing(rank, tmp_path):
    def attempt(run):
        who = Identity("job", run, "worker-0", run, {})
        ledger = Ledger(Location(f"{tmp_path}/store/.muster/attempts"), who, fences=True)
        ledger.begin({})
        return ledger, *rank(f"run-{run}", ledger.require_current)

    _, silent, old = attempt(1)
    (old / "a").write_text("1")
    save(silent)
    ledger, successor, new = attempt(2)
    (new / "a").write_text("2")
    save(successor)
    ledger.end(None)
    for change in (lambda: (old / "a").write_text("stale"), (old / "a").unlink):
        change()
        with pytest.raises(StorageError, match="a later attempt"):
            save(silent)
    assert stored(tmp_path) == {"a": "2"}


@pytest.mark.parametrize("size", [10, 20_000_000], ids=["one request", "in parts"])
def test_a_file_that_changes_during_its_upload_replaces_nothing(s3, tmp_path, monkeypatch, size):
    url, path = s3.folder(), tmp_path / "state"
    s3.fs.pipe_file(f"{url}/state", b"whole")
    path.write_bytes(bytes(size))
    monkeypatch.setattr("fsspec.url_to_fs", lambda url: (s3.fs, url.removeprefix("s3://")))

    with path.open("rb") as source, pytest.raises(SourceChanged):
        Location(url).store("state", source, lambda _: os.utime(path, (0, 0)))

    assert s3.files(url) == {"state": b"whole"}
