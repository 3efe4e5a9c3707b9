"""The files by which a server and the containers of one run talk, in the run's directory in HDFS.

A rename is atomic and has one winner, so it settles every race.

waiting            becomes `whole` once each task has a container, or `given-back`, or `barred`
TASK.json          its orders. The container that takes the task renames it to
TASK,at,NODE,ID    and empties it, since it holds secrets
TASK.log
TASK.stop/WHY      asks it to stop
TASK.exit          how it ended
TASK,killed,WHY    all that there is time for when YARN ends a container
"""

from __future__ import annotations

import json
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from enum import StrEnum
from typing import Any, NamedTuple, Self

WAITING, WHOLE, GIVEN_BACK, BARRED = "waiting", "whole", "given-back", "barred"
WRAP_UP = "wrap-up"  # a reason to stop: the job has succeeded, so the task's outputs are final
OUT_OF_MEMORY = "memory"  # a reason to be killed


class How(StrEnum):
    OWN = "own"
    STOPPED = "stopped"
    OUT_OF_MEMORY = "out-of-memory"
    TIMED_OUT = "timed-out"
    CANNOT_START = "cannot-start"
    LOST = "lost"


@dataclass(frozen=True, slots=True)
class Exit:
    how: How
    code: int | None = None
    message: str = ""

    def encode(self) -> bytes:
        return json.dumps(asdict(self)).encode()

    @classmethod
    def decode(cls, data: bytes) -> Self:
        fields = json.loads(data)
        code = None if fields["code"] is None else int(fields["code"])
        return cls(How(fields["how"]), code, str(fields["message"]))


@dataclass(frozen=True, slots=True)
class Orders:
    """`HERE` and the stand-ins for hosts may be anywhere in its text."""

    argv: list[str]
    env: dict[str, str]
    hosts: dict[str, str]  # the run's tasks, by the stand-in for their host
    gang_timeout: float
    timeout: float | None
    grace: float
    memory: int
    ports: list[int]
    gate: tuple[int, str] | None  # its port and its key
    needs_docker: bool
    plan: dict[str, Any]  # for the stager
    followed: dict[str, str]  # other jobs' checkpoints, by the directory that gets them


HERE = "/directory-of-this-container-x"


class Claim(NamedTuple):
    node: str
    container: str


def claims(names: Iterable[str]) -> dict[str, Claim]:
    """By task."""
    words = (name.split(",") for name in names)
    return {each[0]: Claim(*each[2:]) for each in words if len(each) == 4 and each[1] == "at"}
