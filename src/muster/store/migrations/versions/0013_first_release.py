"""Create the tables of the first release."""

import secrets
from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0013"
down_revision = None

_RESOURCES = ("cpu", "memory", "gpu")
_SUMS = ["jobs", *(r + kind for kind in ("", "_measured", "_used") for r in _RESOURCES)]
_SHARES = ("guaranteed", "fair_share", "used", "borrowed", "waiting")

_Parts = list[sa.schema.SchemaItem]


def upgrade() -> None:
    _create_jobs()
    _create_settings()
    _create_usage()
    _create_archive()
    _create_access()


def _create_jobs() -> None:
    _create(
        "jobs",
        _serial(),
        _required(sa.Text, "id name user state reason"),
        _required(sa.Text().with_variant(sa.Text(collation="C"), "postgresql"), "queue"),
        _required(sa.JSON, "groups after waits_for"),
        _required(sa.Integer, "revision run last_attempt retries_used preemptions losses"),
        _required(sa.Double, "submitted_at served"),
        _optional(sa.Text, "namespace request_key request_digest member_of ending culprit"),
        _optional(sa.JSON, "guest owed healing progress serving"),
        _optional(sa.Integer, "members member_index exit_code"),
        _optional(sa.Double, "not_before started_at run_placed_at run_started_at"),
        _optional(sa.Double, "finished_at stop_at"),
        _required(sa.JSON, "conditions values", server_default="{}"),
        _required(sa.Boolean, "skipped", server_default="0"),
        _required(sa.Text, "peer_key", server_default=""),
        [sa.UniqueConstraint("id")],
    )
    _index("jobs_by_name", "jobs", "name state seq user queue")
    _index("jobs_by_state", "jobs", "state member_of seq user queue")
    _index("jobs_by_user", "jobs", "user state member_of seq queue")
    _index("jobs_by_queue", "jobs", "queue state member_of seq user")
    _index("jobs_by_parent", "jobs", "member_of seq", if_set="member_of")
    _index("jobs_by_finish", "jobs", "finished_at", if_set="finished_at")
    _index("jobs_by_request", "jobs", "user request_key", if_set="request_key", unique=True)
    _create("specs", _job(key=True), _key(sa.Integer, "revision"), _required(sa.Text, "spec"))
    _create(
        "attempts",
        _job(key=True),
        _key(sa.Integer, "number"),
        _key(sa.Text, "role"),
        _key(sa.Integer, "index"),
        _required(sa.Integer, "run revision"),
        _required(sa.Text, "node state host message"),
        _required(sa.JSON, "devices ports"),
        _required(sa.Double, "placed_at"),
        _required(sa.Boolean, "adopted lost_peer"),
        _optional(sa.Double, "started_at ended_at"),
        _optional(sa.Text, "stop_cause outcome"),
        _optional(sa.Integer, "exit_code"),
        _optional(sa.JSON, "usage"),
    )
    _create(
        "events", _serial(), _job(), _required(sa.Double, "at"), _required(sa.Text, "kind message")
    )
    _index("events_by_job", "events", "job seq")
    _create(
        "bundles",
        _key(sa.Text, "user key"),
        _required(sa.Text, "digest"),
        _required(sa.JSON, "ids"),
        _job(),
    )
    _index("bundles_by_job", "bundles", "job")
    _create(
        "originals",
        _serial(),
        _job(),
        _required(sa.Text, "protocol name"),
        _required(sa.JSON, "content"),
    )
    _index("originals_by_job", "originals", "job", unique=True)
    _index("originals_by_protocol", "originals", "protocol seq")
    _create(
        "alerts",
        _serial(),
        _required(sa.Text, "url"),
        _required(sa.JSON, "body"),
        _required(sa.Double, "raised_at due_at"),
    )
    _index("ix_alerts_due_at", "alerts", "due_at")


def _create_settings() -> None:
    _create("queue_files", _serial(), _required(sa.Text, "content"))
    _create("learned", _key(sa.Text, "key"), _required(sa.JSON, "value"))
    _create("clusters", _key(sa.Text, "name"), _required(sa.JSON, "spec"))
    _create("node_orders", _key(sa.Text, "node"), _required(sa.JSON, "content"))
    op.bulk_insert(_create("installation", _key(sa.Text, "id")), [{"id": secrets.token_hex(6)}])
    lease = _create(
        "lease",
        _key(sa.BigInteger, "term"),
        _required(sa.Text, "holder"),
        _required(sa.Double, "expires_at"),
    )
    op.bulk_insert(lease, [{"term": 0, "holder": "", "expires_at": 0}])
    _create(
        "replicas",
        _key(sa.Text, "id"),
        _required(sa.Text, "url certificate version home"),
        _required(sa.Integer, "pid"),
        _required(sa.Boolean, "runs_local"),
        _required(sa.Double, "seen_at"),
    )


