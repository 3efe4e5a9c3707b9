"""The schema as it is now. A change here needs a migration, and a test checks that they agree.

Times are seconds since the epoch. Usage of queues and nodes is not stored: it is derived from the
live attempts, so it cannot drift.
"""

from __future__ import annotations

from typing import Any

from sqlalchemy import (
    JSON,
    BigInteger,
    Boolean,
    Column,
    Double,
    ForeignKey,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    text,
)

from muster.store.db.columns import Text

REVISION = "0014"  # of the newest migration

metadata = MetaData()

_Serial = BigInteger().with_variant(Integer, "sqlite")  # SQLite numbers only an INTEGER key
_Bytewise = Text().with_variant(Text(collation="C"), "postgresql")  # a subtree is then a range


def _job_id(*, primary_key: bool) -> Column[str]:
    target = ForeignKey("jobs.id", ondelete="CASCADE")
    return Column("job", Text, target, primary_key=primary_key, nullable=False)


def _if_set(column: str) -> dict[str, Any]:
    return dict.fromkeys(("sqlite_where", "postgresql_where"), text(f"{column} IS NOT NULL"))


jobs = Table(
    "jobs",
    metadata,
    Column("seq", _Serial, primary_key=True),  # the order of submission
    Column("id", Text, nullable=False, unique=True),
    Column("name", Text, nullable=False),
    Column("user", Text, nullable=False),
    Column("groups", JSON, nullable=False),
    Column("namespace", Text),
    Column("submitted_at", Double, nullable=False),
    Column("after", JSON, nullable=False),
    Column("request_key", Text),
    Column("request_digest", Text),
    Column("origin", JSON(none_as_null=True)),
    Column("code", Text),  # the digest in `origin`, whose snapshot is kept as long as the job
    # An array is one row with `members` set; a member gets a row once it is eligible to run.
    Column("members", Integer),
    Column("member_of", Text),
    Column("member_index", Integer),
    Column("queue", _Bytewise, nullable=False),
    Column("revision", Integer, nullable=False),
    Column("state", Text, nullable=False),
    Column("reason", Text, nullable=False),
    Column("waits_for", JSON, nullable=False),
    Column("not_before", Double),
    Column("run", Integer, nullable=False),
    Column("last_attempt", Integer, nullable=False),
    Column("retries_used", Integer, nullable=False),
    Column("preemptions", Integer, nullable=False),
    Column("losses", Integer, nullable=False),
    Column("run_seconds", Double, nullable=False),
    Column("revoked_at", Double),
    Column("lost_seconds", Double, nullable=False, server_default="0"),
    Column("started_at", Double),
    Column("run_placed_at", Double),
    Column("run_started_at", Double),
    Column("finished_at", Double),
    Column("ending", Text),
    Column("stop_at", Double),
    Column("exit_code", Integer),
    Column("first_failure", Text),
    Column("external", JSON(none_as_null=True)),
    Column("owed", JSON(none_as_null=True)),
    Column("restart_state", JSON(none_as_null=True)),
    Column("service_state", JSON(none_as_null=True)),
    Column("progress", JSON(none_as_null=True)),
    Column("conditions", JSON, nullable=False, server_default="{}"),
    Column("skipped", Boolean, nullable=False, server_default="0"),
    Column("values", JSON, nullable=False, server_default="{}"),
    Column("peer_key", Text, nullable=False, server_default=""),
    # For `listing`. What follows `seq` lets it filter without reading the row.
    Index("jobs_by_name", "name", "state", "seq", "user", "queue"),
    Index("jobs_by_state", "state", "member_of", "seq", "user", "queue"),
    Index("jobs_by_user", "user", "state", "member_of", "seq", "queue"),
    Index("jobs_by_queue", "queue", "state", "member_of", "seq", "user"),
    Index("jobs_by_parent", "member_of", "seq", **_if_set("member_of")),
    Index("jobs_by_finish", "finished_at", **_if_set("finished_at")),
    Index("jobs_by_code", "code", **_if_set("code")),
    Index("jobs_by_request", "user", "request_key", unique=True, **_if_set("request_key")),
    sqlite_autoincrement=True,
)

specs = Table(
    "specs",
    metadata,
    _job_id(primary_key=True),
    Column("revision", Integer, primary_key=True),
    Column("spec", Text, nullable=False),  # JSON as text: the order of roles decides ranks
)

