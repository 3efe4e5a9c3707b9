"""The server's settings, which come from its environment."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Self, TypeVar

from muster.model.errors import InvalidInput, Problem
from muster.model.job.recovery import parse_webhook
from muster.model.queue.prices import Prices
from muster.model.units import MIB, parse_bytes, parse_duration

T = TypeVar("T")


@dataclass(frozen=True, slots=True)
class Settings:
    log_limit: int | None = None
    alerts: str | None = None  # a webhook that hears of every job
    retention: float | None = None  # how long finished jobs are kept; None is for ever
    prices: Prices | None = None
    archive: str | None = None  # a directory, or the URL of a prefix in a bucket
    gateway: str | None = None  # a Batch Processing Gateway's configuration file

    @classmethod
    def read(cls, environ: Mapping[str, str]) -> Self:
        def setting(name: str, parse: Callable[[str], T]) -> T | None:
            try:
                return parse(environ[name]) if environ.get(name) else None
            except ValueError as error:
                raise InvalidInput(Problem(str(error), source=name)) from None

        return cls(
            setting("MUSTER_LOG_LIMIT", lambda size: max(parse_bytes(size), MIB)),
            setting("MUSTER_ALERTS", parse_webhook),
            setting("MUSTER_RETENTION", _retention),
            setting("MUSTER_PRICES", Prices.parse),
            setting("MUSTER_ARCHIVE", _archive),
            setting("MUSTER_GATEWAY", str),
        )


def _archive(written: str) -> str:
    location = written.strip().removeprefix("file://").rstrip("/")
    scheme, is_url, rest = location.partition("://")
    if is_url and "@" in rest.partition("/")[0] and scheme != "abfs":  # it is shown in messages
        raise ValueError("leave out the credentials; give them as AWS_ACCESS_KEY_ID and the like")
    if not (is_url or location.startswith("/")):
        raise ValueError("give a directory's absolute path, or a URL such as s3://bucket/muster")
    return location


def _retention(written: str) -> float:
    if written.strip().isdecimal():  # it deletes data, so seconds must not be taken for days
        raise ValueError(f"give a unit, such as {written.strip()}d")
    if (seconds := parse_duration(written)) < 1:
        raise ValueError("must be at least 1s")
    return seconds
