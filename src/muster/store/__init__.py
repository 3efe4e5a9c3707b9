"""Tables, transactions, migrations and the event history."""

from muster.store.records import (
    BatchIdempotencyRecord,
    Commit,
    IdempotencyRecord,
    JobDetail,
    JobFilter,
    NewJob,
    RecoveryState,
)
from muster.store.store import Store

__all__ = [
    "BatchIdempotencyRecord",
    "Commit",
    "IdempotencyRecord",
    "JobDetail",
    "JobFilter",
    "NewJob",
    "RecoveryState",
    "Store",
]
