"""The log of a server or a proxy, as text or as one JSON object a line."""

from __future__ import annotations

import json
import logging
from collections.abc import Collection, Mapping
from datetime import UTC, datetime

from muster.model.errors import InvalidInput, Problem, quoted, suggestion

LEVELS = ("debug", "info", "warning", "error")

_STANDARD_FIELDS = {*vars(logging.makeLogRecord({})), "message", "asctime", "color_message"}


class _Json(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": record.getMessage(),
            **{name: value for name, value in vars(record).items() if name not in _STANDARD_FIELDS},
        }
        if record.exc_info:
            line["exception"] = self.formatException(record.exc_info)
        return json.dumps(line, default=str)


class _Text(logging.Formatter):
    def __init__(self) -> None:
        super().__init__("%(asctime)s %(levelname)s %(name)s: %(message)s")

    def formatMessage(self, record: logging.LogRecord) -> str:  # noqa: N802
        """A message may quote a user, who must not be able to begin a line."""
        return "\\n".join(super().formatMessage(record).splitlines())


_FORMATS = {"text": _Text, "json": _Json}


def configure(environment: Mapping[str, str]) -> logging.Handler:
    """Returns the handler, which writes to standard error."""
    form = _choice(environment, "MUSTER_LOG_FORMAT", _FORMATS, "text")
    level = _choice(environment, "MUSTER_LOG_LEVEL", LEVELS, "info")
    handler = logging.StreamHandler()
    handler.setFormatter(_FORMATS[form]())
    logging.basicConfig(handlers=[handler], level="ERROR" if level == "error" else "WARNING")
    logging.getLogger("muster").setLevel(level.upper())
    logging.captureWarnings(True)
    return handler


def _choice(
    environment: Mapping[str, str], name: str, choices: Collection[str], default: str
) -> str:
    chosen = environment.get(name, "").strip().lower() or default
    if chosen not in choices:
        message = f"{quoted(chosen)} is unknown; {suggestion(chosen, choices)}"
        raise InvalidInput(Problem(message, source=name))
    return chosen