batch_records = Table(
    "bundles",
    metadata,
    Column("user", Text, primary_key=True),
    Column("key", Text, primary_key=True),
    Column("digest", Text, nullable=False),
    Column("ids", JSON, nullable=False),
    _job_id(primary_key=False),  # the first of them
    Index("bundles_by_job", "job"),
)

attempts = Table(
    "attempts",
    metadata,
    _job_id(primary_key=True),
    Column("number", Integer, primary_key=True),
    Column("role", Text, primary_key=True),
    Column("index", Integer, primary_key=True),
    Column("run", Integer, nullable=False),
    Column("node", Text, nullable=False),
    Column("devices", JSON, nullable=False),
    Column("placed_at", Double, nullable=False),
    Column("revision", Integer, nullable=False),
    Column("adopted", Boolean, nullable=False),
    Column("state", Text, nullable=False),
    Column("host", Text, nullable=False),
    Column("ports", JSON, nullable=False),
    Column("started_at", Double),
    Column("ended_at", Double),
    Column("stop_cause", Text),
    Column("outcome", Text),
    Column("exit_code", Integer),
    Column("message", Text, nullable=False),
    Column("lost_peer", Boolean, nullable=False),
    Column("usage", JSON(none_as_null=True)),
    Column("backend", Text, nullable=False, server_default="local"),
    Column("image", Text, nullable=False, server_default=""),
)

events = Table(
    "events",
    metadata,
    Column("seq", _Serial, primary_key=True),
    _job_id(primary_key=False),
    Column("at", Double, nullable=False),
    Column("kind", Text, nullable=False),
    Column("message", Text, nullable=False),
    Index("events_by_job", "job", "seq"),
    sqlite_autoincrement=True,
)

queue_files = Table(
    "queue_files",
    metadata,
    Column("seq", _Serial, primary_key=True),  # the newest is in force
    Column("content", Text, nullable=False),
    Column("text", Text),  # as it was written, if it came as a file of Muster's own
    sqlite_autoincrement=True,
)

estimates = Table(
    "learned",
    metadata,
    Column("key", Text, primary_key=True),
    Column("value", JSON, nullable=False),
)

clusters = Table(
    "clusters",
    metadata,
    Column("name", Text, primary_key=True),
    Column("spec", JSON, nullable=False),  # it names a kubeconfig, and holds no credentials
)

# One row. Its id marks the pods that are this installation's to adopt and to remove.
installation = Table("installation", metadata, Column("id", Text, primary_key=True))

# One row. `store/db/lease.py` says why the term is its key.
lease = Table(
    "lease",
    metadata,
    Column("term", BigInteger, primary_key=True, autoincrement=False),
    Column("holder", Text, nullable=False),
    Column("expires_at", Double, nullable=False),
)

replicas = Table(
    "replicas",
    metadata,
    Column("id", Text, primary_key=True),
    Column("url", Text, nullable=False),
    Column("certificate", Text, nullable=False),
    Column("version", Text, nullable=False),
    Column("pid", Integer, nullable=False),
    Column("home", Text, nullable=False),
    Column("runs_local", Boolean, nullable=False),
    Column("seen_at", Double, nullable=False),
)

drain_states = Table(
    "node_orders",
    metadata,
    Column("node", Text, primary_key=True),
    Column("content", JSON, nullable=False),
)

alerts = Table(
    "alerts",
    metadata,
    Column("seq", _Serial, primary_key=True),
    Column("url", Text, nullable=False),
    Column("body", JSON, nullable=False),
    Column("raised_at", Double, nullable=False),
    Column("due_at", Double, nullable=False, index=True),
    sqlite_autoincrement=True,
)

# What is recorded of use. Amounts are cores, bytes and GPUs, times seconds.

_SUMS = ["jobs"]
_SUMS += [r + kind for kind in ("", "_measured", "_used") for r in ("cpu", "memory", "gpu")]

usage_journal = Table(
    "usage_journal",
    metadata,
    Column("seq", _Serial, primary_key=True),
    Column("charges", LargeBinary, nullable=False),  # of one commit, until added to `usage`
    sqlite_autoincrement=True,
)

usage = Table(
    "usage",
    metadata,
    Column("span", Integer, primary_key=True),  # the row is for so many seconds from `at`
    Column("at", BigInteger, primary_key=True),
    Column("user", Text, primary_key=True),
    Column("queue", Text, primary_key=True),
    Column("gpu_model", Text, primary_key=True),
    *(Column(name, Double, nullable=False) for name in _SUMS),
)

