"""The HTML report: one file that loads nothing else."""

from __future__ import annotations

import jinja2

from muster._version import __version__
from muster.simulation.report import Report, tables
from muster.simulation.report.charts import charts, lanes

_MAX_ROWS = 200
_MAX_REASONS = 30
_MAX_LANES = 60


def render_page(report: Report) -> str:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("muster.simulation.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    run = report.run
    return templates.get_template("report.html").render(
        title=report.title,
        version=__version__,
        headline=tables.headline(run),
        notes=run.summary.notes,
        figures=tables.figures(report),
        changes=list(tables.change_tables(report, _MAX_ROWS)),
        charts=list(charts(report)),
        lanes=lanes(run.result, _MAX_LANES),
        tables=[
            *tables.group_tables(run.summary, _MAX_ROWS),
            *tables.failure_tables(run, _MAX_REASONS),
        ],
    )
