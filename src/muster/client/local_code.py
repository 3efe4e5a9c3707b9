"""Sends a job's code ahead of it, so that local tasks run what was submitted."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Iterable, Mapping
from typing import Any

from muster.client.connection import Connection
from muster.local_code import archive, search
from muster.model.errors import NotFound

_TRUE = ("true", "yes", "on", "t", "y", "1")  # what the server reads as true


def upload(connection: Connection, jobs: Iterable[Mapping[str, Any]], directory: str) -> str | None:
    """Returns the snapshot's digest, or None if there is no code to keep."""
    keeping = [job for job in jobs if _keeps_code(job)]
    if not keeping or not (code := search.find(directory, keeping, os.environ)).files:
        return None
    return send(connection, archive.pack(code))


def send(connection: Connection, snapshot: bytes) -> str:
    digest = hashlib.sha256(snapshot).hexdigest()
    try:
        connection.request("GET", f"/code/{digest}")
    except NotFound:
        headers = {"Content-Type": "application/octet-stream"}
        connection.request("PUT", f"/code/{digest}", body=snapshot, headers=headers)
    return digest


def _keeps_code(job: Mapping[str, Any]) -> bool:
    """A schedule takes its code at each run."""
    return not job.get("schedule") and str(job.get("live_code")).lower() not in _TRUE
