"""The servers that share one database, of which one leads."""

from __future__ import annotations

from dataclasses import dataclass
from datetime import datetime


@dataclass(frozen=True, slots=True, kw_only=True)
class Replica:
    id: str
    url: str  # at which the others reach it
    certificate: str = ""  # the SHA-256 of the one that it shows there
    version: str
    pid: int
    home: str = ""  # its host, and its directory there
    runs_local: bool = False

    @property
    def local_tasks(self) -> str:
        """Two replicas can adopt each other's tasks only if this is the same."""
        return f"local tasks in {self.home}" if self.runs_local else "no local tasks"


@dataclass(frozen=True, slots=True, kw_only=True)
class ElectionState:
    """The election, as one replica sees it."""

    term: int = 0  # one higher for each new leader
    leader: Replica | None = None
    problem: str | None = None  # why it cannot see the database, and so knows of no leader
    outdated: bool = False  # a newer Muster has migrated the database


@dataclass(frozen=True, slots=True, kw_only=True)
class ReplicaStatus:
    id: str
    url: str
    version: str
    pid: int
    leads: bool
    seen_at: datetime


class Fence:
    """A leader's right to act. `check` and `settle` raise Busy if it may have ended."""

    def check(self) -> None:
        """Costs nothing, so call it at the last moment before an act."""

    def settle(self) -> None:
        """Return once no write that was begun earlier can still be committed."""

    def extend(self, seconds: float) -> None:
        """Keep the right through a pause of all threads that is this much longer than usual."""

    def note_resume(self, *, succeeded: bool) -> None:
        """A leader that keeps failing to resume from the store lets another replica try."""


NO_FENCE = Fence()  # never raises: for a server that has its database to itself
