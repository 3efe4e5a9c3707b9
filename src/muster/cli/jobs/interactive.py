"""`muster open`, `muster notebook` and `muster tensorboard`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import click

from muster.cli.common import (
    browse,
    connect,
    examples,
    json_flag,
    no_browser_flag,
    optional_job,
    optional_jobs,
)
from muster.cli.jobs.follow import report_end
from muster.cli.jobs.job_builder import JobBuilder
from muster.cli.jobs.job_flags import apply_flags, detach_flag, name_flag, queue_flag, task_flags
from muster.cli.output import echo_err, print_json, print_table
from muster.model.errors import Conflict, InvalidInput, Problem, WaitTimeout

if TYPE_CHECKING:
    from muster.client import Client
    from muster.model.views.jobs import JobStatus


_PROGRESS_INTERVAL = 3.0
_idle = click.option("--idle", metavar="TIME", help="End it once unused this long. Default: 1h.")


@click.command(
    "open",
    epilog=examples(
        "muster open",
        "muster open notebook",
        "muster open train dashboard",
        "muster open train --list",
        'curl -Lb "" "$(muster open train --no-browser)"',
    ),
)
@optional_job
@click.argument("link", required=False)
@click.option("-l", "--list", "only_list", is_flag=True, help="List the job's links.")
@no_browser_flag
@json_flag
def open(
    job: str | None, link: str | None, only_list: bool, no_browser: bool, as_json: bool
) -> None:
    """Open the web UI, or a job's own web page, in the browser.

    LINK is one of the job's `links`; the default is the first. It waits until the task answers.
    The address that it prints signs in one browser, within five minutes.
    """
    if job is None and only_list:
        raise InvalidInput(Problem("name the job whose links you want", source="--list"))
    client = connect()
    if job is None:
        url = client.browser_url("/ui/jobs")
        print_json({"url": url}) if as_json else browse(url, no_browser)
    elif not only_list:
        _show(client, client.status(job), link, no_browser, as_json)
    elif as_json:
        print_json(client.links(job))
    else:
        rows = (
            (each.name, each.task, "ready" if each.ready else "waiting", each.url)
            for each in client.links(job)
        )
        print_table(("LINK", "TASK", "STATE", "ADDRESS"), rows)


@click.command(
    epilog=examples(
        "muster notebook",
        "muster notebook --gpu 1 --memory 16Gi --idle 4h",
        "muster notebook --framework spark --cpu 4 --memory 8Gi",
        "muster notebook --image quay.io/jupyter/scipy-notebook",
    )
)
@name_flag
@queue_flag
@task_flags
@_idle
@click.option(
    "--framework",
    type=click.Choice(["spark"]),
    help="Have a session ready as `spark`. The resources are then each worker's.",
)
@click.option("--timeout", metavar="TIME", help="End it after this long, used or not.")
@click.option("--preemptible", is_flag=True, default=None, help="Let other jobs preempt it.")
@click.option(
    "--from", "earlier", metavar="JOB", help="In a pod: begin with that notebook's files."
)
@detach_flag
@no_browser_flag
@json_flag
def notebook(
    *, earlier: str | None, detach: bool, no_browser: bool, as_json: bool, **flags: Any
) -> None:
    """Run JupyterLab as a job, and open it.

    It starts in this directory, or in a pod with a copy of it. It is idle while nobody uses its
    page and no kernel is busy. `muster open` opens it again, and `muster cancel` ends it.
    """
    client, builder = connect(), JobBuilder(None)
    apply_flags(builder, flags)
    if earlier:
        builder.set_field(("checkpoints_of", "EARLIER_NOTEBOOK"), earlier, "--from")
    with builder.locating():
        job = client.notebook(**builder.fields)
    _announce(client, job, detach, no_browser, as_json)


@click.command(
    epilog=examples(
        "muster tensorboard",
        "muster tensorboard baseline wider",
        "muster tensorboard --logdir runs",
    )
)
@optional_jobs
@click.option("--logdir", metavar="DIRECTORY", help="Show this directory instead of jobs.")
@name_flag
@queue_flag
@task_flags
@_idle
@detach_flag
@no_browser_flag
@json_flag
def tensorboard(
    *,
    jobs: tuple[str, ...],
    logdir: str | None,
    detach: bool,
    no_browser: bool,
    as_json: bool,
    **flags: Any,
) -> None:
    """Run TensorBoard as a job, and open it.

    It shows what these jobs wrote under MUSTER_CHECKPOINT_DIR; with no JOB, what all yours did.
    For jobs that ran in pods, give an --image that has TensorBoard.
    """
    client, builder = connect(), JobBuilder(None)
    apply_flags(builder, flags)
    with builder.locating():
        job = client.tensorboard(jobs, logdir=logdir, **builder.fields)
    _announce(client, job, detach, no_browser, as_json)


def _announce(
    client: Client, job: JobStatus, detach: bool, no_browser: bool, as_json: bool
) -> None:
    if detach:
        print_json(job) if as_json else print(job.id)
        return
    idle = f"it ends once idle for {job.spec['idle']}"
    echo_err(f"{job.name} is job {job.id}; {idle}, or with `muster cancel {job.id}`")
    _show(client, job, None, no_browser, as_json)


def _show(
    client: Client, job: JobStatus, link: str | None, no_browser: bool, as_json: bool
) -> None:
    ticket, shown = None, ""
    while ticket is None:
        try:
            ticket = client.open(job, link, _PROGRESS_INTERVAL)
        except WaitTimeout:
            job = client.status(job)
            if (message := _waiting_message(job)) != shown:
                echo_err(shown := message)
        except Conflict:
            if not (job := client.status(job)).state.finished:
                raise
            report_end(job, repeat_last_lines=True)
            raise SystemExit(job.exit_code or 1) from None
    print_json(ticket) if as_json else browse(ticket.url, no_browser)


def _waiting_message(job: JobStatus) -> str:
    if job.state == "running":
        return f"waiting for {job.name} to answer on 127.0.0.1 at its port"
    return f"{job.name} is {job.state}" + (f": {job.reason}" if job.reason else "")
