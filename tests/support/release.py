"""The last release, installed from this repository's history, and then upgraded in place."""

import json
import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import httpx
import pytest

import muster
from tests.support.installation import CHECKOUT, Installation
from tests.support.ports import reserve_port

RELEASE = "54db9be"

_CALL_THE_SDK = """
import json, sys, msgspec, muster
client = muster.Client()
for line in sys.stdin:
    method, arguments, keywords = json.loads(line)
    print(msgspec.json.encode(getattr(client, method)(*arguments, **keywords)).decode(), flush=True)
"""


class Release(Installation):
    """Its Python has a copy of Muster of its own, and the tests' copy of everything else.

    `run` uses whichever Muster is installed there. `client` is the checkout's, for after `upgrade`.
    """

    def __init__(self, folder, resources, **variables):
        archive = _archive()
        super().__init__(folder, resources, **variables)
        self.env.pop("PYTHONPATH", None)
        self.port = reserve_port()
        self.python = folder / "venv" / "bin" / "python"
        self.command = str(self.python), "-P", "-m", "muster"
        venv.create(folder / "venv", symlinks=True)
        packages = Path(sysconfig.get_path("purelib", "venv", {"base": folder / "venv"}))
        # Python does not read the .pth files in these, so an editable Muster stays out of reach.
        shared = [entry for entry in sys.path if entry.endswith("-packages")]
        (packages / "dependencies.pth").write_text("\n".join(shared))
        subprocess.run(["tar", "-x", "-C", packages], input=archive, check=True)
        self.package = packages / "muster"
        self._require_own_package()

    def upgrade(self):
        """As pip does: the old files go, and the new ones take their place. Nothing is stopped."""
        # An old process may write bytecode there at any moment.
        shutil.rmtree(self.package.rename(self.package.with_name("removed")), ignore_errors=True)
        checkout = Path(muster.__file__).parent
        half_written = shutil.ignore_patterns("*.pyc.*")  # by another test's Python
        shutil.copytree(checkout, self.package, ignore=half_written, dirs_exist_ok=True)
        self._require_own_package()

    def run(self, *arguments, code=0, env=None, input=""):
        with self.spawn(*arguments, env=env, stdin=subprocess.PIPE) as child:
            output, errors = child.communicate(input)
        assert "Traceback" not in errors, errors
        assert code in (None, child.returncode), (child.returncode, output, errors)
        return subprocess.CompletedProcess(arguments, child.returncode, output, errors)

    def spawn(self, *arguments, command=None, **options):
        return super().spawn(*arguments, command=command or self.command, **options)

    def spawn_python(self, program, *arguments, **options):
        return self.spawn(*arguments, command=(self.python, "-P", "-c", program), **options)

    def simulate(self, scenario):
        """As `muster server --simulate` leaves a home, but with none of the scenario's queues."""
        self.home.create()
        (self.home.path / "scenario.yaml").write_text(scenario)

    def start_server(self):
        self.run("server", "start", "--port", str(self.port))

    @property
    def url(self):
        return f"http://127.0.0.1:{self.port}"

    def request(self, method, path, token=None, **options):
        """With no SDK in between, which would leave out what it does not know."""
        headers = {"Authorization": f"Bearer {token or self.home.token()}"}
        options = {
            "headers": headers,
            "trust_env": False,
            "verify": False,
            "timeout": 120,
        } | options
        reply = httpx.request(method, self.url + path, **options)
        assert reply.is_success, (path, reply.text)
        return reply.json()

    def get(self, path, token=None, **params):
        return self.request("GET", path, token, params=params)

    def _require_own_package(self):
        with self.spawn_python("import muster; print(muster.__path__[0])") as child:
            assert child.stdout.read() == f"{self.package}\n", child.stderr.read()


class Sdk:
    """A `Client` of the Muster that is installed now, in a process of its own. It returns JSON."""

    def __init__(self, release, **variables):
        self._process = release.spawn_python(_CALL_THE_SDK, stdin=subprocess.PIPE, env=variables)

    def __getattr__(self, method):
        def call(*arguments, **keywords):
            print(json.dumps([method, arguments, keywords]), file=self._process.stdin, flush=True)
            reply = self._process.stdout.readline()
            assert reply, self._process.stderr.read()
            return json.loads(reply)

        return call


def differences(before, after, path=""):
    """What is lost or changed from one JSON value to the other. Keys may have been added."""
    if isinstance(before, list) and isinstance(after, list) and len(before) == len(after):
        before, after = dict(enumerate(before)), dict(enumerate(after))
    if isinstance(before, dict) and isinstance(after, dict):
        return [
            difference
            for key, value in before.items()
            for difference in differences(value, after.get(key, "<missing>"), f"{path}/{key}")
        ]
    return [] if before == after else [f"{path}: {before!r} became {after!r}"]


def _archive():
    if not shutil.which("git"):
        pytest.skip("needs git, to install the last release")
    command = "git", "-C", CHECKOUT, "archive", f"{RELEASE}:src", "muster"
    done = subprocess.run(command, capture_output=True, check=False)
    if done.returncode:
        problem = done.stderr.decode().strip()
        pytest.skip(f"needs a clone whose history has the release {RELEASE} ({problem})")
    return done.stdout
