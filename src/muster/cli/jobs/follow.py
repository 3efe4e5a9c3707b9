"""Follows a submitted job: shows its output, handles Ctrl-C, and says how it ended."""

from __future__ import annotations

import sys
import time
from typing import TYPE_CHECKING, NoReturn

from muster.cli.common import INTERRUPTED
from muster.cli.output import echo_err, elapsed, print_json, warn_of
from muster.model.state.parents import Kind

if TYPE_CHECKING:
    from muster.client import Client
    from muster.model.views.jobs import JobStatus

_SECOND_INTERRUPT_WINDOW = 2.0


def follow_and_exit(client: Client, job: JobStatus, *, detach: bool, as_json: bool) -> NoReturn:
    """Follow a job that has just been submitted, and exit as it does."""
    warn_of(job.warnings)
    if job.kind is Kind.SCHEDULE:  # it has no end to wait for
        echo_err(f"scheduled {job.name} ({job.id}): {job.reason}")
        detach = True
    if not detach:
        job = _follow(client, job, show_output=not as_json)
    if as_json:
        print_json(job)
    elif detach:
        print(job.id)
    raise SystemExit(0 if detach else job.exit_code or 0)


def _follow(client: Client, job: JobStatus, *, show_output: bool) -> JobStatus:
    from muster.cli.log_printer import Printer

    try:
        echo_err(f"submitted {job.name} ({job.id}) to queue {job.queue}")
        if show_output:
            several = job.max_tasks > 1 or job.members is not None
            Printer(prefixed=several, following=True).print(client.stream(job))
        job = client.wait(job)
    except KeyboardInterrupt:
        _detach_on_interrupt(client, job)
        raise SystemExit(INTERRUPTED) from None
    except BrokenPipeError:
        echo_err(f"{job.id} keeps running; `muster cancel {job.id}` stops it")
        raise
    report_end(job, repeat_last_lines=job.max_tasks > 1 or not show_output)
    return job


def _detach_on_interrupt(client: Client, job: JobStatus) -> None:
    print(file=sys.stderr)
    echo_err(
        f"{job.name} ({job.id}) was not cancelled, and keeps running in the background\n"
        f"  follow it:  muster logs -f {job.id}\n"
        f"  cancel it:  muster cancel {job.id}",
        "yellow",
    )
    if sys.stderr.isatty():
        try:
            echo_err(f"  or press Ctrl-C again within {_SECOND_INTERRUPT_WINDOW:.0f}s", "yellow")
            time.sleep(_SECOND_INTERRUPT_WINDOW)
        except KeyboardInterrupt:
            print(file=sys.stderr)
            client.cancel(job)
            echo_err(f"cancelling {job.id}")
            report_end(client.wait(job), repeat_last_lines=False)


def report_end(job: JobStatus, *, repeat_last_lines: bool) -> None:
    took = elapsed(job.started_at, job.finished_at)
    headline = f"{job.name} ({job.id}) {job.state}" + (f" after {took}" if took else "")
    if job.state == "succeeded":
        echo_err(headline, "green")
        return
    echo_err(f"{headline}: {job.reason}", "red")
    if job.state == "failed" and job.members:
        echo_err(f"to run again only what did not succeed: muster rerun {job.id}")
    if repeat_last_lines and job.state == "failed" and job.failure and job.failure.last_lines:
        lines = "".join(f"\n  {line}" for line in job.failure.last_lines[-10:])
        echo_err(f"{job.failure.task} failed first; its last lines:{lines}")
