"""Logs through the catalogue and the shelf, as leaders come and go."""

import gzip
import hashlib
import io
import random
import shutil
from contextlib import closing
from types import SimpleNamespace

import pytest

from muster import InvalidInput, NotFound, Unavailable, log_files
from muster.archive import copying
from muster.archive.blob_store import BlobStore
from muster.archive.copying import Copier
from muster.archive.reader import Archive, MergedLogs, log_name_of
from muster.backends.code import CodeStore
from muster.backends.kubernetes.logs.log_cursor import LogCursor
from muster.backends.router import BackendRouter
from muster.home import Home
from muster.model.ha import NO_FENCE
from muster.model.server_settings import Settings
from muster.model.state.job import Attempt, Job, JobState, Submitter
from muster.store import Commit, NewJob, Store
from muster.store.log_index import Chunk, LogEntry
from tests.support.backends import services_in
from tests.support.jobs import resolved

ATTEMPT = Attempt("j", "worker", 0, 1, 1, "east/n", (), 0.0)
NAME = log_name_of(ATTEMPT)
LARGE = 2**30


@pytest.fixture
def job():
    spec = resolved({"command": "ls"})
    return Job("j", spec, Submitter("ann"), "q", 0.0, state=JobState.RUNNING)


@pytest.fixture
def store(database, job):
    with closing(Store(database)) as store:
        store.commit(Commit([NewJob(job)], [ATTEMPT]))
        yield store


def write(folder, data, limit=LARGE):
    folder.mkdir(parents=True, exist_ok=True)
    with closing(log_files.LogWriter(folder, limit)) as writer:
        writer.write(data)


def runs(source):
    """The unbroken runs of a log, by their offsets."""
    found, start, wanted = {}, None, 0
    while (piece := source.read_log(ATTEMPT, wanted, 700))[1]:
        start = piece[0] if start is None or piece[0] != wanted else start
        found[start] = found.get(start, b"") + piece[1]
        wanted = piece[0] + len(piece[1])
    assert wanted == source.log_size(ATTEMPT)
    return found


def test_the_archive_rotates_as_the_leaders_copy_does(store, tmp_path):
    rng, limit, home = random.Random(1), 4000, Home(tmp_path / "home")
    shelf, folder = BlobStore(str(tmp_path / "archive")), home.directory_of(ATTEMPT)
    copier = Copier(store.logs, shelf, limit, shared=False)
    for step in range(40):
        write(folder, rng.randbytes(rng.choice([1, 30, 30, 400, 400, 5000 * (step > 20)])), limit)
        copier.copy(NAME, folder, seal=False)
        if step % 4 == 3:
            assert runs(MergedLogs(Archive(store.logs, shelf), None)) == runs(
                BackendRouter(services_in(home))
            )
    assert not store.logs.is_whole("j")
    copier.copy(NAME, folder, seal=True)
    assert store.logs.is_whole("j")
    kept = runs(BackendRouter(services_in(home)))
    assert len(kept) == 2
    files = sorted((tmp_path / "archive/logs/j/worker-0.1").iterdir())
    assert b"".join(gzip.decompress(path.read_bytes()) for path in files) == b"".join(kept.values())


def test_a_log_that_trickles_ends_up_in_few_chunks(store, tmp_path):
    copier = Copier(store.logs, None, LARGE, shared=True)
    for line in range(100):
        write(tmp_path, b"step %03d\n" % line)
        copier.copy(NAME, tmp_path, seal=False)
    assert len(store.logs.chunks(NAME)) <= 5
    assert runs(MergedLogs(Archive(store.logs, None), None)) == {0: log_files.tail(tmp_path, LARGE)}


