"""Store jobs as they were resolved, and rename columns and keys."""

import json
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0014"
down_revision = "0013"

_RENAMED_COLUMNS = {
    "served": "run_seconds",
    "culprit": "first_failure",
    "guest": "external",
    "healing": "restart_state",
    "serving": "service_state",
}
_AT_ONCE = 2000  # rows

_Fields = dict[str, Any]


def upgrade() -> None:
    for old, new in _RENAMED_COLUMNS.items():
        op.execute(f'ALTER TABLE jobs RENAME COLUMN "{old}" TO "{new}"')
    _rewrite("jobs", ["seq"], "restart_state", sa.JSON(), _restart_state)
    _rewrite("jobs", ["seq"], "service_state", sa.JSON(), _service_state)


def _restart_state(state: _Fields) -> _Fields:
    names = {"excused": "tolerated", "shunned": "avoided_nodes"}
    return {names.get(key, key): value for key, value in state.items()}


def _service_state(state: _Fields) -> _Fields:
    state["tasks"] = state.pop("posts")
    return state


def _rewrite(
    name: str, key: Sequence[str], column: str, kind: Any, convert: Callable[[Any], Any]
) -> None:
    """A value that cannot be converted stays as it is, and its job fails when it is read."""
    table = sa.table(name, *map(sa.column, [*key, column]))
    same_row = (table.c[part] == sa.bindparam(f"old_{part}") for part in key)
    text = sa.bindparam("text", type_=sa.Text)
    is_postgres = op.get_bind().dialect.name == "postgresql"
    update = table.update().where(*same_row)
    update = update.values({column: sa.cast(text, kind) if is_postgres else text})
    for rows in _pages(table, key, column):
        changes = []
        for *values, before in rows:
            try:
                after = json.dumps(convert(json.loads(before)), separators=(",", ":"))
            except (ValueError, LookupError, TypeError, AttributeError):
                continue
            changes.append(
                {f"old_{k}": v for k, v in zip(key, values, strict=True)} | {"text": after}
            )
        if changes:
            op.get_bind().execute(update, changes)


def _pages(table: sa.TableClause, key: Sequence[str], column: str) -> Iterator[Sequence[Any]]:
    keys = [table.c[part] for part in key]
    query = sa.select(*keys, sa.cast(table.c[column], sa.Text)).where(table.c[column].is_not(None))
    page = query = query.order_by(*keys).limit(_AT_ONCE)
    while rows := op.get_bind().execute(page).all():
        yield rows
        page = query.where(sa.tuple_(*keys) > sa.tuple_(*rows[-1][:-1]))
