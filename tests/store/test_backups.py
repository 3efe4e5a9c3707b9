import sqlite3
from contextlib import closing

import pytest
from sqlalchemy import JSON, BigInteger, Boolean, Double, Integer, LargeBinary, inspect, select

from muster import Conflict, NotFound, Unavailable
from muster.model.ha import Replica
from muster.model.state.job import Event, Job, Submitter
from muster.store import Commit, JobFilter, NewJob, Store, tables
from muster.store.db import backups
from muster.store.db.database import open_database
from muster.store.db.lease import Lease
from muster.store.db.transactions import Transactions
from muster.store.migrations import revision_of, upgrade
from tests.support.jobs import resolved

TEXT = 'tab\tline\nback\\slash \\N "ünï" \N{ROCKET}'
AWKWARD = {
    BigInteger: 2**31 + 5,
    Integer: -7,
    Double: 0.1 + 0.2,
    Boolean: True,
    JSON: {"z": [1, "\0\ud800", None], "a": TEXT},
    LargeBinary: bytes(range(256)),
}


def fill_every_table(store):
    """One row each, from the declared types alone, so that a new table is covered too."""
    with store.transactions.writing() as connection:
        for table in tables.metadata.sorted_tables:
            row = {
                c.name: next((v for kind, v in AWKWARD.items() if isinstance(c.type, kind)), TEXT)
                for c in table.c
            }
            connection.execute(table.delete())
            connection.execute(table.insert(), row)


def content(location):
    with closing(Store(location)) as store, store.transactions.reading() as connection:
        return {
            name: repr(connection.execute(select(table)).all())
            for name, table in tables.metadata.tables.items()
            if table not in (tables.lease, tables.replicas)
        }


def add(location, *ids):
    spec = resolved({"command": "x"})
    new = [NewJob(Job(each, spec, Submitter("ann"), "q", 1.0)) for each in ids]
    with closing(Store(location)) as store:
        store.commit(
            Commit(new_jobs=new, events=[Event(each, 1.0, "submitted", "") for each in ids])
        )


def ids(location):
    with closing(Store(location)) as store:
        return [job.id for job in store.page(JobFilter(), None, 10, oldest_first=True)[0]]


@pytest.fixture
def backup(tmp_path):
    add(tmp_path / "other.db", "a", "b")
    backups.back_up(tmp_path / "other.db", tmp_path / "backup")
    return tmp_path / "backup"


def test_every_table_survives_the_way_to_postgres_and_back(tmp_path, postgres):
    first, url, last = tmp_path / "first.db", postgres.new_database(), tmp_path / "last.db"
    with closing(Store(first)) as store:
        fill_every_table(store)
        backups.restore(first, url, replace=False)  # the rows are still in its write-ahead log
    backups.back_up(url, file := tmp_path / "backup")
    backups.restore(file, last, replace=False)
    assert content(first) == content(url) == content(last)
    assert "[]" not in content(last).values()
    assert [(f.name, f.stat().st_mode & 0o777) for f in tmp_path.glob("*backup*")] == [
        ("backup", 0o600)
    ]


def test_a_backup_is_of_one_moment(database, tmp_path, monkeypatch):
    add(database, "before")
    write = backups._write_file
    monkeypatch.setattr(backups, "_write_file", lambda *a: (add(database, "during"), write(*a)))
    assert backups.back_up(database, tmp_path / "backup").jobs == 1
    assert (ids(tmp_path / "backup"), ids(database)) == (["before"], ["before", "during"])


def test_a_backup_before_an_upgrade_migrates_nothing(database, tmp_path):
    with closing(open_database(database)) as old, Transactions(old).writing() as connection:
        upgrade(connection, "0013")
    backups.back_up(database, tmp_path / "backup")
    for location in (database, tmp_path / "backup"):
        with closing(open_database(location)) as each, Transactions(each).reading() as connection:
            assert revision_of(connection) == "0013"


def test_a_used_database_is_replaced_only_on_request_and_numbers_go_on(database, backup):
    add(database, "old")
    with pytest.raises(Conflict, match="--replace"):
        backups.restore(backup, database, replace=False)
    assert ids(database) == ["old"]
    copied = backups.restore(backup, database, replace=True)
    add(database, "c")
    assert (ids(database), copied.jobs, copied.unfinished) == (["a", "b", "c"], 2, 2)
    assert isinstance(database, str) or ids(copied.move_aside) == ["old"]


def test_a_restore_that_fails_half_way_changes_nothing(postgres, backup):
    with closing(sqlite3.connect(backup)) as file, file:
        file.execute("UPDATE events SET job = 'no-such-job'")
    add(used := postgres.new_database(), "old")
    for url in (used, empty := postgres.new_database()):
        with pytest.raises(Unavailable, match=r"cannot write to postgresql:.*events"):
            backups.restore(backup, url, replace=True)
    assert ids(used) == ["old"]
    with closing(open_database(empty)) as database:
        assert inspect(database.engine).get_table_names() == []


def test_a_restore_waits_for_replicas_to_stop_and_ends_their_term(postgres, backup):
    add(url := postgres.new_database(), "old")
    with closing(Lease(url, Replica(id="r", url="http://r", version="1", pid=1), 60)) as lease:
        term = lease.contend(None, may_claim=True)[0].term
        with pytest.raises(Conflict, match="http://r"):
            backups.restore(backup, url, replace=True)
        lease.leave()
        backups.restore(backup, url, replace=True)
        standing, _ = lease.contend(term, may_claim=False)
    assert standing.term > term
    assert standing.leader is None


def test_what_is_no_backup_is_refused(backup, tmp_path):
    add(database := tmp_path / "muster.db", "old")
    whole = backup.read_bytes()
    with closing(sqlite3.connect(backup)) as file, file:
        file.execute("UPDATE alembic_version SET version_num = '9999'")
    for written, words in (
        (backup.read_bytes(), "newer Muster"),
        (whole[: len(whole) // 2], "malformed"),
        (whole[:8192] + bytes(4096) + whole[12288:], "damaged|malformed"),
        (b"queues: []\n" * 50, "not a database"),
        (b"", "nothing of Muster's"),
    ):
        backup.write_bytes(written)
        with pytest.raises((Unavailable, NotFound), match=words):
            backups.restore(backup, database, replace=True)
    with pytest.raises(Conflict, match="itself"):
        backups.back_up(database, database)
    with pytest.raises(Unavailable, match="No such file"):
        backups.back_up(database, tmp_path / "missing" / "backup")
    assert ids(database) == ["old"]


def test_a_ruined_file_can_be_replaced(backup, tmp_path):
    (database := tmp_path / "muster.db").write_text("ruined")
    (tmp_path / "muster.db-wal").write_text("stale")
    backups.restore(backup, database, replace=True)
    assert (tmp_path / "muster.db.replaced-wal").read_text() == "stale"
    assert ids(database) == ["a", "b"]
