"""What holds for every format: real files, warnings, errors, and files of several documents."""

import json
import warnings

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import muster as sdk
from muster.cli.files.validate import check
from muster.formats import files
from muster.formats.parsing.writing import to_yaml
from muster.model.base import parse_text
from muster.model.errors import InvalidInput
from muster.model.job.resolve import resolve
from tests.support import manifests as m

REFUSED = {
    "invalid-min-available.yaml": ":7: spec.minAvailable: is 5, but the tasks have only 4",
    "jobflow.yaml": ":9: spec.flows[0].name: the JobTemplate 'a' is not in this file",
    "jax-indexed.yaml": "containers[0].image: has the placeholder '<<PROJECT>>'",
}
QUEUES = {
    "partitions": [
        {
            "name": "default",
            "placementrules": [{"name": "fixed", "value": "a", "filter": {"users": ["ann"]}}],
            "queues": [
                {"name": "a", "submitacl": "ann dev", "resources": {"guaranteed": {"vcore": 1}}},
                {"name": "b", "limits": [{"users": ["*"], "maxapplications": 1}]},
            ],
        }
    ]
}
SAMPLES = [
    m.volcano(
        m.task("a", 2), policies=[{"exitCode": 3, "action": "RestartJob"}], plugins={"ssh": []}
    ),
    m.volcano_queue("a", weight=2, capability={"cpu": 4}),
    m.batch(completions=4, parallelism=2, backoffLimit=1),
    m.framework(m.task_role("a", 2)),
    m.description("true"),
    m.kubeflow("MPIJob", {"Launcher": m.replica(), "Worker": m.replica(2)}, slotsPerWorker=2),
    m.kubeflow("PyTorchJob", {"Worker": m.replica(2)}, elasticPolicy={"minReplicas": 1}),
    m.spark(driver={"cores": 1, "memory": "1g"}, executor={"instances": 2}, sparkConf={"a": "b"}),
    QUEUES,
]


def checked(text):
    parsed = files.parse(text, "file")
    check(parsed.job or parsed.queues)
    return parsed


def as_text(value):
    """As Muster reads a file: every value is the text that was typed."""
    if isinstance(value, dict):
        return {key: as_text(item) for key, item in value.items()}
    return list(map(as_text, value)) if isinstance(value, list) else parse_text(value)


def refusal(*documents):
    with pytest.raises(InvalidInput) as caught:
        checked(m.text_of(*documents))
    return str(caught.value)


@m.needs_real_files
@pytest.mark.parametrize(
    "path", sorted(m.REAL.glob("*/*")), ids=lambda p: f"{p.parent.name}/{p.name}"
)
def test_a_real_file_converts_to_a_short_valid_one_or_gets_its_reason(path):
    text = path.read_text()
    if path.name in REFUSED:
        assert REFUSED[path.name] in refusal(text)
        return
    parsed = checked(text)

    printed = to_yaml((parsed.job or parsed.queues).data)

    again = checked(printed)
    assert again.format == "Muster"
    assert printed.count("\n") <= text.count("\n") + 5
    assert all(warning.line for warning in parsed.warnings)
    assert (again.job or again.queues).data == as_text((parsed.job or parsed.queues).data)


@m.needs_real_files
def test_a_flow_and_its_templates_are_joined_from_two_files():
    directory = m.REAL / "volcano"

    jobs = files.read(directory / "jobflow.yaml", directory / "jobflow-templates.yaml").job.data[
        "jobs"
    ]

    assert {job["name"]: job.get("after") for job in jobs}["test-e"] == ["test-c", "test-d"]


def test_a_field_that_nothing_reads_is_named_with_its_line_at_any_depth():
    job = m.volcano(m.task("a", colour="red"), minAvailible=1)
    job["spec"]["tasks"][0]["template"]["spec"]["containers"][0]["comand"] = ["x"]
    text = m.text_of(job)

    found = {problem.field: problem for problem in files.parse(text, "file").warnings}

    assert list(found) == [
        "spec.tasks[0].template.spec.containers[0].comand",
        "spec.tasks[0].colour",
        "spec.minAvailible",
    ]
    assert "did you mean 'minAvailable'?" in found["spec.minAvailible"].message
    assert '"colour"' in text.split("\n")[found["spec.tasks[0].colour"].line - 1]


def test_an_error_that_the_model_finds_is_shown_at_the_field_that_was_written():
    pod = m.template(resources={"requests": {"cpu": 1, "memory": "512m"}})
    text = m.text_of(m.batch(name="first"), m.batch(pod))

    line = text[: text.index("512m")].count("\n") + 1
    field = "spec.template.spec.containers[0].resources.requests.memory"
    assert refusal(text).startswith(f"file:{line}: {field}: '512m' means thousandths of a byte")


