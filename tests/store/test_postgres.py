"""What can go wrong between a server and PostgreSQL."""

import traceback
from contextlib import closing

import pytest

from muster import InvalidInput, MusterError, Unavailable
from muster.store import Commit, Store
from tests.support.postgres import PASSWORD, Postgres


def test_a_store_outlives_a_crash_and_a_freeze_of_its_database():
    with Postgres() as server, closing(Store(server.new_database())) as store:
        store.commit(Commit(estimates={"kept": 1}))
        server.stop()
        server.start()
        assert store.load().estimates == {"kept": 1}  # on a new connection, unasked

        def read_while_frozen():
            frozen = server.frozen()  # finding its processes could use up the patience
            with store.transactions.reading(timeout=1) as connection, frozen:
                connection.exec_driver_sql("SELECT 1")

        with pytest.raises(Unavailable, match="no answer for 3 seconds"):
            read_while_frozen()
        store.commit(Commit(estimates={"kept": 2}))

        server.stop()
        with pytest.raises(Unavailable, match=r"cannot write to postgresql://muster@127\.0\.0\.1"):
            store.commit(Commit(estimates={"kept": 3}))


@pytest.mark.parametrize(
    "url",
    [
        "postgresql://muster:{password}-wrong@127.0.0.1:{port}/postgres",
        "postgres://muster@127.0.0.1:{port}/absent?password={password}",
        "postgresql://muster:a@{password}@127.0.0.1:{port}/postgres",
        "postgresql://muster:a/{password}@127.0.0.1:{port}/postgres",
        "postgresql://muster:%{password}@127.0.0.1:{port}/postgres",
        "postgresql://muster:{password}@127.0.0.1:{port}/postgres?unknown=1",
    ],
)
def test_no_error_shows_the_password(postgres, url):
    with pytest.raises(MusterError) as caught:
        Store(url.format(password=PASSWORD, port=postgres.port))
    assert PASSWORD not in "".join(traceback.format_exception(caught.value))


def test_other_kinds_of_database_are_refused(postgres):
    with pytest.raises(InvalidInput, match="postgresql://"):
        Store("mysql://127.0.0.1/muster")
    with pytest.raises(Unavailable, match="encoding LATIN1"):
        Store(postgres.new_database("ENCODING 'LATIN1' TEMPLATE template0"))
