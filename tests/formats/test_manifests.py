"""What holds for every format: real files, warnings, errors, and files of several documents."""

import contextlib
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
    m.job_set(m.replicated("a", 2, parallelism=2), failurePolicy={"maxRestarts": 1}),
    m.train_job(numNodes=2, resourcesPerNode={"limits": {"cpu": 2}}),
    m.ray_job(workerGroupSpecs=[{"groupName": "g", "replicas": 1, "template": m.template(None)}]),
    m.leader_worker_set(size=2),
    m.cluster_queue("a", cpu={"nominalQuota": 4}),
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


def test_a_misspelt_field_is_refused_at_its_line_with_the_right_spelling():
    text = m.text_of(m.volcano(m.task("a"), minAvailible=1))

    line = text[: text.index("minAvailible")].count("\n") + 1
    assert refusal(text).startswith(f"file:{line}: spec.minAvailible: is not a field that Muster")
    assert "did you mean 'minAvailable'?" in refusal(text)


@pytest.mark.parametrize("sample", SAMPLES, ids=lambda sample: sample.get("kind", "other"))
def test_an_unknown_field_at_any_depth_is_refused_or_passed_on_but_never_dropped(sample):
    dropped = []
    for path in paths_of(sample):
        document = owner = json.loads(json.dumps(sample))
        for key in path:
            owner = owner[key]
        if isinstance(owner, dict):
            owner["colour"] = "1"
            with contextlib.suppress(InvalidInput):
                parsed = checked(m.text_of(document))
                if "colour" not in json.dumps((parsed.job or parsed.queues).data):
                    dropped.append(path)
    assert dropped == []


def test_an_unknown_directive_is_refused():
    assert "file:2: --colour: is not a field" in refusal("#!/bin/sh\n#SBATCH --colour red\ntrue")


def test_objects_that_are_no_jobs_are_named_but_a_job_of_an_unknown_kind_is_refused():
    others = [m.manifest("a.example/v1", kind, "a", size=1) for kind in ("Deployment", "Widget")]

    assert len(m.read(*others, m.batch()).warnings) == 2
    assert "'PaddleJob' is not known" in refusal(m.batch(), m.manifest("a/v1", "PaddleJob", "a"))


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
            "file:2: kind: a Deployment is no job",
        ),
        ("apiVersion: kubeflow.org/v1\nkind: PytorchJob", "did you mean 'PyTorchJob'?"),
        ("apiVersion: v1\nkind: Job", "reads the Job of batch or batch.volcano.sh"),
        ("apiVersion: v1\nkind: Service\nmetadata: {name: a}", "is no job and no queue"),
        (
            m.text_of(m.manifest("kubeflow.org/v1alpha1", "MPIJob", "a", template=m.template())),
            "apiVersion: cannot be honoured: this early form",
        ),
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
    both = muster.write(
        "both.yaml", m.text_of(m.volcano_queue("q"), m.volcano(m.task("a"), priority=1))
    )

    printed = muster.run("convert", "both.yaml")
    (result,) = muster.json("validate", "both.yaml")
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        job = sdk.read_job(both)

    assert m.converted(printed.stdout) == resolve(job)
    assert "warning: both.yaml:" in printed.stderr
    assert "--queues prints those" in printed.stderr
    assert [warning["field"] for warning in result["warnings"]] == ["spec.priority"]
    assert "spec.priority" in str(caught[0].message)
