"""Processes that `muster exec` has started. They do not descend from the task, but belong to it."""

from __future__ import annotations

import os
from contextlib import suppress
from pathlib import Path

import psutil

from muster.home import open_private

_FILE = "guests"  # has a line for the session of each command


def register(attempt_dir: Path, session: int) -> None:
    with open(attempt_dir / _FILE, "a", opener=open_private) as file:
        file.write(f"{session}\n")


class Guests:
    """A guest is in one of those sessions, has the attempt's variable, or descends from a guest."""

    def __init__(self, attempt_dir: Path, marker: tuple[str, str]) -> None:
        self._file = attempt_dir / _FILE
        self._marker = marker
        self._read = 0
        self._sessions: set[int] = set()
        self._found: set[psutil.Process] = set()
        self._strangers: set[int] = set()

    def find(self) -> set[psutil.Process]:
        try:
            *sessions, _ = self._file.read_text().split("\n")
        except OSError:
            return set()
        if new := sessions[self._read :]:
            self._read, self._strangers = len(sessions), set()
            self._sessions.update(map(int, new))
        pids, own = set(psutil.pids()), psutil.Process()
        self._found = {process for process in self._found if process.is_running()}
        self._strangers &= pids
        known, sessions_in_use = {process.pid for process in self._found}, set()
        for pid in sorted(pids - self._strangers):
            with suppress(psutil.Error, OSError):
                self._strangers.add(pid)
                process, session = psutil.Process(pid), os.getsid(pid)
                is_near = {pid, session} & self._sessions or {pid, process.ppid()} & known
                if is_near or (self._is_marked(process) and own not in process.parents()):
                    self._strangers.discard(pid)
                    self._found.add(process)
                    known.add(pid)
                    sessions_in_use.add(session)
        # The system may give an empty session's id to a stranger.
        self._sessions &= sessions_in_use | {process.pid for process in self._found}
        return set(self._found)

    def _is_marked(self, process: psutil.Process) -> bool:
        name, value = self._marker
        return process.environ().get(name) == value
