"""Finds, measures and signals all the processes of one attempt."""

from __future__ import annotations

import ctypes
import os
import signal
import sys
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import psutil

from muster.backends.local.guests import Guests

MARKER = "MUSTER_ATTEMPT_ID"  # in each task's environment, by which its orphans can be found
_PR_SET_CHILD_SUBREAPER = 36
_libc = ctypes.CDLL(None)


def become_reaper() -> bool:
    """Have orphaned descendants become our children, where the system offers that."""
    return sys.platform == "linux" and bool(_libc.prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0) == 0)


def marked(attempt: str) -> set[psutil.Process]:
    """The processes whose environment names this attempt."""
    found = set()
    for pid in psutil.pids():
        with suppress(psutil.Error, OSError):
            process = psutil.Process(pid)
            if process.environ().get(MARKER) == attempt:
                found.add(process)
    return found


def with_descendants(processes: Iterable[psutil.Process]) -> set[psutil.Process]:
    found = set(processes)
    for process in list(found):
        with suppress(psutil.Error):
            found.update(process.children(recursive=True))
    return found


def is_alive(process: psutil.Process) -> bool:
    try:
        # A process whose first thread has exited looks like a zombie while the others run on.
        dead = process.status() == psutil.STATUS_ZOMBIE and process.num_threads() <= 1
        return process.is_running() and not dead
    except psutil.Error:
        return False


def send(processes: Iterable[psutil.Process], number: int) -> None:
    # Oldest first, so that a shell is signalled before it can see its child die and start another.
    for process in sorted(processes, key=lambda p: (p.create_time(), p.pid)):
        with suppress(psutil.Error):
            process.send_signal(number)


class Descendants:
    """The processes below the calling one."""

    def __init__(self, attempt: str, *, reaps_orphans: bool, guests: Guests | None = None) -> None:
        self._guests = guests
        self._attempt = attempt
        self._reaps_orphans = reaps_orphans
        self._known: dict[int, psutil.Process] = {}
        self._seen: set[int] = set()

    def find_all(self) -> set[psutil.Process]:
        """A full search, for signalling."""
        if self._reaps_orphans:
            found = set(psutil.Process().children(recursive=True))
        else:
            children = psutil.Process().children()
            found = with_descendants({*children, *self._known.values(), *marked(self._attempt)})
        return set(filter(is_alive, found)) | self._live_guests()

    def leftovers(self) -> list[str]:
        """The names of the task's own processes."""
        names = []
        for process in self.find_all() - self._live_guests():
            with suppress(psutil.Error):
                names.append(process.name())
        return names

    def terminate(self, main: int | None) -> None:
        """`main` is the process that was spawned, unless it has been reaped."""
        processes = self.find_all()
        send(processes, signal.SIGTERM)
        send(self._live_guests(), signal.SIGHUP)  # an interactive shell ignores SIGTERM
        send(processes, signal.SIGCONT)

    def kill(self, main: int | None) -> None:
        send(self.find_all(), signal.SIGKILL)

    def any_left(self, *, has_children: bool) -> bool:
        return has_children or bool(self._live_guests() if self._reaps_orphans else self.find_all())

    def measure(self) -> tuple[float, int]:
        """The CPU seconds and resident bytes of the live processes."""
        self._refresh()
        cpu_seconds, resident = 0.0, 0
        for process in self._known.values():
            with suppress(psutil.Error), process.oneshot():
                cpu_seconds += sum(process.cpu_times()[:4])
                resident += process.memory_info().rss
        return cpu_seconds, resident

    @property
    def measured(self) -> Iterable[psutil.Process]:
        return self._known.values()

    def own_memory(self) -> int:
        """Slower than `measure`, but counts a shared page once and a mapped file not at all."""
        return sum(map(_own_memory, self._known.values()))

    def _live_guests(self) -> set[psutil.Process]:
        return set(filter(is_alive, self._guests.find())) if self._guests else set()

    def _roots(self) -> list[int]:
        return [os.getpid(), *self._known]

    def _refresh(self) -> None:
        # Only new processes are looked at, or a machine with many tasks would do little else.
        pids = set(psutil.pids())
        self._known = {pid: p for pid, p in self._known.items() if pid in pids}
        self._known |= {guest.pid: guest for guest in self._live_guests()}
        children: dict[int, list[psutil.Process]] = {}
        for pid in pids - self._seen:
            with suppress(psutil.Error):
                process = psutil.Process(pid)
                children.setdefault(process.ppid(), []).append(process)
        self._seen = pids
        parents = self._roots()
        while parents:
            for child in children.pop(parents.pop(), ()):
                self._known[child.pid] = child
                parents.append(child.pid)


def _own_memory(process: psutil.Process) -> int:
    with suppress(OSError):
        lines = Path(f"/proc/{process.pid}/smaps_rollup").read_text().splitlines()[1:]
        sizes = {fields[0]: int(fields[1]) * 1024 for fields in map(str.split, lines)}
        if "Pss_Anon:" in sizes:
            return sizes["Pss_Anon:"] + sizes["Pss_Shmem:"]
        return sizes.get("Pss:", 0)
    try:
        return process.memory_info().rss
    except psutil.Error:
        return 0
