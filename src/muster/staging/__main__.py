"""The stager's process.

`local` talks on its standard streams, and `pod DIRECTORY PLAN` on two pipes that it makes there.
`check` tells the server which of a new job's locations cannot be used.
"""

from __future__ import annotations

import json
import os
import signal
import sys
import threading
from pathlib import Path
from queue import SimpleQueue
from typing import Any, TextIO

from muster.staging.plan import Plan
from muster.staging.protocol import LocationUse, Request


def _serve(plan: Plan, requests: TextIO, replies: TextIO, task_file: Path | None = None) -> None:
    from muster.staging.stager import Stager

    stager, waiting = Stager(plan, replies, task_file), SimpleQueue[Request]()

    def work() -> None:
        try:
            while True:
                stager.answer(waiting.get())
        finally:
            replies.close()

    # The work has a thread of its own, so that the end of the requests is noticed in mid-copy.
    threading.Thread(target=work, daemon=True).start()
    for line in requests:
        waiting.put(Request(line.strip()))


def _adopt_task_environment() -> Any:
    """Adopt the task's environment and umask. Set earlier, they could keep Python from starting.

    fsspec reads its settings from the environment, and so is imported only after this.
    """
    given = json.loads(sys.stdin.readline())
    os.environ.clear()
    os.environ.update(given["env"])
    os.umask(given["umask"])
    return given["work"]


def _local() -> None:
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    _serve(Plan.from_fields(_adopt_task_environment()), sys.stdin, sys.stdout)


def _pod(directory: str, plan: str) -> None:
    signal.signal(signal.SIGTERM, lambda *_: os._exit(0))  # process 1 ignores it by default
    os.umask(0)  # the task may run as any user
    requests, replies, served = (Path(directory, n) for n in ("requests", "replies", "served"))
    if not served.exists():  # or this is a restart, and the task knows of our death
        for pipe in (requests, replies):
            if not pipe.exists():
                os.mkfifo(pipe)
        ends = requests.open(), replies.open("w", errors="backslashreplace")
        served.touch()
        _serve(Plan.from_fields(json.loads(plan)), *ends, Path(directory, "supervised"))
    signal.pause()  # Kubernetes would restart a sidecar that exits


def _check() -> None:
    locations = _adopt_task_environment()
    from muster.staging.storage import Location, StorageError, storage_errors

    for position, (location, need) in enumerate(locations):
        try:
            with storage_errors(f"{'read' if need == LocationUse.INPUT else 'use'} {location}"):
                if need == LocationUse.INPUT:
                    Location(location).require()
                else:
                    Location(location).require_reachable(as_directory=need == LocationUse.DIRECTORY)
        except StorageError as error:
            print(json.dumps([position, error.fault, str(error)]), flush=True)


if __name__ == "__main__":
    mode, *arguments = sys.argv[1:]
    modes: dict[str, Any] = {"local": _local, "pod": _pod, "check": _check}
    modes[mode](*arguments)
    os._exit(0)  # without waiting for a copy that nobody wants any more
