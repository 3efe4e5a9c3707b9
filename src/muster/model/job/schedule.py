"""The `schedule` field: when a job runs again and again."""

from __future__ import annotations

from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Annotated, Literal
from zoneinfo import ZoneInfo, available_timezones

from cronsim import CronSim, CronSimError
from pydantic import AfterValidator, Field

from muster.model.base import Spec, Text
from muster.model.errors import closest, quoted

NICKNAMES = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}
_FORM = "write minute, hour, day of month, month and day of week, such as '30 2 * * 1-5'"
_ANY_DATE = datetime(2000, 1, 1, tzinfo=UTC)  # the search covers 50 years; calendars repeat in 28


def _possible(line: str) -> str:
    if "TZ=" in line:
        raise ValueError("give the time zone as `timezone`, beside `cron`")
    try:
        next(CronSim(NICKNAMES.get(line.lower(), line), _ANY_DATE))
    except CronSimError as error:
        fault = str(error).lower().replace("bad", "no such", 1)
        raise ValueError(f"{quoted(line)} is not a cron line ({fault}); {_FORM}") from None
    except (StopIteration, RecursionError):
        raise ValueError(f"{quoted(line)} matches no date; check its day and month") from None
    return line


def _known_zone(name: str) -> str:
    try:
        ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        zones = available_timezones()
        cities = {zone.rpartition("/")[2]: zone for zone in sorted(zones)}
        match = cities.get(closest(name, cities) or "") or closest(name, zones)
        hint = f"did you mean {match!r}?" if match else "use a name such as 'Europe/Paris'"
        raise ValueError(f"{quoted(name)} is not a time zone; {hint}") from None
    return name


class Schedule(Spec):
    cron: Annotated[Text, Field(max_length=1000), AfterValidator(_possible)]
    """Five fields as in a crontab, six with seconds first, or a nickname such as `@daily`."""
    timezone: Annotated[Text, Field(max_length=100), AfterValidator(_known_zone)] = "UTC"
    """An IANA name, such as `America/New_York`."""
    overlap: Literal["skip", "wait", "replace", "allow"] = "skip"
    """What becomes of a run that is due while an earlier one has not finished."""
    missed: Literal["latest", "skip", "all"] = "latest"
    """Which of the runs that were due while no server ran are made up for."""


def schedule_shorthand(value: object) -> object:
    """`schedule: "@daily"` is short for `{cron: "@daily"}`."""
    return value if isinstance(value, Mapping | Schedule) else {"cron": value}
