"""Writes a database of today's format, with jobs of every kind, as SQL beside this file.

    python tests/store/formats/record.py

Run it for each release that has a new migration. Never change a file that it has written.
"""

import sqlite3
import tempfile
from contextlib import closing
from pathlib import Path

from muster.accounting import charges
from muster.engine import Engine
from muster.model.auth.identity import TokenKind
from muster.model.cluster import ClusterSpec
from muster.model.node import Node
from muster.model.queue.spec import QueueConfig
from muster.model.resources import Resources
from muster.model.state.external import DesiredJob
from muster.model.state.job import (
    AttemptEnded,
    AttemptStarted,
    ExternalWorkload,
    Outcome,
    Submitter,
    Usage,
)
from muster.store import Commit, IdempotencyRecord, NewJob, Store
from muster.store.auth.tokens import Token
from muster.store.tables import REVISION
from tests.support.jobs import resolved

NOW = 1_800_000_000.0
NODE = Node("n", Resources.parse({"cpu": 64, "memory": "64Gi", "gpu": 4}), {"rack": "a"})
SECRET = "the-secret-of-a-token"
ANN = Submitter("ann", ("ml",))
QUEUES = {"queues": [{"name": "research", "guaranteed": {"gpu": 2}, "queues": [{"name": "ml"}]}]}
JOBS = {
    "succeeded": {"env": {"GREETING": "grüß dich"}, "timeout": "2h"},
    "failed": {"command": ["python", "train.py"]},
    "cancelled": {},
    "suspended": {"checkpoints": "10m"},
    "retrying": {"retries": 2, "backoff": "1h"},
    "gang": {
        "command": None,
        "framework": "pytorch",
        "image": "example.org/train:1",
        "queue": "research.ml",
        "within": "rack",
        "inputs": {"data": "s3://bucket/data"},
        "roles": {
            "master": {"command": "x", "resources": {"gpu": 0.5}, "ports": ["http"]},
            "worker": {"command": "x", "resources": {"gpu": 1}, "replicas": {"min": 2, "max": 3}},
        },
    },
    "waiting": {"resources": {"gpu": 4}},
    "dependent": {"after": ["gang"]},
    "array": {"array": {"grid": {"RATE": [1, 2, 3]}, "parallel": 1}},
    "workflow": {
        "command": None,
        "jobs": [{"name": "a", "command": "x"}, {"name": "b", "command": "x", "after": "a"}],
    },
    "schedule": {"schedule": "0 3 * * *"},
    "service": {"ports": ["http"], "service": {"health": {"path": "/healthz"}}},
}


def settle(engine, store, **batch):
    while (changes := engine.decide(NOW)) or batch:
        new = [*batch.pop("new_jobs", ()), *(NewJob(*member) for member in changes.members)]
        placed = [attempt for _, attempts in changes.starts for attempt in attempts]
        estimates = engine.scheduler.estimates()
        store.commit(
            Commit(
                new, placed, changes.jobs, changes.attempts, changes.revised, changes.events,
                estimates=estimates, charges=charges.of(changes), **batch,
            )
        )  # fmt: skip
        batch = {}
        for a in placed:
            engine.report(AttemptStarted(a.job, a.role, a.index, a.number, NOW), NOW)
        for attempt in changes.stops:
            end(engine, attempt, Outcome.STOPPED, 143)


def end(engine, a, outcome, code):
    usage = Usage(0.5, 2**20, 30.0, 2**21)
    ended = AttemptEnded(a.job, a.role, a.index, a.number, NOW, outcome, code, usage=usage)
    engine.report(ended, NOW)


def play(store):
    engine, queues = Engine(NOW), QueueConfig.parse(QUEUES)
    engine.set_node(NODE, NOW)
    engine.set_queues(queues, NOW)
    settle(engine, store, queues=queues, clusters={"east": ClusterSpec.parse({"name": "east"})})
    for name, fields in JOBS.items():
        spec = resolved({"name": name, "command": "x"} | fields)
        job = engine.submit(name, spec, ANN, NOW, [*map(engine.find, spec.after)])
        settle(engine, store, new_jobs=[NewJob(job, spec.after, IdempotencyRecord(name, "digest"))])
    spec = resolved({"name": "guest", "command": "x"})
    wish = DesiredJob(
        spec, Submitter("ns", namespace="ns"), ExternalWorkload("east group", {"worker": 1})
    )
    settle(
        engine, store, new_jobs=[NewJob(engine.accept_external("guest", wish, "research.ml", NOW))]
    )
    for job, code in {"succeeded": 0, "array-0": 0, "failed": 3, "retrying": 1}.items():
        outcome = Outcome.FAILED if code else Outcome.SUCCEEDED
        end(engine, engine.jobs[job].attempts["worker", 0], outcome, code)
    engine.cancel("cancelled", "cancelled by ann", NOW)
    engine.suspend(engine.jobs["suspended"], "suspended by ann", NOW)
    settle(engine, store)
    store.tokens.add(Token("t", TokenKind.TOKEN, "ci", "ann", ("ml",), NOW, NOW + 60), SECRET)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        with closing(Store(path := Path(folder, "muster.db"))) as store:
            play(store)
        target = Path(__file__).with_name(f"{REVISION}.sql")
        with closing(sqlite3.connect(path)) as file, target.open("x", encoding="utf-8") as sql:
            sql.writelines(f"{line}\n" for line in file.iterdump())
