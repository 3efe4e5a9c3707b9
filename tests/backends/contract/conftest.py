"""Drives a backend as the control loop does, with no scheduler and no store."""

import asyncio
import hashlib
import io
import secrets
import tarfile
import time
from contextlib import ExitStack, closing

import pytest

from muster import frameworks
from muster.backends import registry
from muster.backends.router import BackendRouter
from muster.home import Home
from muster.model.cluster import ClusterSpec
from muster.model.launch import SubmitContext
from muster.model.node import Node
from muster.model.resources import Resources
from muster.model.state.job import (
    Attempt,
    AttemptEnded,
    AttemptStarted,
    AttemptState,
    Job,
    Submitter,
)
from muster.model.views.exec import Command
from tests.support import hadoop
from tests.support.backends import services_in
from tests.support.jobs import resolved
from tests.support.kubernetes import IMAGE, OWN_KUBECONFIG, SMALL, Space, the_cluster
from tests.support.slurm import Slurm
from tests.support.waiting import until


class Driver:
    def __init__(self, make_backend, services, directory):
        self.jobs = {}
        self.directory = directory
        self._make_backend = make_backend
        self._services = services
        self._shell = SubmitContext(directory=str(directory), env={"PATH": "/usr/bin:/bin"})
        self.restart()

    def restart(self):
        """Open a new backend, which knows only what a store would."""
        self.heard = []
        self.backend = self._make_backend(self._services)
        self.backend.open(self.heard.append)
        attempts = [a for job in self.jobs.values() for a in job.attempts.values()]
        self.heard += self.backend.adopt(self.jobs, attempts)
        until(self.backend.nodes, "the backend's nodes")

    def place(self, command, **fields):
        """A job's only attempt, stored but not started."""
        fields = {"command": command, "image": IMAGE, "resources": SMALL, "grace": 2} | fields
        if self.backend.capabilities.places_tasks:
            del fields["image"]
        spec = self.backend.admit(resolved(fields), "q", [self.backend])
        job = Job(f"j{secrets.token_hex(3)}", spec, Submitter("ann"), "ann", time.time())
        node = next(node for node in self.backend.nodes() if node.ready and not node.cordoned)
        attempt = Attempt(job.id, "worker", 0, 1, 1, node.name, (), time.time())
        attempt.backend, attempt.capabilities = node.backend, self.backend.capabilities
        attempt.host, attempt.ports = self.backend.address(attempt, spec.roles["worker"].ports)
        job.attempts["worker", 0] = attempt
        BackendRouter(self._services, self.backend).stage(job.id, spec, self._shell)
        self.jobs[job.id] = job
        return attempt

    def place_exiting(self, code):
        """One that prints a line and exits, or is simulated to."""
        script = {"SIMULATE_RUNS": "0.1s", "SIMULATE_EXIT_CODE": str(code)}
        return self.place(f"echo ran; exit {code}", env=script)

    def upload(self, name, content):
        """Later jobs come with a snapshot that has this file, which their directory lacks."""
        with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w:gz") as archive:
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
        digest = hashlib.sha256(packed.getvalue()).hexdigest()
        with self._services.code.receiving(digest) as file:
            file.write(packed.getvalue())
        self._shell = self._shell.model_copy(update={"code": digest})

    def store_start(self, attempt):
        attempt.state, attempt.started_at = AttemptState.RUNNING, self.started(attempt).at

    def start(self, attempt):
        self.backend.start(frameworks.launches(self.jobs[attempt.job], [attempt]))
        return attempt

    def run(self, command, **fields):
        return self.start(self.place(command, **fields))

    def reports(self, attempt, kind):
        return [event for event in self.heard if type(event) is kind and event.job == attempt.job]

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
                if not self.backend.capabilities.needs_image:  # pods end with their namespace
                    self.ended(attempt)
        self.backend.close()


_GROUP = pytest.mark.xdist_group("kubernetes" if OWN_KUBECONFIG else "kubernetes-2")
_SLURM_GROUP = pytest.mark.xdist_group("slurm-contract")
_REAL = ["local", pytest.param("kubernetes", marks=_GROUP)]


@pytest.fixture(scope="module")
def slurm():
    with Slurm() as started:
        yield started


_PLACING = [pytest.param("slurm", marks=_SLURM_GROUP), pytest.param("yarn", marks=hadoop.GROUP)]


@pytest.fixture(params=[*_REAL, "simulated", *_PLACING])
def driver(request, tmp_path):
    yield from _drive(request, tmp_path)


@pytest.fixture(params=_REAL)
def real_driver(request, tmp_path):
    """For what only a process can show."""
    yield from _drive(request, tmp_path)


def _drive(request, tmp_path):
    home = Home(tmp_path / "home")
    home.create()
    with ExitStack() as stack:
        if request.param == "local":
            make = registry.local_backend(home, {})
        elif request.param == "simulated":

            def make(_services):
                return registry.simulated_backend(home, [Node("n", Resources({"cpu": 4000}))])
        elif request.param == "slurm":
            path = request.getfixturevalue("slurm").path_with_ssh()
            request.getfixturevalue("monkeypatch").setenv("PATH", path)

            def make(services):
                spec = ClusterSpec.parse({"name": "hpc", "slurm": {"ssh": "login"}})
                return registry.cluster_backend(spec)(services, spec, tmp_path.name)
        elif request.param == "yarn":
            request.getfixturevalue("hadoop")

            def make(services):
                spec = ClusterSpec.parse({"name": "hadoop", "yarn": hadoop.SETTINGS})
                return registry.cluster_backend(spec)(services, spec, tmp_path.name)
        else:
            space = stack.enter_context(closing(Space(the_cluster(request.config))))

            def make(services):
                spec = ClusterSpec.parse(space.settings())
                return registry.cluster_backend(spec)(services, spec, space.name)

        yield stack.enter_context(closing(Driver(make, services_in(home), tmp_path)))
