"""The schedule of a CronJob, Kubernetes' or Volcano's, or of a ScheduledSparkApplication."""

from __future__ import annotations

import re
from collections.abc import Callable

from muster.formats.importers import metadata
from muster.formats.importers.assembly import RETENTION, ordered
from muster.formats.parsing.fields import Field, Fields, compact
from muster.model.units import parse_duration

_OVERLAP = {"Allow": "allow", "Forbid": "skip", "Replace": "replace"}
_HISTORY = (
    "successfulJobsHistoryLimit", "failedJobsHistoryLimit",
    "successfulRunHistoryLimit", "failedRunHistoryLimit",
)  # fmt: skip
_MINUTE = 60  # a run that is this late is still made, whatever `missed` says


def cron_job(manifest: Field, read_job: Callable[[Field, Fields], Fields]) -> Fields:
    spec = manifest["spec"].required()
    template = spec["jobTemplate"].required()
    template["metadata"].skip("name", "creationTimestamp")
    job = read_job(
        template, metadata.identity(manifest) | metadata.scheduling(template["metadata"])
    )
    return ordered(job | {"schedule": schedule(spec)})


def schedule(spec: Field) -> Fields:
    if spec["suspend"].boolean():
        spec["suspend"].refuse(
            "a schedule starts active; remove this, then `muster schedules pause`"
        )
    for key in _HISTORY:
        spec[key].ignore(RETENTION)
    field, zone = spec["schedule"].required(), spec["timeZone"].text()
    line = field.text().strip()
    if prefix := re.match(r"(?:CRON_)?TZ=(\S+)\s+", line):
        zone, line = field.located(prefix[1]), line[prefix.end() :]
    if line.startswith("@every"):
        line = _every(field, line.removeprefix("@every"))
    overlap = _OVERLAP[spec["concurrencyPolicy"].choice(*_OVERLAP, default="Allow")]
    deadline = spec["startingDeadlineSeconds"].integer()
    if deadline not in (None, _MINUTE):
        spec["startingDeadlineSeconds"].warn("is taken as 60: a run that is later is skipped")
    return compact(
        cron=field.located(line.replace("?", "*")),
        timezone=None if zone == "Local" else zone,
        overlap=overlap,
        missed=None if deadline is None else "skip",
    )


def _every(field: Field, period: str) -> str:
    try:
        seconds = parse_duration(period)
    except ValueError as error:
        raise field.error(str(error)) from None
    forms = ((1, 60, "*/{} * * * * *"), (60, 60, "*/{} * * * *"), (3600, 24, "0 */{} * * *"))
    for unit, cycle, form in (*forms, (86400, 2, "0 0 * * *")):
        count = seconds / unit
        if count.is_integer() and 0 < count < cycle and cycle % count == 0:
            line = form.format(int(count))
            field.warn(f"runs by the clock, as {line!r}, and not from the time of submission")
            return line
    raise field.error("no cron line has this period; use one that divides a minute, hour or day")
