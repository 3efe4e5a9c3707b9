"""Who runs a server, and what they ask of it."""

from __future__ import annotations

import grp
import os
import pwd
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from muster.model.cluster import ClusterSpec
from muster.model.errors import InvalidInput, Problem, quoted
from muster.model.queue.spec import QueueConfig
from muster.model.state.job import Submitter
from muster.model.units import parse_duration
from muster.server.tls import Tls

_LEASE = 3.0
_HOST = re.compile(r"[A-Za-z0-9._-]+|[0-9A-Fa-f:]*:[0-9A-Fa-f:]*:[0-9A-Fa-f:]*")


@dataclass(frozen=True, slots=True)
class Shared:
    """For a server that other machines use. It runs local tasks only with a `work_root`."""

    address: str
    token: str = field(repr=False)
    clusters: Sequence[ClusterSpec] = ()  # added, or set back to this, when it begins to lead
    tls: Tls | None = None
    work_root: Path | None = None  # for the directories of users' local tasks
    former_tokens: Sequence[str] = field(default=(), repr=False)  # they only decrypt secrets
    queues: QueueConfig | None = None  # applied when it begins to lead, and then by nobody else


@dataclass(frozen=True, slots=True)
class Replicated:
    """For one of any number of servers on one PostgreSQL database."""

    database: str = field(repr=False)
    advertise: str | None = None  # the host by which the others reach it
    lease: float = _LEASE

    @classmethod
    def read(
        cls, environment: Mapping[str, str], url: str | None = None, advertise: str | None = None
    ) -> Self | None:
        """None for a server on SQLite."""
        source = "--database" if url else "MUSTER_DATABASE"
        url = (url or environment.get("MUSTER_DATABASE", "")).strip()
        if advertise and not url:
            raise InvalidInput(Problem("is for replicas; give --database", source="--advertise"))
        if advertise and not _HOST.fullmatch(advertise):
            message = f"{quoted(advertise)} is not a host; give a name or an address, with no port"
            raise InvalidInput(Problem(message, source="--advertise"))
        if url and not url.startswith(("postgresql://", "postgres://", "postgresql+psycopg://")):
            message = "give postgresql://user@host/database, or nothing for SQLite in MUSTER_HOME"
            raise InvalidInput(Problem(message, source=source))
        return cls(url, advertise, _lease(environment.get("MUSTER_LEASE"))) if url else None


def _lease(written: str | None) -> float:
    try:
        if not 1 <= (seconds := parse_duration(written) if written else _LEASE) <= 300:
            raise ValueError("must be between 1s and 5m")
    except ValueError as error:
        raise InvalidInput(Problem(str(error), source="MUSTER_LEASE")) from None
    return seconds


def owner() -> Submitter:
    """The account that runs the server: a private one's only user, and a shared one's operator."""
    user, groups = f"uid{os.getuid()}", []
    with suppress(KeyError):  # as in a container that runs under an arbitrary id
        user = pwd.getpwuid(os.getuid()).pw_name
    for group_id in dict.fromkeys([os.getgid(), *os.getgroups()]):
        with suppress(KeyError):
            groups.append(grp.getgrgid(group_id).gr_name)
    return Submitter(user, tuple(groups))
