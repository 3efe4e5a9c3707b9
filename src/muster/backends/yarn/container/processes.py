"""A task's command, and all the processes that it starts."""

from __future__ import annotations

import ctypes
import os
import resource
import signal
import subprocess
import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

_SET_CHILD_SUBREAPER = 36


class Processes:
    def __init__(self) -> None:
        ctypes.CDLL(None).prctl(_SET_CHILD_SUBREAPER, 1, 0, 0, 0)  # orphans stay in sight
        self._guard: subprocess.Popen[bytes] | None = None

    def start(
        self, argv: Sequence[str], env: Mapping[str, str], log: BinaryIO
    ) -> subprocess.Popen[bytes]:
        """In a group of its own, so that its `kill 0` is not taken for YARN's."""
        # YARN kills only this process's group. The pipe then closes, and the guard does the rest.
        guard = "sh", "-c", "read group || exit; read _; kill -KILL -$group"
        self._guard = subprocess.Popen(guard, stdin=subprocess.PIPE, start_new_session=True)
        assert self._guard.stdin
        pipe = self._guard.stdin.fileno()
        return subprocess.Popen(
            argv,
            env=env,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            process_group=0,
            # The child names itself, since this process may be killed before it could.
            preexec_fn=lambda: os.write(pipe, b"%d\n" % os.getpid()),  # noqa: PLW1509
        )

    def signal(self, number: int) -> None:
        for pid in self._find():
            with suppress(ProcessLookupError):
                os.kill(pid, number)

    def end(self, by: float) -> None:
        """Kills what is left at that time of the monotonic clock."""
        while self._find():
            if time.monotonic() >= by:
                self.signal(signal.SIGKILL)
            time.sleep(0.05)
        if self._guard:
            self._guard.kill()

    def memory(self) -> int:
        """As YARN counts it, or the peak of a child that has ended."""
        now = sum(self._find().values()) * resource.getpagesize()
        own, peak = (
            resource.getrusage(whose).ru_maxrss * 1024
            for whose in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN)
        )
        return own + max(now, peak)

    def _find(self) -> dict[int, int]:
        """Their pages in memory, by process."""
        children: dict[int, dict[int, int]] = defaultdict(dict)
        for name in filter(str.isdecimal, os.listdir("/proc")):  # noqa: PTH208
            with suppress(OSError, IndexError):
                fields = Path("/proc", name, "stat").read_bytes().rpartition(b")")[2].split()
                if fields[0] != b"Z" and int(name) != (self._guard and self._guard.pid):
                    children[int(fields[1])][int(name)] = int(fields[21])
        found: dict[int, int] = {}
        parents = [os.getpid()]
        while parents:
            found |= (some := children.pop(parents.pop(), {}))
            parents += some
        return found
