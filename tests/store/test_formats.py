"""Every released format keeps opening. `formats/record.py` wrote these databases."""

import json
import sqlite3
from contextlib import closing
from importlib import import_module
from pathlib import Path

import pytest

from muster.api import views
from muster.engine import Engine, Snapshot
from muster.model.state.job import Outcome
from muster.store import JobFilter, Store
from muster.store.db import backups
from muster.store.jobs.rows import read_spec
from tests.store.formats.record import NODE, NOW, SECRET, end, settle

FORMATS = sorted(Path(__file__).with_name("formats").glob("*.sql"))
RECORDED = {
    "succeeded": {"succeeded", "array-0"},
    "failed": {"failed"},
    "cancelled": {"cancelled"},
    "suspended": {"suspended"},
    "running": {"gang", "array", "array-1", "workflow", "workflow-0", "service", "guest"},
    "queued": {"retrying", "waiting", "dependent", "workflow-1", "schedule"},
}


def by_state(store):
    found = {}
    for job in store.page(JobFilter(), None, 100)[0]:
        found.setdefault(job.state, set()).add(job.id)
        assert views.status(store.detail(job.id), job.submitter, None, {}, None).events
    return found


@pytest.mark.parametrize("sql", FORMATS, ids=lambda path: path.stem)
def test_its_jobs_are_all_there_and_run_to_their_ends(sql, database, tmp_path):
    with closing(sqlite3.connect(old := tmp_path / "old.db")) as file:
        file.executescript(sql.read_text(encoding="utf-8"))
    backups.restore(old, database, replace=False)

    with closing(Store(database)) as store:
        assert by_state(store) == RECORDED
        assert store.find("succeeded").spec.env == {"GREETING": "grüß dich"}
        assert store.detail("failed").attempts[0].usage.cpu_seconds == 30
        assert store.submitted_with("ann", "gang") == ("gang", "digest")
        assert store.tokens.find(SECRET, NOW).groups == ("ml",)
        assert store.ledger.settle(NOW) is False
        saved = store.load()
        assert [cluster.name for cluster in saved.clusters] == ["east"]

        engine = Engine.restore(Snapshot(saved.queues, [NODE], saved.jobs, saved.estimates), NOW)
        assert engine.decide(NOW).starts == []
        batch = {"gang", "waiting", "dependent", "array-1", "array-2", "workflow-0", "workflow-1"}
        for _ in batch:
            for job in [engine.jobs[name] for name in batch & engine.jobs.keys()]:
                for attempt in [*job.attempts.values()]:
                    end(engine, attempt, Outcome.SUCCEEDED, 0)
            settle(engine, store)
        assert by_state(store)["succeeded"] == RECORDED["succeeded"] | batch | {"array", "workflow"}


def test_a_job_of_the_first_release_keeps_its_meaning():
    """With the spellings and the defaults that it had there."""
    role = {
        "command": "x",
        "replicas": 2,
        "resources": {"cpu": 0.001, "memory": "1536Ki", "gpu": 2, "licence": 3},
        "pod": {"shared_memory": "1G", "volumes": {"/a": {"scratch": "123B"}}},
        "anti_affinity": [{"job": "other"}],
        "service": {"health": {"every": "0.5s"}},
    }
    written = {"timeout": "1d1h30m", "exit_codes": {"transient": [78]}, "roles": {"a": role}}
    migration = import_module("muster.store.migrations.versions.0014_resolved_jobs")

    job = read_spec(json.dumps(migration._job({"jobs": [written]}))).jobs[0]

    assert (job.name, job.timeout, job.grace, job.preemptible) == ("job", 91800, 10, True)
    assert (job.exit_codes.transient, job.exit_codes.permanent) == ((78,), ())
    [role] = job.roles.values()
    assert role.resources == {"cpu": 1, "memory": 1536 * 1024, "gpu": 2000, "licence": 3}
    assert (role.replicas.min, role.replicas.max) == (2, 2)
    assert (role.pod.shared_memory, role.pod.volumes["/a"].scratch) == (10**9, 123)
    assert (role.anti_affinity[0].per, role.anti_affinity[0].required) == ("node", True)
    assert (role.service.health.every, role.service.health.start, role.service.drain) == (
        0.5,
        600,
        30,
    )


def test_attempts_of_format_0013_get_their_backend_from_their_nodes_name(database, tmp_path):
    with closing(sqlite3.connect(old := tmp_path / "old.db")) as file:
        file.executescript(FORMATS[0].read_text(encoding="utf-8"))
        file.executescript("UPDATE attempts SET node = 'node-1@east' WHERE job = 'gang'")
    backups.restore(old, database, replace=False)

    with closing(Store(database)) as store:
        assert {(a.node, a.backend) for a in store.detail("gang").attempts} == {
            ("node-1@east", "east")
        }
        assert {attempt.backend for attempt in store.detail("failed").attempts} == {"local"}
