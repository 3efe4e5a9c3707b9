"""A real Muster in a folder of its own, driven as a user would drive it."""

import json
import os
import subprocess
import sys
import textwrap
from contextlib import suppress
from pathlib import Path

import psutil

import muster
from muster.home import Home
from tests.support.waiting import is_gone, kill, until

CHECKOUT = Path(__file__).parents[2]
COMMAND = (sys.executable, "-P", "-m", "muster")
HOLD = "until [ -e release ]; do sleep 0.05; done"  # keeps a task running until `release()`

_OWNER = "TEST_INSTALLATION"  # inherited by every server, supervisor and task
_UNFINISHED = ("queued", "starting", "running")


class Installation:
    def __init__(self, folder, resources, **variables):
        self.directory = folder / "work"
        self.directory.mkdir()
        self.mark = {_OWNER: str(folder)}
        self.env = _clean_environment() | {
            "MUSTER_HOME": str(folder / "home"),
            "MUSTER_LOCAL_RESOURCES": resources,
            **self.mark,
            **variables,
        }
        self.home = Home(Path(self.env["MUSTER_HOME"]))
        self._client = muster.Client(home=self.home.path)
        self._children = []

    def run(self, *arguments, command=COMMAND, code=0, env=None, text=True, **options):
        """Run a command, and check its exit code and that it printed no traceback of its own."""
        done = subprocess.run(
            [*command, *arguments],
            cwd=self.directory,
            env=self.env | (env or {}),
            capture_output=True,
            text=text,
            check=False,
            **({"stdin": subprocess.DEVNULL} if "input" not in options else {}) | options,
        )
        errors = done.stderr if text else done.stderr.decode(errors="replace")
        assert not any(line.startswith("Traceback") for line in errors.splitlines()), errors
        assert code in (None, done.returncode), (done.returncode, done.stdout[-3000:], errors)
        return done

    def json(self, *arguments, **options):
        return json.loads(self.run(*arguments, "--json", **options).stdout)

    def spawn(self, *arguments, command=COMMAND, env=None, **options):
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        child = subprocess.Popen(
            [*command, *arguments],
            cwd=self.directory,
            env=self.env | (env or {}),
            text=True,
            **pipes | options,
        )
        self._children.append(child)
        return child

    @property
    def client(self):
        if self.home.running_server() is None:
            self.run("server", "start")  # with this installation's variables, not the test's
        return self._client

    def submit(self, command=None, *, env=None, **fields):
        env = {**self.mark, "PATH": self.env["PATH"], **(env or {})}
        return self.client.submit(command=command, directory=self.directory, env=env, **fields)

    def finish(self, command=None, **fields):
        return self.wait(self.submit(command, **fields))

    def wait(self, job):
        return self.client.wait(job, timeout=240)

    def until_state(self, job, state):
        until(lambda: self.client.status(job).state == state, f"a {state} job")
        return self.client.status(job)

    def write(self, name, text):
        path = self.directory / name
        path.write_text(textwrap.dedent(text).lstrip("\n"))
        return path

    def release(self):
        (self.directory / "release").touch()

    def kill_server(self):
        """A client that is running may start the next one at once."""
        kill(pid := self.home.running_server().pid)
        until(lambda: not (card := self.home.running_server()) or card.pid != pid, "its lock")

    def processes(self, wanted=lambda _: True):
        """All that it started and that still lives. One may end while `wanted` looks at it."""
        found = []
        for process in psutil.process_iter():
            with suppress(psutil.Error, OSError):
                ours = self.mark.items() <= process.environ().items()
                if ours and wanted(process) and not is_gone(process.pid):
                    found.append(process)
        return sorted(found, key=lambda process: (process.create_time(), process.pid))

    def task_processes(self, job):
        return self.processes(lambda process: process.environ().get("MUSTER_JOB") == job.id)

    def processes_of(self, program):
        return self.processes(lambda process: program in process.cmdline())

    def cancel_all(self):
        if self.home.running_server():
            for job in [self._client.cancel(job) for job in self._client.jobs(state=_UNFINISHED)]:
                self.wait(job)

    def kill_everything(self):
        def kill_the_rest():
            left = self.processes()  # oldest first, so that none sees its child die
            for process in left:
                with suppress(psutil.Error):
                    process.kill()
            return not left

        until(kill_the_rest, "the installation's processes to end")

    def _kill_unmarked_server(self):
        """The SDK starts one with the test's own variables if it finds the last one just gone."""
        for process in psutil.process_iter():
            with suppress(psutil.Error, OSError):
                if process.environ().get("MUSTER_HOME") == str(self.home.path):
                    process.kill()

    def close(self):
        self._client.close()
        self.kill_everything()
        self._kill_unmarked_server()
        for child in self._children:
            with child:  # closes its pipes and reaps it
                pass


def _clean_environment():
    dropped = ("MUSTER_", "CUDA_", "PYTHONDONTWRITEBYTECODE", "PYTHONUNBUFFERED", "PYTHONPATH")
    env = {name: value for name, value in os.environ.items() if not name.startswith(dropped)}
    env["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{env['PATH']}"
    if entries := os.environ.get("PYTHONPATH"):
        absolute = (str(Path(entry).absolute()) for entry in entries.split(os.pathsep))
        env["PYTHONPATH"] = os.pathsep.join(absolute)
    return env
