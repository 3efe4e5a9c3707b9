"""The supervisor's end of the talk with a task's stager."""

from __future__ import annotations

import json
import os
import signal
import subprocess
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

from muster.backends.local.accounts import UnixAccount, for_helper
from muster.staging.protocol import Reply, Request

# The shell exits at once. That leaves the stager outside the task's tree of processes, so it is
# not charged to the task's memory, and lives on to save checkpoints when the task is stopped.
_DETACH = 'exec 3<&0; "$@" <&3 3<&- &'

Problem = tuple[Reply, str]


class StagerHandle:
    """Make it before the supervisor starts to adopt orphans."""

    def __init__(
        self,
        plan: Any,
        env: Mapping[str, str],
        umask: int,
        say: Callable[[str], None],
        account: UnixAccount | None,
    ) -> None:
        self.asked: Request | None = None  # until it has been answered
        self.problem: Problem | None = None  # of the last answer
        self.gone = False
        self._say = say
        self._unread = b""
        self._shell = subprocess.Popen(
            ["/bin/sh", "-c", _DETACH, "sh", sys.executable, "-P", "-m", "muster.staging", "local"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            start_new_session=True,
            **for_helper(account),
        )
        self._shell.wait()
        self._send(json.dumps({"work": plan, "env": env, "umask": umask}))

    def fileno(self) -> int:
        assert self._shell.stdout is not None
        return self._shell.stdout.fileno()

    def ask(self, request: Request) -> None:
        if not self.gone:
            self.asked, self.problem = request, None
            self._send(request)

    def listen(self) -> None:
        """Call when there is something to read."""
        if not (data := os.read(self.fileno(), 1 << 16)):
            self.gone, self.asked = True, None
            self.problem = Reply.FAILED, "the process that moves its data died"
            return
        *lines, self._unread = (self._unread + data).split(b"\n")
        for line in lines:
            self._take(line.decode(errors="replace"))

    def close(self) -> None:
        if not self.gone:
            with suppress(OSError):
                os.killpg(self._shell.pid, signal.SIGKILL)
            self.gone = True

    def _take(self, line: str) -> None:
        word, _, rest = line.partition(" ")
        if word not in (Reply.DONE, Reply.FAILED, Reply.REFUSED):
            self._say(rest if word == Reply.SAY else line)  # or it is a library's warning
            return
        request, _, text = rest.partition(" ")
        if text:
            self._say(text)
        if request == self.asked:
            self.asked = None
            self.problem = None if word == Reply.DONE else (Reply(word), text)

    def _send(self, line: str) -> None:
        assert self._shell.stdin is not None
        with suppress(BrokenPipeError):  # `listen` will find it gone
            self._shell.stdin.write(f"{line}\n".encode())
            self._shell.stdin.flush()
