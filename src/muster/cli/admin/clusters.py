"""`muster clusters` and `muster doctor`."""

from __future__ import annotations

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from muster.cli.common import FILE, connect, examples, json_flag
from muster.cli.output import amounts, echo, echo_err, elapsed, print_json, print_list, print_yaml
from muster.model.errors import InvalidInput, Problem, quoted
from muster.model.units import counted

if TYPE_CHECKING:
    from muster.model.views.jobs import ClusterStatus


_name = click.argument("name")
_label = click.option(
    "--label", "labels", metavar="KEY=VALUE", multiple=True, help="A label for its nodes."
)
_weight = click.option("--weight", metavar="N", help="Its share of jobs that fit on several.")
_namespace = click.option("--namespace", metavar="NAME", help="Where pods go. Default: default.")
_helper = click.option("--helper-image", metavar="REF", help="An image with a static busybox.")
_evict = click.option("--evict", is_flag=True, help="Preempt its jobs, to start elsewhere.")


@click.group(
    invoke_without_command=True,
    short_help="Show, add, drain or remove Kubernetes, Slurm and YARN clusters.",
    epilog=examples("muster clusters", "muster clusters add east --kubeconfig ~/.kube/config"),
)
@json_flag
@click.pass_context
def clusters(ctx: click.Context, as_json: bool) -> None:
    """Show the clusters, or change them.

    Jobs with an image run on Kubernetes, and those that name a Slurm or YARN cluster run there.
    """
    if not ctx.invoked_subcommand:
        headings = "CLUSTER STATE VERSION NODES TASKS WEIGHT LABELS REASON"
        empty = "no clusters; jobs run on this machine. Add one: muster clusters add NAME"
        print_list(connect().clusters(), as_json, headings, _row, empty)


def _row(cluster: ClusterStatus) -> tuple[object, ...]:
    spec, nodes = cluster.spec, f"{cluster.ready_nodes}/{cluster.nodes}"
    reason = f"stale for {elapsed(cluster.since)}: {cluster.reason}" if cluster.reason else None
    settings = f"{spec.get('weight', 1):g}", amounts(spec.get("labels", {}))
    version = cluster.version or None
    return cluster.name, cluster.state, version, nodes, cluster.tasks, *settings, reason


@clusters.command(
    epilog=examples(
        "muster clusters add east --kubeconfig ~/.kube/config --context prod --namespace jobs",
        "muster clusters add here --in-cluster",
        "muster clusters add hpc --slurm --ssh login.example.org --partition gpu",
        "muster clusters add hadoop --yarn http://rm.example.org:8088 --queue ml",
    )
)
@_name
@click.option("--kubeconfig", type=FILE, help="On the server. Default: as kubectl finds it.")
@click.option("--context", metavar="NAME", help="Default: the one that is current now.")
@click.option("--in-cluster", is_flag=True, help="Use the service account of the server's pod.")
@click.option("--slurm", is_flag=True, help="It is a Slurm cluster, used with your own account.")
@click.option("--ssh", metavar="HOST", help="Slurm: the login node. Default: this machine.")
@click.option("--partition", metavar="NAME", help="Slurm: the partition for jobs that name none.")
@click.option("--account", metavar="NAME", help="Slurm: the account to charge.")
@click.option("--qos", metavar="NAME", help="Slurm: the quality of service.")
@click.option("--yarn", metavar="URL", help="It is a YARN cluster, with this ResourceManager.")
@click.option("--hdfs", metavar="URL", help="YARN: the NameNode. Default: the one that it names.")
@click.option("--user", metavar="NAME", help="YARN: Hadoop's user. Default: your own name.")
@click.option("--queue", metavar="NAME", help="YARN: its queue for jobs that name none.")
@click.option("--environment", metavar="PATH", help="YARN: a packed Python, in HDFS.")
@click.option("--principal", metavar="NAME", help="YARN with Kerberos: for application masters.")
@click.option("--keytab", metavar="URL", help="YARN with Kerberos: that principal's.")
@click.option("--setup", metavar="COMMAND", help="Slurm and YARN: run before each task.")
@_namespace
@_weight
@_label
@_helper
def add(
    name: str, kubeconfig: str | None, in_cluster: bool, labels: tuple[str, ...], **fields: Any
) -> None:
    """Add a cluster, after checking that it answers."""
    client, account = connect(), _account(fields)
    if account and (kubeconfig or in_cluster):
        flag = f"--{min(account)}"
        raise InvalidInput(Problem("leave out --kubeconfig and --in-cluster", source=flag))
    if in_cluster and (kubeconfig or fields["context"]):
        raise InvalidInput(Problem("leave out --kubeconfig and --context", source="--in-cluster"))
    if any(cluster.name == name for cluster in client.clusters()):
        raise InvalidInput(Problem(f"cluster {name} exists; change it with `muster clusters set`"))
    if account:
        fields |= account
    elif not in_cluster:
        paths = (kubeconfig or os.environ.get("KUBECONFIG") or "~/.kube/config").split(os.pathsep)
        absolute = (str(Path(path).expanduser().absolute()) for path in paths if path)
        fields["kubeconfig"] = os.pathsep.join(absolute)
    _describe(client.apply_cluster(_changed({"name": name}, labels, fields)), "added")


