"""Behind a pooler, each transaction may get another session, and others get the same ones."""

import math
from contextlib import closing

import psycopg

from muster.store import Commit, Store
from tests.support.installation import HOLD
from tests.support.pgbouncer import pooled_database
from tests.support.waiting import written

TIMEOUTS = "statement_timeout", "idle_in_transaction_session_timeout"
SETTINGS = "SELECT name, setting FROM pg_settings WHERE name <> 'application_name'"


def test_each_transaction_has_its_settings_and_leaves_nothing_in_the_session(postgres):
    def sql(statement):
        with psycopg.connect(url, autocommit=True) as neighbour:
            cursor = neighbour.execute(statement)
            return cursor.fetchall() if cursor.description else None

    def settings(transaction, *names):
        with transaction as connection:
            found = dict(connection.exec_driver_sql(SETTINGS).all())
        return [found[name] for name in names]

    with pooled_database(postgres, sessions=1) as url:
        sql("SET synchronous_commit = off")
        before = sql(SETTINGS)
        with closing(Store(url)) as store:
            for number in range(10):  # a driver prepares what it has run five times
                store.commit(Commit(estimates={"kept": number}))
            assert (sql(SETTINGS), sql("SELECT name FROM pg_prepared_statements")) == (before, [])
            writing, reading = store.transactions.writing, store.transactions.reading
            assert settings(writing(), "synchronous_commit", *TIMEOUTS) == ["on", "10000", "5000"]
            assert settings(writing(math.inf), *TIMEOUTS) == ["0", "0"]
            assert settings(reading(), "transaction_isolation") == ["repeatable read"]


def test_replicas_run_jobs_fail_over_and_are_backed_up(postgres, replicate, tmp_path):
    with pooled_database(postgres, sessions=4) as url:
        replicas = replicate(2, database=url)
        muster, client = replicas.installation, replicas.client()
        place = {"directory": muster.directory, "env": muster.mark}
        held = client.submit(command=f"echo once >> ran; {HOLD}; echo done; exit 7", **place)
        jobs = [client.submit(command=f"echo {number}", **place) for number in range(8)]
        written(muster.directory / "ran")
        replicas.leader().end()
        muster.release()
        assert (client.wait(held).exit_code, client.logs(held)) == (7, "done\n")
        assert [client.logs(client.wait(job)) for job in jobs] == [f"{n}\n" for n in range(8)]
        assert (muster.directory / "ran").read_text() == "once\n"
        backup = muster.run("db", "backup", "--database", url, str(tmp_path / "backup"))
        assert "backed up 9 jobs" in backup.stdout
        assert "prepared statement" not in replicas.logs()
