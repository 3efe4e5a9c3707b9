"""What the job's running steps hold. Each has a file, which is locked while its `srun` lives."""

from __future__ import annotations

import fcntl
import json
import os
import sys
import time
from dataclasses import asdict
from pathlib import Path
from typing import Iterator, Sequence

from . import layout
from .layout import Layout, Share
from .request import Request

_RETRY_EVERY = 0.1


def claim(folder: Path, request: Request, job: Sequence[Share]) -> tuple[int, Layout]:
    """Wait until the step fits, and return its number and its place."""
    steps, has_said = folder / "steps", False
    steps.mkdir(exist_ok=True)
    while True:
        with (folder / "step-count").open("ab") as count:
            fcntl.flock(count, fcntl.LOCK_EX)
            if planned := layout.plan(request, job, [*_taken(steps)]):
                held = [] if layout.overlaps(request) else [*map(asdict, planned.shares)]
                own = os.open(steps / str(os.getpid()), os.O_WRONLY | os.O_CREAT | os.O_TRUNC)
                fcntl.flock(own, fcntl.LOCK_EX)
                os.write(own, json.dumps(held).encode())
                count.write(b".")
                count.flush()
                return count.tell() - 1, planned
        if not has_said:
            print("srun: the step waits for CPUs or GPUs that others hold", file=sys.stderr)
            has_said = True
        time.sleep(_RETRY_EVERY)


def release(folder: Path) -> None:
    (folder / "steps" / str(os.getpid())).unlink(missing_ok=True)


def _taken(steps: Path) -> Iterator[Share]:
    for path in steps.iterdir():
        try:
            with path.open() as file:
                try:
                    fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
                except BlockingIOError:
                    yield from (Share(**fields) for fields in json.load(file))
                else:
                    path.unlink()
        except FileNotFoundError:  # it has just ended
            continue
