"""`container`, against a stand-in engine, and against Podman as far as it runs without cgroups."""

import json
import os
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

import psutil
import pytest

from muster import InvalidInput
from muster.backends.local import container
from muster.backends.local.messages import ContainerConfig, TaskConfig
from muster.backends.local.record import Record, Slot
from tests.support.installation import HOLD
from tests.support.waiting import until, written

RUN = ("run", "--image", "known", "--container", "docker")


class Engine:
    def __init__(self, muster, directory):
        self._muster, self.state = muster, directory / "state"
        self.state.mkdir()
        script = Path(__file__).with_name("engine.py")
        (directory / "docker").write_text(f'#!/bin/sh\nexec {sys.executable} -IS {script} "$@"\n')
        (directory / "docker").chmod(0o755)
        self.env = {"PATH": f"{directory}:{muster.env['PATH']}", "ENGINE_STATE": str(self.state)}

    def run(self, *arguments, env=None, **options):
        mark = [f"--env={name}" for name in self._muster.mark]
        return self._muster.run(*RUN, *mark, *arguments, env=self.env | (env or {}), **options)

    def start(self, *arguments):
        return self._muster.client.status(self.run("-d", *arguments).stdout.strip())

    def containers(self):
        return list(self.state.iterdir())


@pytest.fixture
def docker(muster, tmp_path_factory):
    probe = ("bwrap", "--dev-bind", "/", "/", "--unshare-pid", "--proc", "/proc", "true")
    if not shutil.which("bwrap") or subprocess.run(probe, capture_output=True).returncode:
        pytest.skip("needs bubblewrap, and the right to make namespaces: run .ci/install-data")
    engine = Engine(muster, tmp_path_factory.mktemp("engine"))
    yield engine
    muster.cancel_all()
    assert engine.containers() == []


def test_it_has_the_directory_variables_data_and_exit_code_of_a_plain_task(muster, docker):
    muster.client.set_secret("boxed", "value 7c1d")
    source = muster.write("../outside, the folder.txt", "input").resolve()
    script = """echo "$1|$A|$MUSTER_RANK|$OF_SHELL|$CUDA_VISIBLE_DEVICES|$(cat "$MUSTER_INPUT_I")"
        echo "$TOKEN" >"$MUSTER_OUTPUT_O/f"; : >"$MUSTER_CHECKPOINT_DIR/c"; ls /etc 2>/dev/null
        (echo >>"$MUSTER_INPUT_I") 2>/dev/null || echo read-only"""
    flags = ("-e", "A=a b", "--secret", "TOKEN=boxed", "--input", f"i={source}", "--output", "o=o")

    done = docker.run(*flags, "--", "sh", "-c", script, "sh", "$HOME *", env={"OF_SHELL": "x"})
    docker.run("--", "sh", "-c", "exit 125", code=125)

    assert done.stdout.startswith("$HOME *|a b|0|||input\nread-only\n")
    assert (muster.directory / "o/f").read_text() == "value 7c1d\n"
    assert "exited with code 125" in muster.client.status("sh").reason


def test_its_port_gpus_and_limit_reach_the_engine_and_no_secret_does(muster, docker):
    muster.client.set_secret("boxed", "value 7c1d")
    tell = f"echo $MUSTER_PORT_A $CUDA_VISIBLE_DEVICES >told; {HOLD}"
    other = muster.submit(HOLD, resources={"gpu": 1})
    muster.until_state(other, "running")
    flags = ("--port", "a", "--gpu", "2", "--memory", "1Gi", "--secret", "TOKEN=boxed")

    docker.start(*flags, "--", "sh", "-c", tell)
    port, visible = written(muster.directory / "told").split()

    [options] = [json.loads((each / "options").read_text()) for each in docker.containers()]
    assert (options["network"], options["memory"], visible) == ("host", str(2**30), "0,1")
    assert options["gpus"] == '"device=1,2"'
    assert f"MUSTER_PORT_A={port}" in options["env"]
    assert "TOKEN" in options["env"]
    assert "7c1d" not in json.dumps(options)


def test_stopping_gives_every_process_its_time_and_then_ends_it(muster, docker):
    muster.write("save.sh", f"trap 'sleep 0.3; echo >saved; exit' TERM; echo >began; {HOLD}")
    stubborn = "(trap '' TERM; echo >ignoring; exec setsid sleep 600) &"
    job = docker.start("--grace", "8", "--", "sh", "-c", f"{stubborn} sh save.sh; echo >went-on")
    written(muster.directory / "began")
    written(muster.directory / "ignoring")

    assert muster.wait(muster.client.cancel(job)).state == "cancelled"

    assert (muster.directory / "saved").exists()
    assert not (muster.directory / "went-on").exists()
    until(lambda: not muster.task_processes(job), "the container's processes to end")


