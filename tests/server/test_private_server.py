"""The server that a first command starts."""

import shutil
import socket
import sqlite3
from contextlib import closing

import psutil
import pytest

from tests.support.files import modes_below
from tests.support.installation import HOLD
from tests.support.ports import reserve_port
from tests.support.waiting import is_gone, until, written


def test_ten_first_commands_at_once_start_one_server(install):
    muster = install()
    commands = [muster.spawn("run", "--", "echo", str(n)) for n in range(10)]
    assert [(c.stdout.read(), c.wait()) for c in commands] == [(f"{n}\n", 0) for n in range(10)]
    servers = [process.pid for process in muster.processes_of("muster.server")]
    assert servers == [muster.json("server", "status")["pid"]]
    assert muster.home.server_log.read_text().count(" serves ") == 1


def test_no_other_account_can_read_anything_of_it(install):
    muster = install()
    muster.run("run", "--", "echo", "private", umask=0)
    assert muster.home.path.stat().st_mode & 0o077 == 0
    modes = modes_below(muster.home.path)
    assert {"token", "muster.db"} <= {path.name for path in modes}
    assert [path for path, mode in modes.items() if mode & 0o077] == []


def test_it_listens_on_loopback_only(muster):
    sockets = psutil.Process(muster.client.server().pid).net_connections()
    assert [s.laddr.ip for s in sockets if s.status == psutil.CONN_LISTEN] == ["127.0.0.1"]


def test_a_home_that_others_can_change_is_refused(install):
    muster = install()
    muster.home.path.mkdir()
    muster.home.path.chmod(0o777)
    assert "other accounts can change" in muster.run("ls", code=1).stderr


def test_stop_leaves_tasks_running_and_start_takes_the_same_address(install):
    muster = install()
    assert muster.json("server", "status", code=1)["running"] is False
    muster.run("server", "start", "--port", str(reserve_port()))
    job = muster.submit(f"echo $$ > pid; {HOLD}")
    task, before = int(written(muster.directory / "pid")), muster.json("server", "status")

    muster.run("server", "stop")
    until(lambda: is_gone(before["pid"]))
    assert not is_gone(task)
    assert muster.json("server", "start")["url"] == before["url"]
    muster.release()
    assert muster.wait(job).state == "succeeded"


def test_whoever_takes_a_dead_servers_port_is_sent_nothing(install):
    muster = install()
    muster.run("server", "start", "--port", str(port := reserve_port()))
    muster.kill_server()
    with socket.create_server(("127.0.0.1", port)) as squatter:
        squatter.setblocking(False)
        assert muster.run("run", "--", "echo", "moved").stdout == "moved\n"
        with pytest.raises(BlockingIOError):
            squatter.accept()


def test_a_second_server_in_the_foreground_is_refused(muster):
    assert f"process {muster.client.server().pid}" in muster.run("server", code=2).stderr


def test_a_client_with_a_url_needs_the_token(muster):
    remote = {"MUSTER_URL": muster.json("server", "start")["url"], "MUSTER_HOME": "/nonexistent"}
    assert "set MUSTER_TOKEN" in muster.run("ls", env=remote, code=1).stderr
    muster.run("ls", env=remote | {"MUSTER_TOKEN": muster.home.token()})


def test_changed_resources_are_pointed_out(muster):
    muster.run("server", "start")
    said = muster.run("nodes", env={"MUSTER_LOCAL_RESOURCES": "cpu=99"}).stderr
    assert "muster server stop" in said


def test_it_ends_when_its_home_is_deleted(install):
    muster = install()
    muster.run("server", "start")
    while muster.home.path.exists():  # the server may add a file meanwhile
        shutil.rmtree(muster.home.path, ignore_errors=True)
    until(lambda: not muster.processes(), "the server and its launcher to end")


def test_a_database_from_a_newer_muster_is_refused_untouched(install):
    muster = install()
    muster.run("run", "--", "true")
    muster.run("server", "stop")
    with closing(sqlite3.connect(muster.home.database)) as database, database:
        database.execute("UPDATE alembic_version SET version_num = '9999'")
    before = muster.home.database.read_bytes()
    assert "newer Muster" in muster.run("ls", code=1).stderr
    assert muster.home.database.read_bytes() == before


def test_a_damaged_database_is_named(install):
    muster = install()
    muster.home.create()
    muster.home.database.write_bytes(b"not a database" * 100)
    assert f"cannot read {muster.home.database}" in muster.run("ls", code=1).stderr
