"""How an error travels from the server to a client."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Self

from muster.model import errors

# Subclasses come before their bases.
_KINDS: dict[str, tuple[type[errors.MusterError], int]] = {
    "refused": (errors.Refused, 422),
    "invalid_input": (errors.InvalidInput, 400),
    "unauthorized": (errors.Unauthorized, 401),
    "forbidden": (errors.Forbidden, 403),
    "not_found": (errors.NotFound, 404),
    "conflict": (errors.Conflict, 409),
    "throttled": (errors.Throttled, 429),
    "unavailable": (errors.Unavailable, 503),
    "internal": (errors.MusterError, 500),
}


@dataclass(frozen=True, slots=True)
class FieldProblem:
    path: tuple[str | int, ...]
    message: str
    line: int | None = None  # if the request had a file as text


@dataclass(frozen=True, slots=True)
class ErrorReply:
    """The body of every reply with a status of 400 or more."""

    error: str
    message: str
    problems: tuple[FieldProblem, ...] = ()

    @classmethod
    def of(cls, error: errors.MusterError) -> Self:
        kind = next(name for name, (kind, _) in _KINDS.items() if isinstance(error, kind))
        problems = error.problems if isinstance(error, errors.InvalidInput) else ()
        fields = tuple(FieldProblem(p.path, p.message, p.line) for p in problems)
        return cls(kind, str(error), fields)

    @property
    def status(self) -> int:
        return _KINDS[self.error][1]

    def exception(self) -> errors.MusterError:
        kind, _ = _KINDS.get(self.error, _KINDS["internal"])
        if issubclass(kind, errors.InvalidInput):
            return kind(*(errors.Problem(p.message, p.path) for p in self.problems))
        return kind(self.message)
