"""Unix accounts that exist only in a mount namespace, so the machine's own stay as they are."""

import os
import shlex
import shutil
import stat
import subprocess
import sys
import tempfile
from pathlib import Path

import msgspec
import pytest

from muster.model.views.errors import ErrorReply
from tests.support.installation import CHECKOUT

UIDS = {"ann": 61001, "bob": 61002, "cy": 61003, "dee": 61004, "eli": 61005, "printer": 901}
TEAM = 61100  # a further group of ann's


class Machine:
    def __init__(self):
        if os.getuid() or subprocess.run(["unshare", "--mount", "true"]).returncode:
            pytest.skip("needs root, and the right to make a mount namespace")
        self.root = Path(tempfile.mkdtemp(prefix="muster-accounts-", dir="/tmp"))
        self.root.chmod(0o755)
        for name, uid in UIDS.items():
            self.home(name).mkdir(mode=0o700)
            os.chown(self.home(name), uid, uid)
        self.set_accounts(UIDS)
        (self.root / "group").write_text(f"root:x:0:\nteam:x:{TEAM}:ann\n")
        binds = [("mount", "--bind", self.root / f, f"/etc/{f}") for f in ("passwd", "group")]
        lines = [shlex.join(map(str, line)) for line in (*binds, *self._python_for_all())]
        script = " && ".join([*lines, 'exec "$@"'])
        self.command = "unshare", "--mount", "sh", "-c", script, "sh"

    def home(self, name):
        return self.root / name

    def set_accounts(self, uids):
        lines = [f"{name}:x:{uid}:{uid}::{self.home(name)}:/bin/sh\n" for name, uid in uids.items()]
        (self.root / "passwd").write_text("root:x:0:0::/root:/bin/sh\n" + "".join(lines))

    def close(self):
        shutil.rmtree(self.root)

    def _python_for_all(self):
        """A closed folder with Python or Muster in it gives way to an open one with only them."""
        closed = {}
        for needed in dict.fromkeys(map(Path, (sys.base_prefix, sys.prefix, CHECKOUT))):
            above = [each for each in needed.parents if not each.stat().st_mode & stat.S_IXOTH]
            if above:
                view = closed.setdefault(above[-1], self.root / f"view-{len(closed)}")
                (inside := view / needed.relative_to(above[-1])).mkdir(parents=True, exist_ok=True)
                yield "mount", "--bind", needed, inside
        for folder, view in closed.items():
            yield "mount", "--rbind", view, folder


class User:
    """One of the accounts, signed in to a server that runs on the machine."""

    def __init__(self, server, machine, name, *groups):
        self.token, self.home, self.uid = (
            server.token(name, *groups),
            machine.home(name),
            UIDS[name],
        )
        self.client = server.client(self.token)
        self._server = server
        self._env = {**server.installation.mark, "PATH": server.installation.env["PATH"]}

    def submit(self, command=None, *, shell=None, directory=None, **fields):
        """Not through the SDK, which would send the test's own variables."""
        place = {"directory": str(directory or self.home), "env": self._env | (shell or {})}
        body = {"job": fields | ({"command": command} if command else {}), "shell": place}
        reply = self._server.request(self.token, "POST", "/v1/jobs", json=body)
        if reply.is_error:
            raise msgspec.json.decode(reply.content, type=ErrorReply).exception()
        return self.client.status(reply.json()["id"])

    def finish(self, command=None, **fields):
        return self.client.wait(self.submit(command, **fields), timeout=240)

    def output(self, command, **fields):
        job = self.finish(command, **fields)
        assert job.state == "succeeded", (job.reason, self.client.logs(job))
        return self.client.logs(job)

    def write(self, name, text):
        (path := self.home / name).write_text(text)
        os.chown(path, self.uid, self.uid)
        return path