def test_leaders_with_empty_or_stale_homes_go_on_where_the_archive_ends(store, tmp_path):
    rng, homes = random.Random(2), [Home(tmp_path / name) for name in "ab"]
    lines = [(b"2030-01-01T00:00:%02dZ" % (n // 4), b"line %d\n" % n) for n in range(120)]
    copier, known = Copier(store.logs, None, LARGE, shared=True), 1
    for term in range(12):
        home = homes[term % 2]
        if rng.random() < 0.5:
            shutil.rmtree(home.path, ignore_errors=True)
        folder = home.directory_of(ATTEMPT)
        if bookmark := store.logs.bookmarks().get(NAME):
            log_files.skip_to(folder, *bookmark)
        forgotten = max(known // 4 - 1, 0) * 4  # the node has rotated its own log
        for printed in (known := known + rng.randrange(9), known + rng.randrange(3)):
            with closing(LogCursor(folder, LARGE)) as transcript:
                since = (transcript.since or "").encode()
                for second, text in lines[forgotten:printed]:
                    transcript.take(b"%s %s" % (second, text) if second >= since else b"")
            if printed == known:  # the rest it captures, and dies before it has archived it
                copier.copy(NAME, folder, seal=False)
        on_leader = runs(MergedLogs(Archive(store.logs, None), BackendRouter(services_in(home))))
        assert on_leader[0].startswith(b"".join(text for _, text in lines[:printed]))
        assert b"".join(text for _, text in lines).startswith(on_leader[0])


def test_a_deposed_leader_cannot_set_a_log_back(store, tmp_path):
    write(tmp_path / "old", b"one\n")
    write(tmp_path / "new", b"one\ntwo\n")
    copier = Copier(store.logs, None, LARGE, shared=True)
    copier.copy(NAME, tmp_path / "new", seal=True)
    copier.copy(NAME, tmp_path / "old", seal=False)
    assert not store.logs.extend(NAME, 0, LogEntry(4))
    assert store.logs.entry(NAME) == LogEntry(8, sealed=True)


def test_what_a_dying_leader_uploaded_in_vain_goes_when_the_log_is_sealed(store, tmp_path):
    shelf = BlobStore(str(tmp_path / "archive"))
    in_vain, under_way = (
        Chunk(*NAME, 0, 4, in_blob_store=True),
        Chunk(*NAME, 8, 14, in_blob_store=True),
    )
    shelf.put(in_vain, gzip.compress(b"one\n"))
    shelf.put(under_way, gzip.compress(b"three\n"))
    write(tmp_path / "new", b"one\ntwo\n")

    Copier(store.logs, shelf, LARGE, shared=True).copy(NAME, tmp_path / "new", seal=True)

    assert sorted(shelf.chunks(NAME)) == [Chunk(*NAME, 0, 8, in_blob_store=True), under_way]


def test_the_database_stands_in_for_an_archive_that_is_down(store, tmp_path, monkeypatch):
    volume, folder = tmp_path / "volume", tmp_path / "log"
    shelf = BlobStore(str(volume / "archive"))
    copier = Copier(store.logs, shelf, LARGE, shared=True)
    write(folder, b"first\n")
    copier.copy(NAME, folder, seal=False)
    assert "No such file" in copier.outage
    assert not copier.recover()
    assert runs(MergedLogs(Archive(store.logs, shelf), None)) == {0: b"first\n"}
    monkeypatch.setattr(copying, "MAX_DIVERTED", copier.diverted)
    write(folder, b"2\n")
    with pytest.raises(Unavailable, match="cannot write to the archive"):
        copier.copy(NAME, folder, seal=True)

    volume.mkdir()
    while copier.recover():
        pass
    copier.copy(NAME, folder, seal=True)
    assert (copier.outage, store.logs.buffered_bytes()) == (None, 0)
    assert runs(MergedLogs(Archive(store.logs, shelf), None)) == {0: b"first\n2\n"}

    chunk = min(volume.glob("archive/logs/j/*/*"))
    chunk.write_bytes(b"junk")
    with pytest.raises(NotFound, match="damaged"):
        runs(MergedLogs(Archive(store.logs, shelf), None))
    chunk.unlink()
    with pytest.raises(NotFound, match="no longer has"):
        runs(MergedLogs(Archive(store.logs, shelf), None))
    shutil.rmtree(volume)
    with pytest.raises(Unavailable, match="cannot read the archive"):
        runs(MergedLogs(Archive(store.logs, shelf), None))


def test_a_later_leader_may_release_code_while_an_earlier_one_adopts_it(store, job, tmp_path):
    earlier, later = (CodeStore(Home(tmp_path), store.snapshots) for _ in range(2))
    later.hold("j", later.put(b"code"))

    earlier.keep_only({"j"}, SimpleNamespace(check=lambda: later.release("j")))

    assert not (tmp_path / "code/jobs/j").exists()


def test_code_reaches_the_next_leader_and_goes_when_nothing_needs_it(store, job, tmp_path):
    def leader(name, snapshot_store=store.snapshots):
        (tmp_path / name).mkdir(exist_ok=True)
        code = CodeStore(Home(tmp_path / name), snapshot_store)
        code.keep_only({"j"}, NO_FENCE)
        return code

    def upload(code, content):
        with code.receiving(digest := hashlib.sha256(content).hexdigest()) as file:
            file.write(content)
        code.share(digest)
        return digest

    large = random.Random(3).randbytes(5 * 2**20)
    alone = leader("a", snapshot_store=None)  # as on SQLite, before `muster db` moved it
    alone.hold("j", first := upload(alone, large))
    unused, second = upload(leader("a"), b"unused"), upload(leader("a"), b"second")
    assert leader("b").of(job).read_bytes() == large
    assert not leader("c").revise(job, 2, None)
    job.revision = 2
    assert leader("d").revise(job, 3, second)
    assert leader("e").of(job).read_bytes() == large
    job.revision = 3
    assert leader("f").of(job).read_bytes() == b"second"

    store.snapshots.drop_unused(before=2**33)
    assert [*map(leader("a").has, (first, second, unused))] == [True, True, False]
    with pytest.raises(InvalidInput, match="upload it first"):
        leader("a").hold("k", unused)
    job.state, job.finished_at = JobState.SUCCEEDED, 1.0
    store.commit(Commit(jobs=[job]))
    store.snapshots.drop_unused(before=2**33)
    store.snapshots.get(first, left := io.BytesIO())
    assert (left.getvalue(), store.snapshots.holds()) == (b"", {})


@pytest.mark.parametrize(
    ("written", "words"),
    [
        ("logs", "absolute path"),
        ("s3://", "absolute path"),
        ("s33://bucket", "did you mean 's3'"),
        ("s3://key:hidden@bucket", "leave out the credentials"),
    ],
)
def test_a_bad_archive_is_refused(written, words):
    with pytest.raises(InvalidInput, match=f"MUSTER_ARCHIVE.*{words}") as refusal:
        BlobStore(Settings.read({"MUSTER_ARCHIVE": written}).archive)
    assert "hidden" not in str(refusal.value)
