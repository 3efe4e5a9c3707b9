"""Writes what one iteration of the control loop has changed."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any

from sqlalchemy import Connection, Table, bindparam

from muster.store.db import bulk
from muster.store.db.row_codec import transposed
from muster.store.jobs import rows
from muster.store.records import Commit, NewJob
from muster.store.tables import (
    alerts,
    attempts,
    batch_records,
    clusters,
    drain_states,
    estimates,
    events,
    jobs,
    queue_files,
    source_requests,
    specs,
    usage_journal,
)
from muster.store.usage.ledger import journal_rows

_MAX_KEYS = 1000
_DROP_SPEC = specs.delete().where(
    specs.c.job == bindparam("job"), specs.c.revision == bindparam("revision")
)


def write(connection: Connection, batch: Commit) -> None:
    _write_jobs(connection, batch)
    configs = [] if batch.queues is None else [batch.queues]
    queues = [{"content": json.dumps(each.dump()), "text": batch.queues_text} for each in configs]
    for table, added in (
        (
            batch_records,
            [
                vars(batch_record) | {"job": batch_record.ids[0]}
                for batch_record in batch.batch_records
            ],
        ),
        (source_requests, _originals(batch.new_jobs)),
        (usage_journal, journal_rows(batch.charges)),
        (queue_files, queues),
        (alerts, [asdict(alert) | {"due_at": alert.raised_at} for alert in batch.alerts]),
    ):
        if added:
            connection.execute(table.insert(), added)
    _replace(connection, estimates, batch.estimates)
    _replace(connection, drain_states, {n: o and asdict(o) for n, o in batch.drain_states.items()})
    _replace(connection, clusters, {name: c and c.dump() for name, c in batch.clusters.items()})


def _write_jobs(connection: Connection, batch: Commit) -> None:
    new_jobs = [each.job for each in batch.new_jobs]
    new = {*new_jobs, *batch.new_attempts}
    if new_jobs:
        bulk.insert(connection, jobs, rows.write_new_jobs(batch.new_jobs))
        bulk.insert(connection, specs, rows.write_specs(new_jobs))
    if batch.new_attempts:
        bulk.insert(connection, attempts, rows.write_attempts([*batch.new_attempts]))
    if changed_jobs := [job for job in batch.jobs if job not in new]:
        bulk.update(connection, jobs, ["id"], rows.write_changed_jobs(changed_jobs))
    if changed_attempts := [attempt for attempt in batch.attempts if attempt not in new]:
        key = attempts.primary_key.columns.keys()
        bulk.update(connection, attempts, key, rows.write_changed_attempts(changed_attempts))
    if batch.respecified:  # perhaps as a new revision
        revisions = [{"job": job.id, "revision": job.revision} for job in batch.respecified]
        connection.execute(_DROP_SPEC, revisions)
        bulk.update(connection, jobs, ["id"], rows.write_queues([*batch.respecified]))
        bulk.insert(connection, specs, rows.write_specs([*batch.respecified]))
    if batch.events:
        bulk.insert(connection, events, rows.write_events(batch.events))


def _originals(new: Sequence[NewJob]) -> list[dict[str, Any]]:
    sent = ((each.job.id, each.idempotency.source_request) for each in new if each.idempotency)
    return [vars(source_request) | {"job": job} for job, source_request in sent if source_request]


def _replace(connection: Connection, table: Table, entries: Mapping[str, Any]) -> None:
    """In a table of keys and JSON values. None deletes an entry."""
    key, _ = table.c
    keys = [name for name, value in entries.items() if value is None]
    for start in range(0, len(keys), _MAX_KEYS):
        connection.execute(table.delete().where(key.in_(keys[start : start + _MAX_KEYS])))
    if kept := [(k, json.dumps(value)) for k, value in entries.items() if value is not None]:
        bulk.put(connection, table, transposed(table.c.keys(), kept))
