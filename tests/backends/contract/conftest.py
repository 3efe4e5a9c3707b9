"""Drives a backend as the control loop does, with no scheduler and no store."""

import asyncio
import secrets
import time
from contextlib import ExitStack, closing

import pytest

from muster import frameworks
from muster.backends.local import host_resources
from muster.backends.local.backend import LocalBackend
from muster.home import Home
from muster.model.cluster import ClusterSpec
from muster.model.launch import SubmitContext
from muster.model.state.job import Attempt, AttemptEnded, AttemptStarted, Job, Submitter
from muster.model.views.exec import Command
from tests.support.jobs import resolved
from tests.support.kubernetes import IMAGE, OWN_KUBECONFIG, SMALL, Space, the_cluster
from tests.support.waiting import until


class Driver:
    def __init__(self, make_backend, folder):
        self.jobs = {}
        self._make_backend = make_backend
        self._shell = SubmitContext(directory=str(folder), env={"PATH": "/usr/bin:/bin"})
        self.restart()

    def restart(self):
        """Open a new backend, which knows only what a store would."""
        self.heard = []
        self.backend = self._make_backend()
        self.backend.open(self.heard.append)
        attempts = [a for job in self.jobs.values() for a in job.attempts.values()]
        self.heard += self.backend.adopt(self.jobs, attempts)
        until(self.backend.nodes, "the backend's nodes")

    def place(self, command, **fields):
        """A job's only attempt, stored but not started."""
        fields = {"command": command, "image": IMAGE, "resources": SMALL, "grace": 2} | fields
        spec = self.backend.admit(resolved(fields))
        job = Job(f"j{secrets.token_hex(3)}", spec, Submitter("ann"), "ann", time.time())
        node = next(node for node in self.backend.nodes() if node.ready and not node.cordoned)
        attempt = Attempt(job.id, "worker", 0, 1, 1, node.name, (), time.time())
        attempt.host, attempt.ports = self.backend.address(attempt, spec.roles["worker"].ports)
        job.attempts["worker", 0] = attempt
        self.backend.stage(job.id, self._shell)
        self.jobs[job.id] = job
        return attempt

    def start(self, attempt):
        self.backend.start(frameworks.launches(self.jobs[attempt.job], [attempt]))
        return attempt

    def run(self, command, **fields):
        return self.start(self.place(command, **fields))

    def reports(self, attempt, kind):
        return [news for news in self.heard if type(news) is kind and news.job == attempt.job]

    def started(self, attempt):
        return until(lambda: self.reports(attempt, AttemptStarted), "its start")[0]

    def ended(self, attempt):
        return until(lambda: self.reports(attempt, AttemptEnded), "its end")[0]

    def log(self, attempt):
        return self.backend.tail_log(attempt, 1 << 24)

    def until_logged(self, attempt, text):
        until(lambda: text in self.log(attempt), f"{text} in its log")

    def execute(self, attempt, *argv, stdin=None, tty=False):
        streams = {1: b"", 2: b""}

        async def write(stream, data):
            streams[stream] += data

        async def pieces():
            for piece in stdin:
                yield piece

        command = Command(argv, None if stdin is None else pieces(), tty)
        return asyncio.run(self.backend.execute(attempt, command, write)), streams[1], streams[2]

    def close(self):
        for job in self.jobs.values():
            for attempt in job.attempts.values():
                self.backend.stop(attempt)
                if isinstance(self.backend, LocalBackend):  # pods end with their namespace
                    self.ended(attempt)
        self.backend.close()


_GROUP = pytest.mark.xdist_group("kubernetes" if OWN_KUBECONFIG else "kubernetes-2")


@pytest.fixture(params=["local", pytest.param("kubernetes", marks=_GROUP)])
def driver(request, tmp_path):
    home = Home(tmp_path / "home")
    home.create()
    with ExitStack() as stack:
        if request.param == "local":

            def make():
                return LocalBackend(home, host_resources.detect({}))
        else:
            space = stack.enter_context(closing(Space(the_cluster(request.config))))
            from muster.backends.kubernetes.backend import KubernetesBackend

            def make():
                return KubernetesBackend(home, ClusterSpec.parse(space.settings()), space.name)

        yield stack.enter_context(closing(Driver(make, tmp_path)))