HEAD = "apiVersion: batch/v1\nkind: Job\nmetadata:\n  name: a\n"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (
            "apiVersion: apps/v1\nkind: Deployment",
            "file:2: kind: the kind 'Deployment' is not known",
        ),
        ("apiVersion: kubeflow.org/v1\nkind: PytorchJob", "did you mean 'PyTorchJob'?"),
        ("apiVersion: v1\nkind: Job", "reads the Job of batch or batch.volcano.sh"),
        ("apiVersion: v1\nkind: Service\nmetadata: {name: a}", "has no job and no queue"),
        (HEAD.replace(": a", ": {{ .Values.name }}"), "template that has not been rendered"),
        (HEAD.replace(": a", ": '{{ name }}'") + "spec: {}", "template that has not been rendered"),
        ("{{- if .Values.on }}\n" + HEAD + "{{- end }}", "template that has not been rendered"),
        (m.text_of(m.batch(parallelism="${N}")), "template that has not been rendered"),
        (HEAD, "spec: is required; the file ends here"),
        (HEAD + "spec:\n  template:\n    spec:\n      containers:\n      - name: a", "cut short"),
        (m.text_of(m.batch())[:-40], "cut short"),
        ("apiVersion: batch/v1\nki", "cut short"),
        (m.text_of(m.batch(), m.batch()), "an earlier job is called job too"),
        (m.text_of(m.batch(), "command: ls"), "keep Muster's own jobs in a file of their own"),
    ],
)
def test_a_file_that_cannot_be_read_says_why(text, expected):
    assert expected in refusal(text)


def test_lists_and_several_documents_are_one_workflow_and_companions_are_named():
    service = {"apiVersion": "v1", "kind": "Service", "metadata": {"name": "a"}}
    urgent = {"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "value": 900}
    urgent["metadata"] = {"name": "urgent"}
    listed = [m.volcano(m.task("a"), name="one", priorityClassName="urgent"), service]
    unnamed = m.batch() | {"metadata": {"generateName": "two-"}}
    documents = {"apiVersion": "v1", "kind": "List", "items": listed}, [unnamed, unnamed], urgent

    jobs = m.converted(*documents).jobs

    assert [(job.name, job.priority) for job in jobs] == [("one", 900), ("two", 0), ("two-2", 0)]
    assert "creates no Service" in m.warned(*documents)["items[1].kind"]


def test_what_kubectl_adds_to_a_job_gets_no_warning():
    job = m.batch(selector={"matchLabels": {"controller-uid": "1"}}, suspend=False)
    job["metadata"] |= {"uid": "1", "resourceVersion": "2", "namespace": "default"}
    job["spec"]["template"]["spec"] |= {"dnsPolicy": "ClusterFirst", "securityContext": {}}
    job["spec"]["template"]["metadata"] = {"labels": {"controller-uid": "1", "job-name": "job"}}

    parsed = m.read(job | {"status": {"active": 1}})

    assert (parsed.warnings, parsed.job.data) == ((), m.read(m.batch()).job.data)


def paths_of(value, path=()):
    yield path
    keys = (
        value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ()
    )
    for key in keys:
        yield from paths_of(value[key], (*path, key))


@settings(max_examples=300)
@given(st.data())
def test_any_wrong_value_anywhere_gets_an_error_or_a_valid_job_but_never_a_crash(data):
    document = json.loads(json.dumps(data.draw(st.sampled_from(SAMPLES))))
    *parents, last = data.draw(st.sampled_from(list(paths_of(document))[1:]))
    owner = document
    for key in parents:
        owner = owner[key]
    wrong = [
        None,
        "",
        "x y",
        -1,
        0,
        10**12,
        1.5,
        True,
        [],
        {},
        [None],
        ["a"],
        [{}],
        {"a": {"b": 1}},
    ]
    owner[last] = data.draw(st.sampled_from(wrong))

    problems = ()
    try:
        checked(m.text_of(document))
    except InvalidInput as error:
        problems = error.problems
    assert all(problem.line for problem in problems), problems


def test_the_commands_and_the_sdk_take_these_files(muster):
    both = muster.write("both.yaml", m.text_of(m.volcano_queue("q"), m.volcano(m.task("a"), x=1)))

    printed = muster.run("convert", "both.yaml")
    (result,) = muster.json("validate", "both.yaml")
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        job = sdk.read_job(both)

    assert m.converted(printed.stdout) == resolve(job)
    assert "warning: both.yaml:" in printed.stderr
    assert "--queues prints those" in printed.stderr
    assert [warning["field"] for warning in result["warnings"]] == ["spec.x"]
    assert "spec.x" in str(caught[0].message)
