"""`muster services`, `muster update`, `muster rollback` and `muster serve`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import click

from muster.cli.common import FILE, connect, examples, job_argument, json_flag, optional_job
from muster.cli.jobs.actions import update_in_place
from muster.cli.jobs.follow import report_end
from muster.cli.jobs.job_builder import JobBuilder
from muster.cli.jobs.job_flags import WithCommand, apply_flags, queue_flag, task_flags
from muster.cli.output import echo, echo_err, print_json, print_table, warn_of
from muster.model.errors import WaitTimeout

if TYPE_CHECKING:
    from muster.client import Client
    from muster.model.views.endpoints import ServiceStatus

_PROGRESS_INTERVAL = 2.0
_replicas = click.option("-n", "--replicas", metavar="N", help="How many tasks.")
_detach = click.option("-d", "--detach", is_flag=True, help="Return without waiting for it.")


@click.command(epilog=examples("muster services", "muster services api --wait --json"))
@optional_job
@click.option("--wait", is_flag=True, help="First wait until all of JOB's tasks are healthy.")
@click.option("--key", is_flag=True, help="Print the bearer token for JOB's address.")
@json_flag
def services(job: str | None, wait: bool, key: bool, as_json: bool) -> None:
    """List services, or show one with its tasks."""
    if (wait or key) and job is None:
        raise click.UsageError(f"{'--wait' if wait else '--key'} needs a JOB")
    client = connect()
    if job is None:
        print_json(client.services()) if as_json else _print_roles(client.services())
        return
    found = _settled(client, client.service(job)) if wait else client.service(job)
    if key:
        print(client.service_key(found.id))
    else:
        print_json(found) if as_json else _print_service(found)


@click.command(
    cls=WithCommand,
    epilog=examples(
        "muster update train --timeout 4h --priority 5",
        "muster update api api.yaml",
        "muster update api --image example.org/api:2",
        "muster update api -- python server.py --threads 8",
        "muster update api --restart",
    ),
)
@job_argument
@click.argument("file", required=False, type=FILE)
@click.option("--timeout", metavar="TIME", help="From the start of its run, or `none`.")
@click.option("--priority", metavar="N", help="Higher goes first.")
@click.option("--queue", metavar="PATH", help="For a job that waits or is suspended.")
@_replicas
@task_flags
@click.option("--code", is_flag=True, help="Roll to this directory's code, as FILE does.")
@click.option("--restart", is_flag=True, help="Replace the tasks even if nothing has changed.")
@_detach
@json_flag
def update(
    *,
    job: str,
    file: str | None,
    command: list[str],
    code: bool,
    restart: bool,
    detach: bool,
    as_json: bool,
    **flags: Any,
) -> None:
    """Change a job's timeout, priority or queue, or update a service.

    --timeout, --priority and --queue are for any job, and restart no task.

    The rest rolls a service to a new revision, with no request dropped. FILE replaces the whole
    job; flags and COMMAND change one thing each. If the new tasks do not get healthy, the service
    rolls back by itself and this exits with 1.
    """
    in_place = {name: flags.pop(name) for name in ("timeout", "priority", "queue")}
    if any(value is not None for value in in_place.values()):
        if file or command or code or restart or any(flags.values()):
            problem = "--timeout, --priority and --queue cannot be combined with other changes"
            raise click.UsageError(f"{problem}; make those in another `muster update`")
        update_in_place(job, in_place, as_json)
        return
    builder, client = JobBuilder(file), connect()
    before = client.service(job)
    if file is None:
        builder.fields = client.status(before.id).spec
    apply_flags(builder, flags)
    if command:
        builder.set_command(command)
    with builder.locating():
        directory = "." if file or code else None
        after = client.update(before, builder.fields, restart=restart, directory=directory)
    if after.revision == before.revision and after.settled:
        echo_err("nothing that its tasks run has changed; --restart replaces them anyway")
    _follow(client, after, detach, as_json)


@click.command(epilog=examples("muster rollback api", "muster rollback api --to 3"))
@job_argument
@click.option("--to", type=click.IntRange(1), metavar="N", help="Default: the last healthy one.")
@_detach
@json_flag
def rollback(job: str, to: int | None, detach: bool, as_json: bool) -> None:
    """Roll a service back to an earlier revision. No request is dropped."""
    client = connect()
    _follow(client, client.rollback(job, to), detach, as_json)


@click.command(
    cls=WithCommand,
    epilog=examples(
        "muster serve train -n 2 --health /healthz -- python server.py",
        "muster serve retrain --name train-serve",
    ),
)
@job_argument
@click.option("--name", metavar="NAME", help="The service's name. Default: JOB's, with -serve.")
@queue_flag
@_replicas
@task_flags
@click.option("--listen", metavar="PORT", help="The port of its address. Default: a free one.")
@click.option("--public", is_flag=True, help="Let anyone who reaches its address use it.")
@click.option("--health", metavar="PATH", help="What to GET as a health check.")
@_detach
@json_flag
def serve(
    *,
    job: str,
    command: list[str],
    listen: str | None,
    public: bool,
    health: str | None,
    detach: bool,
    as_json: bool,
    **flags: Any,
) -> None:
    """Serve the model that a job saved, and print its address.

    COMMAND finds what JOB wrote under MUSTER_CHECKPOINT_DIR in MODEL_DIR, and listens on
    MUSTER_PORT_HTTP. If a service of that name runs, it rolls to this model instead.
    """
    builder, client = JobBuilder(None), connect()
    apply_flags(builder, flags)
    if listen is not None:
        builder.set_field(("service", "listen"), listen, "--listen")
    if public:
        builder.set_field(("service", "public"), True, "--public")
    if health is not None:
        builder.set_field(("service", "health", "path"), health, "--health")
    with builder.locating():
        service = client.serve(job, command, **builder.fields)
    _follow(client, service, detach, as_json)


def _follow(client: Client, begun: ServiceStatus, detach: bool, as_json: bool) -> None:
    warn_of(client.status(begun.id).warnings)
    service = begun if detach else _settled(client, begun)
    if as_json:
        print_json(service)
    elif detach or service.address:
        print(service.id if detach else service.address)
    if service.revision < begun.revision:
        echo_err(service.setback, "red")
        if (failure := client.status(service.id).failure) and failure.last_lines:
            echo_err(
                "its last lines:" + "".join(f"\n  {line}" for line in failure.last_lines[-10:])
            )
        raise SystemExit(1)
    if not detach:
        echo_err(f"{service.name} ({service.id}) runs revision {service.revision}", "green")


def _settled(client: Client, service: ServiceStatus) -> ServiceStatus:
    shown = ""
    while not (service.settled or service.state.finished):
        try:
            service = client.settle(service, _PROGRESS_INTERVAL)
        except WaitTimeout:
            service = client.service(service)
            queued = service.state == "queued"
            message = client.status(service.id).reason if queued else service.reason
            if message != shown:
                echo_err(shown := message)
    if service.state.finished:
        job = client.status(service.id)
        report_end(job, repeat_last_lines=True)
        raise SystemExit(job.exit_code or 1)
    return service


def _print_roles(found: list[ServiceStatus]) -> None:
    rows = (
        (s.id, s.name, r.name, s.state, s.revision, f"{r.healthy}/{r.replicas}", where)
        for s in found
        for r in s.roles
        for where in [r.address or r.problem or None]
    )
    print_table(("ID", "NAME", "ROLE", "STATE", "REVISION", "HEALTHY", "ADDRESS"), rows)


def _print_service(service: ServiceStatus) -> None:
    _print_roles([service])
    echo(f"\n{service.reason}")
    for role in service.roles:
        if role.cluster_address:
            echo(f"Other pods reach {role.name} at {role.cluster_address}")
    if service.setback:
        echo(service.setback)
    if service.earlier_revisions:
        echo(f"It can roll back to revision {', '.join(map(str, service.earlier_revisions))}")
    if tasks := [task for role in service.roles for task in role.tasks]:
        echo()
        rows = ((t.name, t.attempt, t.revision, t.state, t.node, t.reason) for t in tasks)
        print_table(("TASK", "ATTEMPT", "REVISION", "STATE", "NODE", "DETAILS"), rows)
