"""`muster simulate`."""

from __future__ import annotations

import gc
import json
import sys
import time
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import click

from muster.cli.common import FILE, connect, duration, examples
from muster.cli.output import echo, echo_err, print_table
from muster.model.errors import InvalidInput, Problem
from muster.model.units import round_duration

if TYPE_CHECKING:
    from muster.model.simulation.workload import Workload
    from muster.simulation import Result
    from muster.simulation.report import Report

_DEFAULT_HISTORY = 30 * 86400
_MAX_ROWS = 20
_MAX_REASONS = 5


def _positive_duration(
    ctx: click.Context, option: click.Parameter, text: str | None
) -> float | None:
    if (seconds := duration(ctx, option, text)) is not None and seconds < 0.001:
        raise _bad_flag(option.opts[0], "must be at least 1ms")
    return seconds


@click.command(
    epilog=examples(
        "muster simulate scenario.yaml",
        "muster simulate cluster.swf.gz --html report.html",
        "muster simulate --history --since 7d --queues proposed.yaml",
    )
)
@click.argument("source", metavar="[SCENARIO]", required=False, type=FILE)
@click.option("--history", is_flag=True, help="Replay this installation's own jobs instead.")
@click.option(
    "--since", metavar="TIME", callback=_positive_duration, help="How much history. Default: 30d."
)
@click.option("--queues", metavar="FILE", type=FILE, help="Also run under this file, and compare.")
@click.option(
    "--checkpoints",
    metavar="TIME",
    callback=_positive_duration,
    help="Assume that every job saves its work this often.",
)
@click.option(
    "--until", metavar="TIME", callback=_positive_duration, help="Stop at this virtual time."
)
@click.option(
    "--nodes", metavar="FILE", type=FILE, help="A trace's nodes, if they are not beside its jobs."
)
@click.option("--seed", metavar="N", default=42, help="Shuffles an openb trace. Default: 42.")
@click.option("--json", "as_json", is_flag=True, help="Print the summary, jobs and runs as JSON.")
@click.option("--html", metavar="FILE", type=FILE, help="Also write a report with charts.")
def simulate(
    source: str | None,
    history: bool,
    since: float | None,
    queues: str | None,
    checkpoints: float | None,
    until: float | None,
    nodes: str | None,
    seed: int,
    as_json: bool,
    html: str | None,
) -> None:
    """Try a scenario, a trace or past jobs on a virtual clock.

    Runs the real scheduler, changes nothing, and reports wait, completion time, utilisation,
    fairness and work lost.

    SCENARIO is a scenario file (- for standard input), an SWF log, or the file or directory of an
    openb or Helios trace.
    """
    from muster.formats.parsing.document import read_document
    from muster.simulation import with_queues
    from muster.simulation.report import Report

    if history == (source is not None):
        message = "name a scenario file or a trace, or else pass --history"
        raise InvalidInput(Problem(f"{message}; not both" if history else message))
    if since is not None and not history:
        raise _bad_flag("--since", "goes with --history")
    if source == queues == "-":
        raise _bad_flag("--queues", "standard input already has the scenario; name a file")
    if html is not None:
        _check_output(html, source, queues, nodes)
    proposal = None if queues is None else read_document(queues)

    # Most objects live to the end, so frequent collections would only slow the run.
    gc.set_threshold(100_000)
    workload = _with_overrides(_read(source, since, nodes, seed), checkpoints, until)
    title = _title(source)
    if proposal is None:
        report = Report(title, _run(workload, "Simulating"))
    else:
        proposed = with_queues(workload, proposal)
        current = _run(workload, "Current queues")
        title += f" under {Path(proposal.source).name}"
        report = Report(title, _run(proposed, "Proposed queues"), current)

    if html is not None:
        _write_page(report, html)
    if as_json:
        print(json.dumps(report.dump()))
    else:
        _print_report(report)


