"""A home that several hosts use, that loses its files, or whose server or clock misbehaves."""

import os
import shutil
import signal
import subprocess
from types import SimpleNamespace

import pytest

from muster import Unavailable
from muster import home as homes
from muster.home import Home
from tests.support.installation import COMMAND, HOLD
from tests.support.waiting import until

# The server's wall clock is ahead by as many seconds as the file says.
STEPPED = """
    import os, time
    real = time.time
    time.time = lambda: real() + float(os.readlink({!r}))
"""


def test_a_second_host_gets_a_server_of_its_own_and_stops_only_that(install):
    muster = install()
    held = muster.until_state(muster.submit(HOLD), "running")
    script = """hostname other; "$@" run -- echo there; "$@" ls --json | grep -c '"id"'
        "$@" server stop"""
    elsewhere = "unshare", "--uts", "--pid", "--fork", "--mount-proc", "--map-root-user"
    if subprocess.run([*elsewhere, "true"], check=False).returncode:
        pytest.skip("needs the right to make namespaces")
    other = muster.spawn("sh", "-c", script, "sh", *COMMAND, command=elsewhere)
    pid = muster.home.running_server().pid

    assert other.communicate()[0].split("\n")[:2] == ["there", "1"]
    assert (muster.home.path / "hosts/other/muster.db").exists()
    assert (muster.home.running_server().pid, muster.client.status(held).state) == (pid, "running")


@pytest.mark.parametrize("on_network", [True, False])
def test_a_new_host_name_means_another_machine_only_on_a_network_disk(
    tmp_path, monkeypatch, on_network
):
    def home_on(host):
        monkeypatch.setattr(os, "uname", lambda: SimpleNamespace(nodename=host))
        (home := Home.of_this_host(tmp_path)).create()
        return home.path

    monkeypatch.setattr(homes, "_is_on_network", lambda _: on_network)
    second = tmp_path / "hosts/b" if on_network else tmp_path
    assert [home_on(host) for host in "abab"] == [tmp_path, second, tmp_path, second]


@pytest.mark.parametrize("name", ["muster.db", "muster.db-wal"])
def test_no_job_is_acknowledged_into_a_deleted_database(install, name):
    muster = install()
    muster.finish("true")
    (muster.home.path / name).unlink()
    assert "was deleted or replaced" in muster.run("run", "-d", "--", "true", code=None).stderr


def test_no_job_is_acknowledged_into_a_deleted_home(install):
    muster = install()
    muster.finish("true")
    url, token = muster.home.running_server().url, muster.home.token()
    shutil.rmtree(muster.home.path)
    with type(muster._client)(url, token, patience=1) as client, pytest.raises(Unavailable):
        client.submit(command="true", directory=muster.directory)


def test_a_deleted_token_is_named_with_the_fix(install):
    muster = install()
    muster.finish("true")
    (muster.home.path / "token").unlink()
    assert "muster server stop" in muster.run("ls", code=None).stderr
    muster.run("server", "stop")
    assert len(muster.json("ls")) == 1


def test_a_command_says_that_the_server_has_stalled_and_goes_on_once_it_has_not(install):
    muster = install()
    muster.finish("true")
    os.kill(pid := muster.home.running_server().pid, signal.SIGSTOP)
    command = muster.spawn("ls")
    assert f"the server (process {pid}) does not answer" in command.stderr.readline()
    os.kill(pid, signal.SIGCONT)
    assert "succeeded" in command.communicate()[0]


@pytest.mark.parametrize("while_down", [False, True])
def test_a_step_of_the_clock_ends_no_job_and_delays_no_schedule(install, tmp_path, while_down):
    def step_to(seconds):
        if while_down and muster.home.running_server():
            muster.kill_server()
        (tmp_path / "new").symlink_to(str(seconds))
        (tmp_path / "new").replace(tmp_path / "offset")

    muster = install()
    muster.env["PYTHONPATH"] = str(muster.directory)
    muster.write("sitecustomize.py", STEPPED.format(str(tmp_path / "offset")))
    step_to(0)
    job = muster.until_state(muster.submit(HOLD, timeout="1h"), "running")
    step_to(86400)
    muster.submit("true", name="tick", schedule="*/5 * * * *")
    [ahead] = muster.client.schedules()
    assert muster.client.status(job).state == "running"
    step_to(0)
    until(lambda: (ahead.next_at - muster.client.schedules()[0].next_at).total_seconds() > 80000)
    muster.release()
    assert muster.wait(job).state == "succeeded"
