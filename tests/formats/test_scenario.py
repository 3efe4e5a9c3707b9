import pytest

from muster.formats.parsing.document import parse_document
from muster.model.errors import InvalidInput
from muster.model.job.resolve import as_file
from muster.simulation import read_scenario

NODES = "nodes: [{name: gpu, count: 2, resources: {cpu: 8, gpu: 8}}]\n"


def read(text):
    return read_scenario(parse_document(text, "s.yaml"))


def test_count_numbers_names_and_without_it_a_name_stays():
    workload = read("""
        nodes:
          - {name: gpu, count: 2, resources: {cpu: 8}, labels: {rack: 010}, cluster: east}
          - {name: one, count: 1, resources: {cpu: 8}}
          - {name: solo, resources: {cpu: 8}}
        jobs:
          - {name: train, at: 10m, runs: 2h, user: ann, count: 2, every: 5}
          - {name: test}
    """)
    assert [node.name for node in workload.nodes] == ["gpu-0", "gpu-1", "one-0", "solo"]
    assert (workload.nodes[1].labels, workload.nodes[1].cluster) == ({"rack": "010"}, "east")
    assert [(a.name, a.at, a.runs, a.submitter.user) for a in workload.arrivals] == [
        ("train-0", 600, 7200, "ann"),
        ("train-1", 605, 7200, "ann"),
        ("test", 0, None, "user"),
    ]


def test_the_spec_that_the_scheduler_gets_has_no_run_time():
    (arrival,) = read(NODES + "jobs: [{runs: 1h, timeout: 2h}]").arrivals
    assert as_file(arrival.spec) == {"timeout": "2h", "roles": {"worker": {}}}
    assert not hasattr(arrival.spec, "runs")


def test_a_repeated_name_is_numbered_and_means_the_newest_job():
    workload = read(NODES + "jobs: [{name: a}, {name: a, at: 5}, {name: b, at: 9, after: a}]")
    assert [(a.name, a.after) for a in workload.arrivals] == [
        ("a", ()),
        ("a#2", ()),
        ("b", ("a#2",)),
    ]


def test_an_event_takes_a_group_or_one_of_its_members():
    events = "events: [{at: 1, fail: gpu}, {at: 2, recover: gpu-1}, {at: 3, cancel: j-1}]"
    workload = read(f"{NODES}jobs: [{{name: j, count: 2}}]\n{events}")
    assert [(i.at, i.action, i.target) for i in workload.actions] == [
        (1, "fail", "gpu-0"),
        (1, "fail", "gpu-1"),
        (2, "recover", "gpu-1"),
        (3, "cancel", "j-1"),
    ]


def test_a_node_that_states_no_cpu_has_plenty_and_a_note_says_so():
    workload = read("nodes: [{name: n, resources: {gpu: 8}}]")
    assert workload.nodes[0].resources["cpu"] > 1000_000
    assert workload.unmeasured == ("cpu",)
    assert "node n states no `cpu`" in workload.notes[0]


@pytest.mark.parametrize(
    ("text", "error"),
    [
        ("jobs: []", "s.yaml:1: nodes: this field is required"),
        ("nodes: []", "s.yaml:1: nodes: add one"),
        ("- a", "s.yaml:1: expected fields"),
        ("nodes: [{resources: {gpu: 0.5}}]", "nodes[0].resources.gpu: a node has a whole number"),
        ("nodes: [{resources: {cpu: 1}}, {resources: {cpu: 2}}]", "already a node node"),
        (NODES + "jobs:\n- {}\n- {run: 1h}", "s.yaml:4: jobs[1].run: unknown field; did you mean"),
        (NODES + "jobs:\n- {}\n- {runs: soon}", "s.yaml:4: jobs[1].runs: 'soon' is not a duration"),
        (NODES + "jobs:\n- {}\n- {name: a b}", "s.yaml:4: jobs[1].name: 'a b' is not allowed"),
        (NODES + "jobs: [{resources: {gpu: x}}]", "s.yaml:2: jobs[0].resources.gpu: 'x' is not"),
        (NODES + "jobs: [7]", "s.yaml:2: jobs[0]: expected fields"),
        (NODES + "jobs: [{count: 4000000}, {count: 4000000}]", "makes 8,000,000 jobs"),
        (NODES + "jobs: [{name: prep}, {after: prpe}]", "no job 'prpe'; did you mean 'prep'?"),
        (NODES + "jobs: [{name: a, after: b}, {name: b, after: a}]", "would wait for ever"),
        (NODES + "jobs: [{name: a, at: 1m}, {after: a}]", "a is not submitted until 1m"),
        (NODES + "events: [{at: 1, fail: gpu-2}]", "events[0].fail: there is no node 'gpu-2'"),
        (NODES + "events: [{at: 1}]", "events[0]: say what happens"),
        (
            NODES + "queues: [{name: train}]\njobs: [{queue: trian}]",
            "s.yaml:3: jobs[0].queue: there is no queue 'trian'",
        ),
    ],
)
def test_an_error_is_named_with_its_line_and_field(text, error):
    with pytest.raises(InvalidInput) as caught:
        read(text)
    assert error in str(caught.value)