# The same for all users together, and for spans of a day or more.
queue_usage = Table(
    "queue_usage",
    metadata,
    Column("span", Integer, primary_key=True),
    Column("at", BigInteger, primary_key=True),
    Column("queue", Text, primary_key=True),
    Column("gpu_model", Text, primary_key=True),
    *(Column(name, Double, nullable=False) for name in _SUMS),
)

gpu_models = Table(
    "gpu_models",
    metadata,
    Column("node", Text, primary_key=True),
    Column("model", Text, nullable=False),
)

measurements = Table(
    "measurements",
    metadata,
    _job_id(primary_key=True),
    Column("content", LargeBinary, nullable=False),
)

queue_history = Table(
    "queue_history",
    metadata,
    Column("step", Integer, primary_key=True),
    Column("queue", Text, primary_key=True),
    Column("at", BigInteger, primary_key=True),
    *(Column(name, Double, nullable=False) for name in ("seconds", "running", "waiting_jobs")),
    *(
        Column(f"{kind}_{resource}", Double, nullable=False)
        for kind in ("guaranteed", "fair_share", "used", "borrowed", "waiting")
        for resource in ("cpu", "memory", "gpu")
    ),
    Index("queue_history_by_age", "step", "at"),
)

# What replicas cannot keep in their homes.

logs = Table(
    "logs",
    metadata,
    _job_id(primary_key=True),
    Column("log", Text, primary_key=True),
    Column("size", BigInteger, nullable=False),
    Column("sealed", Boolean, nullable=False, index=True),
    Column("offset", BigInteger),  # with `mark`: where another server can go on capturing it
    Column("mark", Text),
)

log_chunks = Table(
    "log_chunks",
    metadata,
    _job_id(primary_key=True),
    Column("log", Text, primary_key=True),
    Column("end", BigInteger, primary_key=True),
    Column("start", BigInteger, nullable=False),
    Column("kept_here", Integer, nullable=False, index=True),  # the size of `content`
    Column("content", LargeBinary),  # null if it is in the archive
)

snapshots = Table(
    "snapshots",
    metadata,
    Column("digest", Text, primary_key=True),
    Column("used_at", Double, nullable=False),
)

snapshot_parts = Table(
    "snapshot_parts",
    metadata,
    Column("digest", Text, ForeignKey("snapshots.digest", ondelete="CASCADE"), primary_key=True),
    Column("number", Integer, primary_key=True),
    Column("content", LargeBinary, nullable=False),
)

snapshot_holds = Table(
    "snapshot_holds",
    metadata,
    Column("holder", Text, primary_key=True),  # a job, or a revision of a service
    Column("job", Text, nullable=False),  # which may have yet to be stored
    Column("digest", Text, nullable=False),
    Column("since", Double, nullable=False),
)

tokens = Table(
    "tokens",
    metadata,
    Column("id", Text, primary_key=True),
    Column("digest", Text, nullable=False, unique=True),
    Column("kind", Text, nullable=False),
    Column("name", Text, nullable=False),
    Column("user", Text, nullable=False, index=True),
    Column("groups", JSON, nullable=False),
    Column("created_at", Double, nullable=False),
    Column("expires_at", Double, nullable=False, index=True),
    Column("parent", Text),
    Column("federated", Boolean, nullable=False),
    Column("used_at", Double),
)

audit = Table(
    "audit",
    metadata,
    Column("seq", _Serial, primary_key=True),
    Column("at", Double, nullable=False, index=True),
    *(
        Column(name, Text, nullable=False)
        for name in ("user", "token", "address", "action", "target", "detail")
    ),
    Column("status", Integer, nullable=False),
    Index("audit_by_user", "user", "seq"),
    Index("audit_by_target", "target", "seq"),
    sqlite_autoincrement=True,
)

secrets = Table(
    "secrets",
    metadata,
    Column("owner", Text, primary_key=True),
    Column("name", Text, primary_key=True),
    Column("key_id", Text, nullable=False),
    Column("content", Text, nullable=False),  # encrypted
    Column("updated_at", Double, nullable=False),
)

source_requests = Table(
    "originals",
    metadata,
    Column("seq", _Serial, primary_key=True),
    _job_id(primary_key=False),
    Column("protocol", Text, nullable=False),
    Column("name", Text, nullable=False),
    Column("content", JSON, nullable=False),
    Index("originals_by_job", "job", unique=True),
    Index("originals_by_protocol", "protocol", "seq"),
    sqlite_autoincrement=True,
)
