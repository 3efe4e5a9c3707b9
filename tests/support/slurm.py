"""A real Slurm, confined to namespaces of its own."""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import psutil
import pytest

from tests.support.waiting import until

_TESTBED = Path(__file__).parents[1] / "slurm" / "testbed"


class Slurm:
    def __init__(self, *settings):
        if os.geteuid() or not shutil.which("slurmd", path="/usr/sbin"):
            pytest.skip("needs root, and the Slurm that .ci/install-slurm installs")
        self.directory = Path(tempfile.mkdtemp(prefix="slurm-"))
        self.directory.chmod(0o755)
        env = os.environ | {"TESTBED_SETTINGS": "\n".join(settings)}
        self._process = subprocess.Popen([_TESTBED, self.directory], env=env)
        until(lambda: self._process.poll() or (self.directory / "ready").exists(), "Slurm")
        assert self._process.poll() is None, "the test bed did not start"
        (first,) = psutil.Process(self._process.pid).children()
        self.enter = ["nsenter", f"--target={first.pid}", "--net", "--mount", "--uts", "--pid"]

    def run(self, *command, directory="/", check=True, **options):
        """On the login node."""
        words = [*self.enter, "env", f"--chdir={directory}", *map(str, command)]
        done = subprocess.run(words, capture_output=True, text=True, check=False, **options)
        assert not (check and done.returncode), (command, done.stdout, done.stderr)
        return done

    def path_with_ssh(self):
        """A PATH whose `ssh` is the system's, with a configuration that knows the host `login`."""
        (folder := self.directory / "bin").mkdir(exist_ok=True)
        ssh, config = shutil.which("ssh", path=os.defpath), self.directory / "ssh_config"
        (folder / "ssh").write_text(f'#!/bin/sh\nexec {ssh} -F {config} "$@"\n')
        (folder / "ssh").chmod(0o755)
        return f"{folder}:{os.environ['PATH']}"

    def __enter__(self):
        return self

    def __exit__(self, *_):
        inside = psutil.Process(self._process.pid).children()
        self._process.kill()
        self._process.wait()
        psutil.wait_procs(inside, timeout=30)
        shutil.rmtree(self.directory, ignore_errors=True)
