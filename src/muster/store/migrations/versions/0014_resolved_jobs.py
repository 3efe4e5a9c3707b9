"""Store jobs as they were resolved, name each attempt's backend, and rename columns and keys.

Format 0013 kept a job as the shortest job file that gave it. The defaults and spellings here are
those of that release, and must not follow later ones.
"""

import json
import re
from collections.abc import Callable, Iterator, Sequence
from decimal import Decimal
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
_SECONDS = {"d": 86400, "h": 3600, "m": 60, "s": 1}
_BYTES = {"": 1, "B": 1}
_BYTES |= {unit: 1000**power for power, unit in enumerate("KMGTP", 1)}
_BYTES |= {f"{unit}i": 1024**power for power, unit in enumerate("KMGTP", 1)}
_EXIT_CODES = {"transient": [75], "permanent": [78]}
_SCHEDULE = {"timezone": "UTC", "overlap": "skip", "missed": "latest"}
_SERVICE = {"protocol": "http", "host": "127.0.0.1", "public": True, "surge": 1, "drain": "30s"}
_HEALTH = {"every": "5s", "timeout": "5s", "failures": 3, "start": "10m"}
_JOB_POD = {"ship_code": True, "replace_when_silent": True}

_Fields = dict[str, Any]


def upgrade() -> None:
    for old, new in _RENAMED_COLUMNS.items():
        op.execute(f'ALTER TABLE jobs RENAME COLUMN "{old}" TO "{new}"')
    _rewrite("specs", ["job", "revision"], "spec", sa.Text(), _job)
    _rewrite("jobs", ["seq"], "restart_state", sa.JSON(), _restart_state)
    _rewrite("jobs", ["seq"], "service_state", sa.JSON(), _service_state)
    _name_backends()
    op.add_column("jobs", sa.Column("revoked_at", sa.Double))
    op.add_column("jobs", sa.Column("lost_seconds", sa.Double, nullable=False, server_default="0"))
    op.add_column("attempts", sa.Column("image", sa.Text, nullable=False, server_default=""))
    op.add_column("jobs", sa.Column("origin", sa.JSON(none_as_null=True)))
    op.add_column("jobs", sa.Column("code", sa.Text))
    op.add_column("queue_files", sa.Column("text", sa.Text))
    if_set = sa.text("code IS NOT NULL")
    op.create_index("jobs_by_code", "jobs", ["code"], sqlite_where=if_set, postgresql_where=if_set)


def _name_backends() -> None:
    """A cluster's nodes are called NODE@CLUSTER, and any other is the server's own."""
    op.add_column("attempts", sa.Column("backend", sa.Text, nullable=False, server_default="local"))
    at = "strpos(node, '@')" if op.get_bind().dialect.name == "postgresql" else "instr(node, '@')"
    op.execute(f"UPDATE attempts SET backend = substr(node, {at} + 1) WHERE {at} > 0")


def _job(written: _Fields) -> _Fields:
    job = _job_or_role({"name": "job", "preemptible": True, "grace": "10s"} | written)
    _convert(job, _seconds, "timeout grace checkpoints max_wait backoff deadline idle")
    _convert(job.get("watchdog", {}), _seconds, "silence stall heartbeat idle_gpu")
    _convert(job, lambda rule: {"factor": 2} | rule | {"max": _bytes(rule["max"])}, "more_memory")
    _convert(job, lambda schedule: _SCHEDULE | schedule, "schedule")
    _convert(job, lambda pod: _JOB_POD | pod, "pod")
    _convert(job, lambda links: {n: {"path": "/"} | link for n, link in links.items()}, "links")
    _convert(job, lambda roles: {name: _role(role) for name, role in roles.items()}, "roles")
    _convert(job, lambda jobs: [*map(_job, jobs)], "jobs")
    stated = job.get("exit_codes", {})
    listed = {code for codes in stated.values() for code in codes}
    usual = {kind: [c for c in codes if c not in listed] for kind, codes in _EXIT_CODES.items()}
    return job | {"exit_codes": usual | stated}


def _role(written: _Fields) -> _Fields:
    role = _job_or_role({"replicas": 1} | written)
    _convert(role, lambda n: n if isinstance(n, dict) else {"min": n, "max": n}, "replicas")
    _convert(role, _resources, "resources overhead")
    _convert(role, _service, "service")
    return role


def _job_or_role(fields: _Fields) -> _Fields:
    affinity = {"per": "node", "required": True}
    _convert(fields, lambda rules: [affinity | rule for rule in rules], "affinity anti_affinity")
    _convert(fields, lambda reactions: [{"then": "fail"} | each for each in reactions], "on")
    pod = fields.get("pod", {})
    _convert(pod, _bytes, "shared_memory")
    for volume in pod.get("volumes", {}).values():
        _convert(volume, _bytes, "scratch")
    return fields


def _service(written: _Fields) -> _Fields:
    service: _Fields = _SERVICE | written | {"health": _HEALTH | written.get("health", {})}
    _convert(service, _seconds, "drain")
    _convert(service["health"], _seconds, "every timeout start")
    return service


def _resources(written: _Fields) -> _Fields:
    def amount(name: str, value: Any) -> int:
        if name in ("cpu", "gpu"):
            return round(Decimal(str(value)) * 1000)
        return _bytes(value) if isinstance(value, str) else int(value)

    return {name: amount(name, value) for name, value in written.items()}


def _seconds(text: str) -> float:
    parts = re.findall(r"([0-9.]+)([dhms])", text)
    return float(sum(Decimal(number) * _SECONDS[unit] for number, unit in parts))


def _bytes(text: str) -> int:
    [(number, unit)] = re.findall(r"([0-9]+)(\D*)", text)
    return int(number) * _BYTES[unit]


def _convert(fields: _Fields, change: Callable[[Any], Any], names: str) -> None:
    for name in fields.keys() & names.split():
        fields[name] = change(fields[name])


def _restart_state(state: _Fields) -> _Fields:
    names = {"excused": "tolerated", "shunned": "avoided_nodes"}
    return {names.get(key, key): value for key, value in state.items()}


def _service_state(state: _Fields) -> _Fields:
    state["tasks"] = state.pop("posts")
    state["earlier"] = {n: _job(json.loads(text)) for n, text in state["earlier"].items()}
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
            except (ValueError, LookupError, TypeError, AttributeError, ArithmeticError):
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