def _read(source: str | None, since: float | None, nodes: str | None, seed: int) -> Workload:
    from muster.formats.parsing.document import decode
    from muster.formats.traces.detect import is_trace, read_trace
    from muster.formats.traces.history import replay
    from muster.formats.traces.table import read_text
    from muster.simulation import load_scenario

    if source is not None and source != "-" and is_trace(Path(source)):
        return read_trace(Path(source), None if nodes is None else Path(nodes), seed)
    if nodes is not None:
        raise _bad_flag("--nodes", "goes with an openb or Helios trace")
    if source is None:
        return replay(connect().history(time.time() - (since or _DEFAULT_HISTORY)))
    if source == "-":
        return load_scenario(decode(sys.stdin.buffer.read(), "<stdin>"), "<stdin>")
    return load_scenario(read_text(Path(source)), source)


def _title(source: str | None) -> str:
    if source is None:
        return "History"
    return "Scenario" if source == "-" else Path(source).resolve().name


def _with_overrides(workload: Workload, checkpoints: float | None, until: float | None) -> Workload:
    if checkpoints is not None:
        note = f"every job is taken to save its work every {round_duration(checkpoints)}"
        saving = workload.with_specs(lambda s: s.replace(checkpoints=checkpoints))
        workload = replace(saving, notes=[*workload.notes, note])
    return workload if until is None else replace(workload, until=until)


def _run(workload: Workload, label: str) -> Result:
    from muster import simulation

    if not sys.stderr.isatty():
        return simulation.simulate(workload)

    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task(label, total=1)
        return simulation.simulate(
            workload,
            progress=lambda done, now: bar.update(
                task, completed=done, description=f"{label}, at {round_duration(now):>6}"
            ),
        )


def _print_report(report: Report) -> None:
    from muster.simulation.report import tables

    run, figures = report.run, tables.figures(report)
    echo(tables.headline(run))
    for note in run.summary.notes:
        echo(f"Note: {note}.")
    echo()
    values = [f"{f.current} -> {f.value}" if f.current else f.value for f in figures]
    width = max(map(len, values))
    for figure, value in zip(figures, values, strict=True):
        echo(f"{figure.label:<21} {value:<{width}}  {', '.join(figure.details)}".rstrip())

    if report.comparison is not None:
        shown = [*tables.change_tables(report, _MAX_ROWS)]
    else:
        shown = [*tables.job_tables(run, _MAX_ROWS), *tables.group_tables(run.summary, _MAX_ROWS)]
    for table in (*shown, *tables.failure_tables(run, _MAX_REASONS)):
        echo(f"\n{table.title}:")
        rows = ([cell.text or None for cell in row] for row in table.rows)
        print_table([column.upper() for column in table.columns], rows)
        if table.left_out:
            echo(f"and {table.left_out:,} more; --json has them all")


def _check_output(name: str, *inputs: str | None) -> None:
    """Find common mistakes before a long run rather than after it."""
    path = Path(name)
    if name == "-" or path.is_dir():
        raise _bad_flag("--html", f"{path} is not a file; name one, such as report.html")
    if not path.parent.is_dir():
        raise _bad_flag("--html", f"there is no directory {path.parent}")
    if path.resolve() in {Path(other).resolve() for other in inputs if other is not None}:
        raise _bad_flag("--html", f"would overwrite the input {path}; choose another name")
    # `--html scenario.yaml`, with --html taken for a switch, must not destroy the scenario.
    if path.is_file() and path.stat().st_size and path.suffix.lower() not in (".html", ".htm"):
        raise _bad_flag("--html", f"would overwrite {path}; choose a name that ends in .html")


def _write_page(report: Report, name: str) -> None:
    from muster.simulation.report.page import render_page

    try:
        Path(name).write_text(render_page(report), encoding="utf-8", errors="replace")
    except OSError as error:
        raise _bad_flag("--html", f"cannot write {name}: {error.strerror}") from None
    echo_err(f"wrote {name}")


def _bad_flag(flag: str, message: str) -> InvalidInput:
    return InvalidInput(Problem(message, (), flag))
