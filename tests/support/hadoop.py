"""A real Hadoop, confined to namespaces of its own."""

import ctypes
import os
import shutil
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

import httpx
import psutil
import pytest

from tests.support.waiting import until

GROUP = pytest.mark.xdist_group("hadoop")
HUB, NODES, USER = "10.202.0.1", ("10.202.0.11", "10.202.0.12"), "ann"
URL = f"http://{HUB}:8088"
SETTINGS = {"url": URL, "user": USER}

_TESTBED = Path(__file__).parents[1] / "yarn" / "testbed"
_INSTALLED = Path(os.environ.get("MUSTER_TEST_HADOOP", "/opt/muster-hadoop"))


class Hadoop:
    def __init__(self, *options, settings=()):
        if os.geteuid() or not (_INSTALLED / "ready").exists():
            pytest.skip("needs root, and the Hadoop that .ci/install-hadoop installs")
        self.directory = Path(tempfile.mkdtemp(prefix="hadoop-"))
        env = os.environ | {"TESTBED_SETTINGS": "\n".join(settings)}
        self._process = subprocess.Popen([_TESTBED, self.directory, *options], env=env)
        ready = self.directory / "ready"
        try:
            until(lambda: self._process.poll() or ready.exists(), "Hadoop", patience=240)
            assert self._process.poll() is None, "the test bed did not start"
        except BaseException:
            self.close()
            raise
        (self._first,) = psutil.Process(self._process.pid).children()

    @contextmanager
    def entered(self):
        """This thread, and all that it starts, are in the cluster's network meanwhile."""
        own, theirs = (Path(f"/proc/{who}/ns/net") for who in ("thread-self", self._first.pid))
        with own.open() as outside, theirs.open() as inside:
            assert ctypes.CDLL(None).setns(inside.fileno(), 0) == 0
            try:
                yield self
            finally:
                assert ctypes.CDLL(None).setns(outside.fileno(), 0) == 0

    def ask(self, path, method="GET", body=None, **query):
        """The ResourceManager."""
        url, params = f"{URL}/ws/v1/cluster/{path}", {"user.name": USER, **query}
        reply = httpx.request(method, url, params=params, json=body, trust_env=False, timeout=60)
        return reply.raise_for_status().json() if reply.content else None

    def applications(self, states="ACCEPTED,RUNNING"):
        return (self.ask("apps", states=states)["apps"] or {}).get("app", [])

    def hdfs(self, method, path, operation, content=None, **query):
        url = f"http://{HUB}:9870/webhdfs/v1{path}"
        options = {"trust_env": False, "timeout": 60}
        params = {"op": operation, "user.name": USER, **query}
        if (reply := httpx.request(method, url, params=params, **options)).is_redirect:
            reply = httpx.request(method, reply.headers["Location"], content=content, **options)
        return reply

    def write(self, path, content, **query):
        self.hdfs("PUT", path, "CREATE", content, **query).raise_for_status()

    def read(self, path):
        return self.hdfs("GET", path, "OPEN").raise_for_status().content

    def names(self, path):
        listed = self.hdfs("GET", path, "LISTSTATUS").json().get("FileStatuses", {})
        return [each["pathSuffix"] for each in listed.get("FileStatus", ())]

    def processes(self, word):
        """The test bed's own that have it on their command line."""
        found = []
        for process in self._first.children(recursive=True):
            try:
                found += [process] * any(word in each for each in process.cmdline())
            except psutil.Error:
                continue
        return found

    def close(self):
        inside = psutil.Process(self._process.pid).children() if not self._process.poll() else []
        self._process.kill()
        self._process.wait()
        psutil.wait_procs(inside, timeout=30)
        shutil.rmtree(self.directory, ignore_errors=True)