def test_exec_runs_inside_the_container(muster, docker):
    job = docker.start("--", "sh", "-c", f"echo >began; {HOLD}")
    written(muster.directory / "began")

    done = muster.run("exec", job.id, "--", "sh", "-c", "ls began; test -e /etc", code=1)

    assert done.stdout == "began\n"


def test_memory_is_enforced_even_where_the_engine_has_no_cgroups(muster, docker):
    job = docker.start("--memory", "30Mi", "--", "sh", "-c", f"x=$(seq 9000000); {HOLD}")

    assert "over its stated 30Mi" in muster.wait(job).reason


def test_a_kill_by_the_engines_limit_is_told_as_such(muster, docker):
    job = docker.start("--", "sh", "-c", f"echo >began; {HOLD}; exit 137")
    written(muster.directory / "began")

    (docker.containers()[0] / "out-of-memory").touch()
    muster.release()

    assert "ran out of memory" in muster.wait(job).reason


def test_a_container_whose_supervisor_was_killed_goes_before_the_next_starts(muster, docker):
    job = docker.start("--", "sh", "-c", f"echo >began.$MUSTER_ATTEMPT; {HOLD}")
    written(muster.directory / "began.1")

    with Record(muster.home.jobs / job.id / "worker-0.1") as record:
        psutil.Process(record.read(Slot.CLAIM)["supervisor"]).kill()
    written(muster.directory / "began.2")

    assert [each.name for each in docker.containers()] == [f"muster-{job.id}-worker-0-2"]


def test_a_missing_image_command_or_engine_is_named(muster, docker):
    image = docker.run("--image", "other", "--", "true", code=125).stderr
    command = docker.run("--retries", "1", "--", "no-such-program", code=127).stderr
    engine = muster.run(*RUN, "--", "true", env={"PATH": "/nowhere"}, code=2).stderr

    assert "could not start its container: docker: pull access denied for other" in image
    assert "could not start: command not found: 'no-such-program'" in command
    assert "--container: there is no docker on the PATH" in engine
    with pytest.raises(InvalidInput, match="container: needs an image"):
        muster.submit("true", container="auto")


@pytest.fixture
def podman(tmp_path):
    """Real Podman, with storage of its own, no cgroups, and an empty image made from nothing."""
    if not (shutil.which("podman") and shutil.which("crun")):
        pytest.skip("needs Podman and crun: run .ci/install-data")
    (tmp_path / "containers.conf").write_text(
        f"""
        containers.cgroups = "disabled"
        engine = {{runtime = "crun", cgroup_manager = "cgroupfs", events_logger = "none", \
            lock_type = "file", tmp_dir = "{tmp_path}/tmp"}}
        network.network_config_dir = "{tmp_path}/networks"
        """
    )
    with tempfile.TemporaryDirectory() as run:  # Podman wants a short path
        storage = f'[storage]\ndriver="vfs"\ngraphroot="{tmp_path}/graph"\nrunroot="{run}"\n'
        (tmp_path / "storage.conf").write_text(storage)
        env = os.environ | {
            "CONTAINERS_CONF": str(tmp_path / "containers.conf"),
            "CONTAINERS_STORAGE_CONF": str(tmp_path / "storage.conf"),
        }

        def call(*words, **variables):
            done = subprocess.run(
                ["podman", *words], env=env | variables, capture_output=True, text=True
            )
            assert done.returncode == 0, done.stderr
            return done.stdout

        with tarfile.open(tmp_path / "image.tar", "w") as image:
            image.add(tmp_path / "storage.conf", "file")
        call("import", str(tmp_path / "image.tar"), "localhost/empty:1")
        yield call


def test_podman_makes_of_the_arguments_the_container_that_is_meant(podman, tmp_path):
    odd = tmp_path / 'a, b: "c"'
    odd.mkdir()
    wanted = ContainerConfig("podman", "localhost/empty:1", [str(odd)], [__file__], gpus=[])
    config = TaskConfig(
        "job-a-0-1", str(tmp_path), "", "", ["--go"], {"A": "1=2"}, 2**26, None, 1, 0
    )
    kind = {"podman": True, "rootless": os.getuid() != 0}
    _, *words = container.Container(config, wanted).arguments(
        str(tmp_path), 0o22, ["TOKEN"], **kind
    )

    podman("create", *words, TOKEN="two\nlines")

    [made] = json.loads(podman("inspect", "muster-job-a-0-1"))
    mounts = {mount["Destination"]: mount["RW"] for mount in made["Mounts"]}
    assert mounts == {str(tmp_path): True, str(odd): True, __file__: False}
    assert {"A=1=2", "TOKEN=two\nlines"} <= set(made["Config"]["Env"])
    assert (made["Path"], made["Args"][-1]) == ("/bin/sh", "--go")
    assert made["Config"]["WorkingDir"] == str(tmp_path)
    assert (made["HostConfig"]["NetworkMode"], made["HostConfig"]["Memory"]) == ("host", 2**26)
