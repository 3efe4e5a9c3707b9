"""Narrows a query to what someone may see."""

from __future__ import annotations

from sqlalchemy import ColumnElement, func, or_, true, type_coerce

from muster.model.auth.visibility import Visibility
from muster.store.db.columns import Text


def within(
    scope: Visibility | None, user: ColumnElement[str], queue: ColumnElement[str]
) -> ColumnElement[bool]:
    if scope is None or scope.everything:
        return true()
    return or_(user == scope.user, *(in_queue(queue, top) for top in scope.queues))


def in_queue(queue: ColumnElement[str], top: str | ColumnElement[str]) -> ColumnElement[bool]:
    """In `top` or below it. LIKE would ignore case."""
    start = func.substr(queue, 1, func.length(type_coerce(top, Text)) + 1, type_=Text)
    return or_(queue == top, start == top + ".")
