"""A resolved job says what its file said, and reads back with no rule or default of the file."""

import json
import pickle
import random
from contextlib import suppress

import msgspec
import pytest

from muster import InvalidInput, JobSpec
from muster.model.job import resolved as structs
from muster.model.job.resolve import as_file, resolve
from muster.store.db.row_codec import json_text
from muster.store.jobs.rows import read_spec
from tests.support import mixed_jobs
from tests.support.jobs import resolved

KINDS = [kind for name, kind in vars(structs).items() if name.startswith("Resolved")]


def test_a_job_is_the_same_after_storage_and_as_a_file_again():
    chance, specs = random.Random(0), []
    for _ in range(2000):
        with suppress(InvalidInput):
            specs.append(JobSpec.parse(mixed_jobs.draw(chance, ["x", "y"])))
    assert 500 < len(specs) < 1800

    for spec in specs:
        job = resolve(spec)
        assert read_spec(json_text(job)) == job
        assert list(read_spec(json_text(job)).roles) == list(spec.roles)
        assert pickle.loads(pickle.dumps(job)) == job
        assert as_file(job) == spec.dump()
        assert resolved(json.loads(json.dumps(spec.dump()))) == job


@pytest.mark.parametrize("kind", KINDS, ids=lambda kind: kind.__name__)
def test_a_field_that_is_not_stored_can_only_be_empty(kind):
    assert not any(f.default for f in msgspec.structs.fields(kind) if not f.required)


def test_every_field_of_the_job_file_is_resolved():
    schema = JobSpec.model_json_schema()["$defs"]
    del schema["Range"]  # resolving draws from it
    twins = {"JobSpec": "Job", "RoleCompletion": "Completion"}
    for name, model in schema.items():
        kind = getattr(structs, f"Resolved{twins.get(name, name)}")
        assert set(model["properties"]) <= set(kind.__struct_fields__), name


def test_a_stored_job_that_breaks_a_rule_of_the_file_is_read_all_the_same():
    job = resolved({"command": "x", "secrets": ["A"]}).replace(env={"A": "1"}, retries=10**6)
    assert read_spec(json_text(job)) == job
    with pytest.raises(InvalidInput):
        JobSpec.parse(as_file(job))


@pytest.mark.parametrize(
    ("fields", "transient", "permanent"),
    [
        ({}, (75,), (78,)),
        ({"exit_codes": {"transient": [78]}}, (78,), ()),
        ({"exit_codes": {"permanent": [75, 3]}}, (), (75, 3)),
        ({"dialect": "slurm"}, (), ()),
        ({"dialect": "slurm", "exit_codes": {"transient": [75], "permanent": [78]}}, (75,), (78,)),
    ],
)
def test_exit_codes_are_settled_once(fields, transient, permanent):
    spec = JobSpec.parse({"command": "x"} | fields)
    for job in resolve(spec), resolved(spec.dump()), read_spec(json_text(resolve(spec))):
        assert (job.exit_codes.transient, job.exit_codes.permanent) == (transient, permanent)


@pytest.mark.parametrize(
    ("fields", "field"),
    [
        ({"command": "x", "secrets": ["A"], "array": {"grid": {"A": [1]}}}, "secrets.A"),
        (
            {"array": {"list": [{"B": 1}, {"A": 1}]}, "jobs": [{"command": "x", "secrets": ["A"]}]},
            "jobs[0].secrets.A",
        ),
        ({"command": "x", "pod": {"patch": {"a": float("nan")}}}, "pod.patch"),
        (
            {"command": "x", "pod": {"patch": json.loads('{"a":' * 200 + "1" + "}" * 200)}},
            "pod.patch",
        ),
    ],
)
def test_what_could_not_be_run_or_stored_is_refused(fields, field):
    with pytest.raises(InvalidInput) as refusal:
        JobSpec.parse(fields)
    assert refusal.value.problems[0].field == field
