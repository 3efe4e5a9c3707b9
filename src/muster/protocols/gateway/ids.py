"""Ids in the gateway's format. Each encodes a job's id."""

from __future__ import annotations

import hashlib
import re

from muster.model.errors import InvalidInput, Problem, quoted

_ID = re.compile(r"(?:muster|spark)-([0-9a-f]{32})(?:-.+)?")


def submission_id(job_id: str, suffix: str = "") -> str:
    return f"muster-{_digits(job_id)}" + (f"-{suffix}" if suffix else "")


def application_id(job_id: str) -> str:
    return f"spark-{_digits(job_id)}"


def job_id(either_id: str) -> str | None:
    """None if the id is well formed but encodes no job's id."""
    if (found := _ID.fullmatch(either_id)) is None:
        raise InvalidInput(Problem(f"{quoted(either_id)} is no id that this server gave"))
    candidate = bytes.fromhex(found[1][:16]).decode("ascii", "replace")
    return candidate if _digits(candidate) == found[1] else None


def _digits(job_id: str) -> str:
    return (job_id.encode().hex() + hashlib.sha256(job_id.encode()).hexdigest())[:32]
