"""What `muster top` draws."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from muster.cli.output import RESOURCE_LABELS, amounts, elapsed, plain
from muster.model.auth.visibility import is_within
from muster.model.units import round_bytes
from muster.model.views.jobs import JobSummary, ServerInfo
from muster.model.views.usage import QueueShare

_COLOURS = {"running": "cyan", "starting": "cyan"}
_MIN_WIDTH_FOR_QUEUE = 110  # a narrower screen drops that column, to show the details
_MAX_ROWS = 200


@dataclass(frozen=True, slots=True)
class Snapshot:
    server: ServerInfo
    queue: str
    shares: list[QueueShare]
    running: list[JobSummary]
    waiting: list[JobSummary]


def screen(
    snapshot: Snapshot, width: int, height: int = _MAX_ROWS, problem: str = ""
) -> RenderableType:
    """The queues get up to a third of the rows, and waiting jobs up to half of the rest."""
    whole, *shares = snapshot.shares
    head = [_title(snapshot, whole), *_meters(whole, width), _line(problem, "bold red")]
    queues = [
        share for share in shares if not snapshot.queue or is_within(share.name, snapshot.queue)
    ]
    if len(queues) > (limit := max(height // 3, 1)):
        queues = [share for share in queues if share.running or share.waiting_jobs][:limit]
    rows = max(height - len(head) - len(queues) - 3, 0)
    waiting = snapshot.waiting[: max(rows // 2, rows - len(snapshot.running))]
    jobs = [*snapshot.running[: rows - len(waiting)], *waiting]
    resource = "gpu" if whole.guaranteed.gpu else "cpu"
    tree: list[RenderableType] = [_queues(queues, resource), Text()] if queues else []
    return Group(
        *head,
        *tree,
        _jobs(jobs, width) if jobs else _line("No job runs or waits.", "dim"),
    )


def _title(snapshot: Snapshot, whole: QueueShare) -> Text:
    title = _line("Muster", "bold")
    if snapshot.server.simulated:
        title.append(" (simulated)", "magenta")
    return title.append(f"  {whole.running:,} running, {whole.waiting_jobs:,} waiting", "not bold")


def _meters(whole: QueueShare, width: int) -> Iterator[Text]:
    length = max(min(width - 44, 50), 5)
    for resource, noun in RESOURCE_LABELS.items():
        used, capacity, waiting = (
            getattr(each, resource) for each in (whole.used, whole.guaranteed, whole.waiting)
        )
        if capacity:
            filled = round(min(used / capacity, 1) * length)
            figures = f" {_amount(resource, used)} of {_amount(resource, capacity)}"
            meter = _line(f"{noun:<7}").append("█" * filled, "cyan")
            meter.append("░" * (length - filled), "dim").append(figures)
            yield meter.append(f", {_amount(resource, waiting)} wanted" * bool(waiting), "yellow")


def _queues(queues: Sequence[QueueShare], resource: str) -> Table:
    table, noun = _table("QUEUE"), RESOURCE_LABELS[resource].upper()
    for heading in ("RUNNING", "WAITING", noun, "GUARANTEED", "FAIR", "BORROWED"):
        table.add_column(heading, justify="right", no_wrap=True)
    for share in queues:
        held = share.used, share.guaranteed, share.fair_share, share.borrowed
        figures = share.running, share.waiting_jobs, *(getattr(each, resource) for each in held)
        table.add_row(_line(share.name), *(_amount(resource, figure) for figure in figures))
    return table


def _jobs(jobs: Sequence[JobSummary], width: int) -> Table:
    table = _table("ID", "NAME", "USER", "QUEUE", "STATE", "TIME")
    table.add_column("DETAILS", no_wrap=True, ratio=1)
    table.expand = True
    for job in jobs:
        runs = job.state in _COLOURS
        detail = amounts(job.resources) or job.kind if runs else job.reason
        table.add_row(
            *(_line(text) for text in (job.id, job.name[:24], job.user[:12], job.queue[-20:])),
            _line(job.state, _COLOURS.get(job.state, "yellow")),
            elapsed(job.started_at if runs else job.submitted_at),
            _line(detail, "dim" if runs else ""),
        )
    if width < _MIN_WIDTH_FOR_QUEUE:
        del table.columns[3]
    return table


def _table(*headings: str) -> Table:
    table = Table(box=None, pad_edge=False, header_style="bold")
    for heading in headings:
        table.add_column(heading, no_wrap=True)
    return table


def _line(text: str, style: str = "") -> Text:
    return Text(plain(text).replace("\n", " "), style, no_wrap=True, overflow="ellipsis")


def _amount(resource: str, amount: float) -> str:
    return round_bytes(amount) if resource == "memory" else f"{amount:,.1f}".removesuffix(".0")
