"""A job that only holds resources, for one command that is run beside its task."""

from __future__ import annotations

import secrets
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from muster.client.jobs import JobCalls
from muster.model.views.jobs import JobStatus
from muster.model.views.stream import Happened, Output, Waiting

# The task lives for as long as the command holds its pipe open. So it ends with the connection,
# even if this process is killed, and after two minutes if no command ever comes.
_HOLD = """\
mkfifo -m 600 "$0" || exit
trap 'rm -f "$0"' EXIT; trap exit TERM
(sleep 120; : >"$0") &
cat "$0" &
echo ready
wait $!"""
_ENTER = '[ -p "$0" ] && exec 9>"$0" && "$@" 9>&-'


@dataclass(frozen=True, slots=True)
class Holder:
    job: JobStatus  # it has finished if it could not start
    pipe: str

    def command(self, argv: Sequence[str]) -> tuple[str, ...]:
        return "sh", "-c", _ENTER, self.pipe, *argv


@contextmanager
def holding(
    client: JobCalls, fields: Mapping[str, Any], say: Callable[[str], None]
) -> Iterator[Holder]:
    """`say` is told why it waits."""
    pipe = f"/tmp/muster-{secrets.token_hex(8)}"
    holder = {"command": ["sh", "-c", _HOLD, pipe], "preemptible": False, "live_code": True}
    job = client.submit(holder, **fields)
    try:
        _await_start(client, job, say)
        yield Holder(client.status(job), pipe)
    except BaseException:
        client.cancel(job)
        raise
    client.wait(job)


def _await_start(client: JobCalls, job: JobStatus, say: Callable[[str], None]) -> None:
    printed, is_running = b"", False
    for record in client.stream(job):
        if isinstance(record, Waiting):
            say(f"{job.name} ({job.id}) is queued: {record.reason}")
        elif isinstance(record, Output):
            printed = printed[-8:] + record.data
        elif isinstance(record, Happened):
            is_running |= record.kind == "running"
            if record.kind == "delayed":
                say(record.message)
        if is_running and printed.endswith(b"ready\n"):
            return
