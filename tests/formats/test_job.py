"""The job file, however it was saved."""

import codecs
import json

import pytest
import yaml

from muster import InvalidInput, JobSpec, read_job
from muster.model.job.resolve import resolve
from tests.support.installation import CHECKOUT

EVERY_FIELD = """\
name: mnist
queue: research.vision
priority: -1
framework: pytorch
image: example.org/train:1
env: {EPOCHS: "3", GREETING: "grüß 🙂"}
retries: 2
timeout: 2h
preemptible: false
checkpoints: 10m
after: [prepare]
select: {disk: ssd}
within: rack
roles:
  worker:
    replicas: {min: 2, max: 8}
    resources: {cpu: 2, memory: 8Gi, gpu: 0.25, licence: 1}
    ports: [http]
    command: |
      cd src
      python train.py
"""

SAVED_AS = {
    "BOM": codecs.BOM_UTF8 + EVERY_FIELD.encode(),
    "CRLF": EVERY_FIELD.replace("\n", "\r\n").encode(),
    "markers and blank lines": f"\n\n---\n# comment\n{EVERY_FIELD}---\n\n".encode(),
    "JSON with tabs": json.dumps(yaml.safe_load(EVERY_FIELD), indent="\t").encode(),
}


@pytest.fixture
def read(tmp_path):
    def read(content):
        path = tmp_path / "job.yaml"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_job(path)

    return read


def test_every_field_has_its_value(read):
    spec = read(EVERY_FIELD)
    assert (spec.name, spec.queue, spec.priority) == ("mnist", "research.vision", -1)
    assert (spec.timeout, spec.checkpoints, spec.preemptible) == (7200, 600, False)
    worker = spec.roles["worker"]
    assert (worker.replicas.min, worker.replicas.max, worker.ports) == (2, 8, {"http": 0})
    assert worker.resources == {"cpu": 2000, "memory": 8 << 30, "gpu": 250, "licence": 1}
    assert worker.command == "cd src\npython train.py\n"


@pytest.mark.parametrize("form", SAVED_AS)
def test_it_reads_the_same_however_it_was_saved(read, form):
    assert read(SAVED_AS[form]) == read(EVERY_FIELD)


def test_what_is_dumped_reads_back_equal(read):
    spec = read(EVERY_FIELD)
    assert JobSpec.parse(json.loads(json.dumps(spec.dump()))) == spec


def test_one_role_may_be_written_at_the_top(read):
    short = read("command: ls\nreplicas: 2\nports: http")
    assert short == read("roles: {worker: {command: ls, replicas: 2, ports: [http]}}")
    assert resolve(short).roles["worker"].request == {"cpu": 1000}


def test_values_reach_a_task_as_they_were_typed(read):
    spec = read("command: true\nenv: {COUNTRY: NO, VERSION: 1.10, MODE: 0755, EMPTY: }")
    assert spec.roles["worker"].command == "true"
    assert spec.env == {"COUNTRY": "NO", "VERSION": "1.10", "MODE": "0755", "EMPTY": ""}


def test_roles_can_share_fields_by_anchor(read):
    spec = read(
        "roles:\n  ps: &base {command: ls, replicas: 2}\n  worker: {<<: *base, replicas: 4}"
    )
    assert [(r.command, r.replicas.max) for r in spec.roles.values()] == [("ls", 2), ("ls", 4)]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("command: ls\n---\ncommand: pwd", ":3: .* give each its own name"),
        ("command: !!python/object/apply:os.system [ls]", ":1: the tag"),
        ("command: echo a: b", "put text that contains `: ` in quotes"),
        ("command: {{ program }}", "template"),
        ("```yaml\ncommand: ls\n```", "remove the Markdown fence"),
        ('{\n// why\n"command": "ls"\n}', "a comment starts with `#`"),
        ('// why\n{\n"command": "ls"\n}', "a comment starts with `#`"),
        ("name:\N{NO-BREAK SPACE}a\ncommand: ls", "no-break spaces"),
        ("command: ls\nresources: {cpu: }", "resources.cpu: has no value"),
        (b"name: caf\xe9\ncommand: ls", ":1: is not UTF-8"),
        (codecs.BOM_UTF8 + b"command: ls\n\xe9: 1", ":2: is not UTF-8"),
        ("command: ls".encode("utf-16"), "job.yaml:1: is not UTF-8 text; save it as UTF-8"),
        ("command: ls".encode("utf-16-le"), "job.yaml:1: .* save the file as UTF-8"),
        ("command: ls\nresources: {gpus: 1}", ":2: resources.gpus: did you mean 'gpu'"),
        ("command: ls\nreplicas: {min: 3, max: 2}", r":2: replicas: min \(3\) is above"),
        ("replicas: 2\nroles: {a: {command: ls}}", ":1: replicas: with `roles`, this belongs"),
        ("roles: {a-b: {command: ls}, a_b: {command: ls}}", "would share one environment variable"),
    ],
)
def test_a_wrong_file_is_told_where_and_how(read, text, message):
    with pytest.raises(InvalidInput, match=message):
        read(text)


def test_the_example_is_valid():
    assert read_job(CHECKOUT / "examples" / "pytorch" / "job.yaml").framework == "pytorch"
