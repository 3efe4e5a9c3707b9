"""`muster nodes`."""

from __future__ import annotations

from typing import TYPE_CHECKING

import click

from muster.cli.common import connect, examples, flag_errors, json_flag
from muster.cli.output import amounts, clock, echo, format_amounts, print_json, print_table

if TYPE_CHECKING:
    from muster.model.state.maintenance import Downtime
    from muster.model.views.scheduler import NodeStatus


@click.group(
    invoke_without_command=True,
    epilog=examples("muster nodes", "muster nodes drain gpu-7 --deadline 4h"),
)
@json_flag
@click.pass_context
def nodes(ctx: click.Context, as_json: bool) -> None:
    """Show the nodes and what is allocated, or drain one."""
    if ctx.invoked_subcommand:
        return
    found = connect().nodes()
    if as_json:
        print_json(found)
        return
    print_table(("NODE", "CLUSTER", "STATE", "TASKS", "USED", "LABELS"), map(_node_row, found))
    for node in (node for node in found if node.reason):
        echo(f"\n{node.name}: {node.reason}. To put it back: muster nodes resume {node.name}")


def _node_row(node: NodeStatus) -> tuple[object, ...]:
    used = format_amounts({name: node.used.get(name, 0) for name in node.resources})
    use = {name: f"{used[name]}/{total}" for name, total in format_amounts(node.resources).items()}
    use.pop("gpu_memory", None)  # the size of one device, not a total
    return node.name, node.cluster, node.state, node.tasks, amounts(use), amounts(node.labels)


@nodes.command(epilog=examples("muster nodes drain gpu-7 --deadline 4h --max-extension 1h"))
@click.argument("node")
@click.option(
    "--deadline", metavar="TIME", help="Preempt what is left by then, such as 4h from now."
)
@click.option("--max-extension", metavar="TIME", help="How much longer a job may ask to stay.")
@click.option("--reason", metavar="TEXT", help="Shown with the node, and to the jobs it preempts.")
@click.option("--replace", is_flag=True, help="Postpone or remove the deadline that it has.")
@json_flag
def drain(node: str, as_json: bool, replace: bool, **terms: str | None) -> None:
    """Drain a node, losing as little work as possible.

    Batch jobs may end by themselves, and services move. Until the deadline the node takes only jobs
    that will have ended by then. With no deadline it takes none, and preempts none.
    """
    with flag_errors():
        _show(connect().drain_node(node, replace=replace, **terms), as_json)


@nodes.command(epilog=examples("muster nodes check gpu-7 && ssh gpu-7 reboot"))
@click.argument("node")
@json_flag
def check(node: str, as_json: bool) -> None:
    """Say whether a node may go down now and, if not, when. Exits with 1 if not."""
    answer = connect().check_node(node)
    _show(answer, as_json)
    raise SystemExit(not answer.may_go_down)


@nodes.command(epilog=examples("muster nodes resume gpu-7"))
@click.argument("node")
def resume(node: str) -> None:
    """Return a drained or quarantined node to service."""
    connect().resume_node(node)
    echo(f"{node} takes jobs again")


def _show(answer: Downtime, as_json: bool) -> None:
    if as_json:
        print_json(answer)
        return
    echo(f"{answer.node} may{'' if answer.may_go_down else ' not'} go down now: {answer.reason}")
    if answer.deadline:
        echo(f"  the drain's deadline is {clock(answer.deadline)}")
    for label, moment in (("expected to be free at", answer.expected), ("free by", answer.free_by)):
        if moment and not answer.may_go_down:
            echo(f"  {label} {clock(moment)}")