def _account(fields: dict[str, Any]) -> dict[str, Any]:
    """Takes the flags for Slurm and YARN out of `fields`, and returns them as in a cluster file."""
    is_slurm, url = fields.pop("slurm"), fields.pop("yarn")
    flags = {
        "slurm": ("ssh", "partition", "account", "qos", "setup"),
        "yarn": ("hdfs", "user", "queue", "environment", "principal", "keytab", "setup"),
    }
    stated = {
        name: value for name in {*flags["slurm"], *flags["yarn"]} if (value := fields.pop(name))
    }
    if is_slurm and url:
        raise InvalidInput(Problem("a cluster is of one kind; leave out --slurm", source="--yarn"))
    kind = "slurm" if is_slurm else "yarn" if url else ""
    for name in sorted(stated.keys() - set(flags.get(kind, ()))):
        needed = " or ".join(f"--{other}" for other, names in flags.items() if name in names)
        raise InvalidInput(Problem(f"goes only with {needed}", source=f"--{name}"))
    return {kind: stated | ({"url": url} if url else {})} if kind else {}


@clusters.command("set", epilog=examples("muster clusters set east --weight 2 --label tier="))
@_name
@_namespace
@_weight
@_label
@_helper
def set_(name: str, labels: tuple[str, ...], **fields: Any) -> None:
    """Change some of a cluster's settings. A label with no value is removed."""
    client = connect()
    _describe(client.apply_cluster(_changed(client.cluster_file(name), labels, fields)), "changed")


@clusters.command(epilog=examples("muster clusters apply east.yaml"))
@click.argument("file", type=FILE)
def apply(file: str) -> None:
    """Add a cluster from a file, or replace its settings. Its jobs keep running."""
    from muster.formats.parsing.document import read_document
    from muster.model.cluster import ClusterSpec

    document = read_document(file)
    with document.locating():
        _describe(connect().apply_cluster(ClusterSpec.parse(document.data).dump()), "applied")


@clusters.command(epilog=examples("muster clusters export east > east.yaml"))
@_name
@json_flag
def export(name: str, as_json: bool) -> None:
    """Print a cluster's settings as a file."""
    (print_json if as_json else print_yaml)(connect().cluster_file(name))


@clusters.command(epilog=examples("muster clusters drain east --evict"))
@_name
@_evict
def drain(name: str, evict: bool) -> None:
    """Start no more jobs on a cluster."""
    _describe(connect().drain_cluster(name, evict=evict), "drained")


@clusters.command(epilog=examples("muster clusters resume east"))
@_name
def resume(name: str) -> None:
    """Start jobs on a drained cluster again."""
    _describe(connect().resume_cluster(name), "resumed")


@clusters.command(epilog=examples("muster clusters remove east --evict"))
@_name
@_evict
@click.option("--force", is_flag=True, help="For a dead cluster: count its tasks as lost.")
def remove(name: str, evict: bool, force: bool) -> None:
    """Remove a cluster, and delete Muster's objects from it."""
    connect().remove_cluster(name, evict=evict, force=force)
    echo(f"removed {name}")


@clusters.command(epilog=examples("muster clusters purge --kubeconfig ~/.kube/config jobs"))
@click.argument("namespaces", metavar="NAMESPACE...", nargs=-1, required=True)
@click.option("--kubeconfig", type=FILE, help="Default: the service account of this pod.")
@click.option("--context", metavar="NAME")
@click.confirmation_option(prompt="Stop every Muster job in these namespaces?")
def purge(namespaces: tuple[str, ...], kubeconfig: str | None, context: str | None) -> None:
    """Delete every Muster object in these namespaces. Use it when their server is gone for good."""
    import asyncio

    from muster.backends.registry import cluster_backend
    from muster.model.cluster import ClusterSpec

    cluster_backend(ClusterSpec(name="any"))  # says so if the extra is missing
    from muster.backends.kubernetes.purge import purge

    removed = asyncio.run(purge(kubeconfig, context, namespaces))
    echo(f"removed {counted(removed, 'object')}")


def _changed(
    spec: dict[str, Any], assignments: tuple[str, ...], fields: dict[str, Any]
) -> dict[str, Any]:
    labels = dict(spec.get("labels", {}))
    for assignment in assignments:
        key, equals, value = assignment.partition("=")
        labels[key] = value
        if not equals:
            raise InvalidInput(Problem(f"write {quoted(key)} as KEY=VALUE", source="--label"))
    given = {field: value for field, value in fields.items() if value is not None}
    return spec | given | {"labels": {key: value for key, value in labels.items() if value}}


def _describe(cluster: ClusterStatus, done: str) -> None:
    nodes = f"{cluster.ready_nodes} of {counted(cluster.nodes, 'node')} ready"
    echo(f"{done} {cluster.name}: {nodes}, {counted(cluster.tasks, 'task')}")
    if cluster.reason:
        echo_err(f"it is unreachable: {cluster.reason}; see `muster doctor`", "yellow")


@click.command(epilog=examples("muster doctor"))
@json_flag
def doctor(as_json: bool) -> None:
    """Check each cluster and Muster's permissions on it. Exits 1 if something is missing."""
    findings = connect().doctor()
    if as_json:
        print_json(findings)
    elif not findings:
        echo("no clusters, so nothing to check; jobs run on this machine")
    for finding in () if as_json else findings:
        mark = "ok" if not finding.problem else "FAIL" if finding.required else "warn"
        echo(f"{mark:<4}  {finding.cluster}: {finding.problem or finding.check}")
        if finding.problem and finding.remedy:
            echo(f"      {finding.remedy}")
    raise SystemExit(any(finding.problem and finding.required for finding in findings))
