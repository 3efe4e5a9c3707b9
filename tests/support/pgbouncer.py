"""A real PgBouncer on loopback, which lends a session for one transaction at a time."""

import shutil
import subprocess
from contextlib import contextmanager, suppress

import psycopg
import pytest

from tests.support.ports import reserve_port
from tests.support.postgres import PASSWORD
from tests.support.waiting import until

_SETTINGS = """
[databases]
* = host=127.0.0.1 port={upstream}
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = {port}
unix_socket_dir =
auth_type = scram-sha-256
auth_file = {users}
pool_mode = transaction
default_pool_size = {sessions}
server_round_robin = 1
"""


@contextmanager
def pooled_database(postgres, sessions):
    """The URL of an empty database behind a pool of this many sessions."""
    if (program := shutil.which("pgbouncer") or shutil.which("/usr/sbin/pgbouncer")) is None:
        pytest.skip("PgBouncer is not installed; .ci/install-pgbouncer installs it")
    port = reserve_port()
    users, settings, log = (postgres.folder / f"{port}.{end}" for end in ("users", "ini", "log"))
    users.write_text(f'"muster" "{PASSWORD}"\n')
    settings.write_text(
        _SETTINGS.format(upstream=postgres.port, port=port, users=users, sessions=sessions)
    )
    for file in (users, settings):
        file.chmod(0o644)
    url = postgres.url(postgres.new_database().rpartition("/")[2], port)

    def answers():
        assert process.poll() is None, log.read_text()
        with suppress(psycopg.OperationalError), psycopg.connect(url):
            return True
        return False

    with (
        log.open("w") as errors,
        subprocess.Popen([program, settings], stderr=errors, **postgres.account) as process,
    ):
        try:
            until(answers, "PgBouncer to start")
            yield url
        finally:
            process.kill()