def _create_usage() -> None:
    _create("usage_journal", _serial(), _required(sa.LargeBinary, "charges"))
    for table, key in ("usage", "user queue gpu_model"), ("queue_usage", "queue gpu_model"):
        period = _key(sa.Integer, "span") + _key(sa.BigInteger, "at")
        _create(table, period, _key(sa.Text, key), _required(sa.Double, " ".join(_SUMS)))
    _create("gpu_models", _key(sa.Text, "node"), _required(sa.Text, "model"))
    _create("measurements", _job(key=True), _required(sa.LargeBinary, "content"))
    _create(
        "queue_history",
        _key(sa.Integer, "step"),
        _key(sa.Text, "queue"),
        _key(sa.BigInteger, "at"),
        _required(sa.Double, "seconds running waiting_jobs"),
        _required(sa.Double, " ".join(f"{share}_{r}" for share in _SHARES for r in _RESOURCES)),
    )
    _index("queue_history_by_age", "queue_history", "step at")


def _create_archive() -> None:
    _create(
        "logs",
        _job(key=True),
        _key(sa.Text, "log"),
        _required(sa.BigInteger, "size"),
        _required(sa.Boolean, "sealed"),
        _optional(sa.BigInteger, "offset"),
        _optional(sa.Text, "mark"),
    )
    _index("ix_logs_sealed", "logs", "sealed")
    _create(
        "log_chunks",
        _job(key=True),
        _key(sa.Text, "log"),
        _key(sa.BigInteger, "end"),
        _required(sa.BigInteger, "start"),
        _required(sa.Integer, "kept_here"),
        _optional(sa.LargeBinary, "content"),
    )
    _index("ix_log_chunks_kept_here", "log_chunks", "kept_here")
    _create("snapshots", _key(sa.Text, "digest"), _required(sa.Double, "used_at"))
    _create(
        "snapshot_parts",
        _key(sa.Text, "digest"),
        _key(sa.Integer, "number"),
        _required(sa.LargeBinary, "content"),
        [sa.ForeignKeyConstraint(["digest"], ["snapshots.digest"], ondelete="CASCADE")],
    )
    _create(
        "snapshot_holds",
        _key(sa.Text, "holder"),
        _required(sa.Text, "job digest"),
        _required(sa.Double, "since"),
    )


def _create_access() -> None:
    _create(
        "tokens",
        _key(sa.Text, "id"),
        _required(sa.Text, "digest", unique=True),
        _required(sa.Text, "kind name user"),
        _required(sa.JSON, "groups"),
        _required(sa.Double, "created_at expires_at"),
        _optional(sa.Text, "parent"),
        _required(sa.Boolean, "federated"),
        _optional(sa.Double, "used_at"),
    )
    _index("ix_tokens_user", "tokens", "user")
    _index("ix_tokens_expires_at", "tokens", "expires_at")
    _create(
        "audit",
        _serial(),
        _required(sa.Double, "at"),
        _required(sa.Text, "user token address action target detail"),
        _required(sa.Integer, "status"),
    )
    _index("ix_audit_at", "audit", "at")
    _index("audit_by_user", "audit", "user seq")
    _index("audit_by_target", "audit", "target seq")
    _create(
        "secrets",
        _key(sa.Text, "owner name"),
        _required(sa.Text, "key_id content"),
        _required(sa.Double, "updated_at"),
    )


def _create(name: str, *parts: _Parts) -> sa.Table:
    items = [item for part in parts for item in part]
    numbered = isinstance(items[0], sa.Column) and items[0].name == "seq"
    return op.create_table(name, *items, sqlite_autoincrement=numbered)


def _index(name: str, table: str, columns: str, if_set: str = "", unique: bool = False) -> None:
    where = sa.text(f"{if_set} IS NOT NULL") if if_set else None
    op.create_index(
        name, table, columns.split(), unique=unique, sqlite_where=where, postgresql_where=where
    )


def _serial() -> _Parts:
    return [sa.Column("seq", sa.BigInteger().with_variant(sa.Integer, "sqlite"), primary_key=True)]


def _job(*, key: bool = False) -> _Parts:
    target = sa.ForeignKey("jobs.id", ondelete="CASCADE")
    return [sa.Column("job", sa.Text, target, nullable=False, primary_key=key)]


def _key(kind: Any, names: str) -> _Parts:
    return _required(kind, names, primary_key=True, autoincrement=False)


def _required(kind: Any, names: str, **options: Any) -> _Parts:
    return [sa.Column(name, kind, nullable=False, **options) for name in names.split()]


def _optional(kind: Any, names: str) -> _Parts:
    return [sa.Column(name, kind) for name in names.split()]
