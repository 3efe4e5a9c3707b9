import bz2
import gzip
import lzma
import os
from pathlib import Path

import pytest

from muster.formats.traces import openb
from muster.formats.traces.detect import is_trace, read_trace
from muster.model.errors import InvalidInput

FILES = {
    "helios": {
        "jobs": "job_id,user,vc,gpu_num,state,submit_time,duration\n"
        "1,ann,vcA,2,COMPLETED,3,97\n"
        "2,bob,vcB,22,FAILED,100,5\n",
        "nodes": "vc,nodes,gpus_per_node\nvcA,1,8\nvcB,3,8\n",
    },
    "openb": {
        "jobs": "name,cpu_milli,memory_mib,num_gpu,gpu_milli,gpu_spec\n"
        "a,6000,12288,1,460,T4|V100\n"
        "b,4000,1024,2,1000,\n"
        "c,500,0,0,0,\n",
        "nodes": "sn,cpu_milli,memory_mib,gpu,model\nn0,64000,262144,8,T4\n",
    },
    "swf": {
        "jobs": "; Version: 2.2\n; MaxProcs: 64\n"
        "1  0 5 100 16 -1 -1 16 3600 -1 1 7 2  9  1 -1 -1 -1\n"
        "2 10 0  -1 -1 -1 -1  4   60 -1 5 7 2 -1  1 -1 -1 -1\n"
        "3 20 0  70 -1 -1 -1  4   60 -1 0 8 -1 -1 -1 -1 -1 -1\n"
        "3 20 0  30  4 -1 -1  4   60 -1 2 8 -1 -1 -1 -1 -1 -1\n"
    },
}


@pytest.fixture
def read(tmp_path):
    def read(kind, change=str, pack=str.encode):
        for name, text in FILES[kind].items():
            (tmp_path / name).write_bytes(pack(change(text)))
        return read_trace(tmp_path / "jobs")

    return read


def requests(arrival):
    return [(role.replicas.min, role.resources.get("gpu")) for role in arrival.spec.roles.values()]


def test_helios_jobs_take_whole_nodes_and_a_remainder_in_their_own_cluster(read):
    workload = read("helios")
    small, large = workload.arrivals
    assert (small.name, small.submitter.user, small.at, small.runs) == ("1", "ann", 3, 97)
    assert (requests(small), requests(large)) == ([(1, 2000)], [(2, 8000), (1, 6000)])
    assert [node.labels["vc"] for node in workload.nodes] == ["vcA", "vcB", "vcB", "vcB"]
    assert (large.spec.queue, workload.queues.queues[1].select) == ("vcB", {"vc": "vcB"})


def test_helios_dates_count_from_the_first_submission(read):
    def dated(text):
        return text.replace(",3,97", ",2020-09-01 00:00:03,97").replace(
            ",100,", ",2020-09-01 00:01:40,"
        )

    assert [arrival.at for arrival in read("helios", dated).arrivals] == [0, 97]


@pytest.mark.parametrize(
    ("first", "second", "error"),
    [
        ("44075.354167", "44076.771528", "jobs: submit_time: may be a spreadsheet's days"),
        ("44075", "44076", "jobs: submit_time: may be a spreadsheet's days"),
        ("01/09/2020 08:30", "02/09/2020 18:31", "jobs:2: submit_time: expected a date like 2020-"),
    ],
)
def test_helios_dates_that_a_spreadsheet_rewrote_are_refused(read, first, second, error):
    with pytest.raises(InvalidInput, match=error):
        read("helios", lambda text: text.replace(",3,9", f",{first},9").replace("100", second))


def test_an_openb_study_offers_every_task_and_then_copies_up_to_130_percent(read):
    workload = read("openb")
    first = {arrival.name: arrival.spec for arrival in workload.arrivals[:3]}
    assert first["a"].roles["worker"].resources.dump() == {"cpu": 6, "memory": "12Gi", "gpu": 0.46}
    assert (first["a"].gpu_model, first["b"].gpu_model) == (("T4", "V100"), ())
    demand = sum(requests(arrival)[0][1] or 0 for arrival in workload.arrivals)
    assert 10_400 - 2000 < demand <= 10_400
    assert workload.drop_waiting


def test_an_openb_study_removes_tasks_when_there_are_too_many(read, tmp_path):
    nodes = read("openb").nodes
    workload = openb.packing_study(nodes, openb.read_tasks(tmp_path / "jobs"), demand=0.1)
    assert "b" not in {arrival.name for arrival in workload.arrivals}


def test_swf_jobs_keep_their_size_time_limit_and_owner(read):
    workload = read("swf")
    assert workload.nodes[0].resources.dump() == {"cpu": 64}
    assert [
        (a.name, a.at, a.runs, a.spec.timeout, a.spec.roles["worker"].resources["cpu"])
        for a in workload.arrivals
    ] == [("1", 0, 100, 3600, 16_000), ("3", 20, 70, 70, 4000)]
    first = workload.arrivals[0].submitter
    assert (first.user, first.groups, first.namespace) == ("user-7", ("group-2",), "queue-1")
    assert "left out: 1 job" in workload.notes[1]


def test_an_swf_log_without_a_header_gets_a_machine_as_large_as_its_largest_job(read):
    workload = read("swf", lambda text: text.split("\n", 2)[2])
    assert workload.nodes[0].resources.dump() == {"cpu": 16}
    assert "MaxProcs" in workload.notes[-1]


SAVED_AS = {
    "gzip": lambda text: gzip.compress(text.encode()),
    "bzip2": lambda text: bz2.compress(text.encode()),
    "xz": lambda text: lzma.compress(text.encode()),
    "bom": lambda text: text.encode("utf-8-sig"),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "blank lines": lambda text: ("\n" + text.replace("\n", "\n\n")).encode(),
    "semicolons": lambda text: text.replace(",", ";").encode(),
    "tabs": lambda text: text.replace(",", "\t").encode(),
    "padding": lambda text: text.replace(",", " , ").encode(),
    "a comment": lambda text: f"# exported on Monday\n{text}".encode(),
}


@pytest.mark.parametrize("form", SAVED_AS)
@pytest.mark.parametrize("kind", FILES)
def test_a_trace_reads_the_same_however_it_was_saved(read, kind, form):
    assert read(kind, pack=SAVED_AS[form]) == read(kind)


@pytest.mark.parametrize(
    ("kind", "old", "new", "error"),
    [
        ("helios", ",97", ",soon", "jobs:2: duration: expected a plain number"),
        ("helios", ",97", ",nan", "jobs:2: duration: expected a plain number"),
        ("helios", ",97", ",-1", "jobs:2: duration: must be at least 0"),
        ("helios", ",97", ",inf", "jobs:2: duration: must be at most"),
        ("helios", ",97", ",", "jobs:2: duration: is empty"),
        ("helios", ",100,5", "", "jobs:3: submit_time: the line has 5 fields and the header 7"),
        ("helios", ",97", ",9,7", "jobs:2: duration: the line has 8 fields"),
        ("helios", ",22,", ",2.5,", "jobs:3: gpu_num: must be a whole number"),
        ("helios", "bob,vcB", "bob,vcC", "jobs:3: vc: there is no virtual cluster 'vcC'"),
        ("helios", "bob,vcB", "bob,VCB", "did you mean 'vcB'?"),
        ("helios", "2,bob", "1,bob", "jobs:3: job_id: '1' is on line 2 too"),
        ("helios", "2,bob", '2,"bob', "jobs:3: is not valid CSV"),
        ("helios", "duration", "length", "jobs:1: duration: this column is missing"),
        ("helios", "state", "user", "jobs:1: user: this column appears twice"),
        ("helios", "vcA,1,8", "v A,1,8", "nodes:2: vc: 'v A' is not allowed"),
        ("helios", "vcA,1,8\nvcB,3,8\n", "", "nodes:1: has a header but no rows"),
        ("helios", "vc,nodes,gpus_per_node", "x", "no file in this directory is a list of Helios"),
        ("helios", "vcB,3,8\n", "vcB,3,8\nTotal,4,16", "nodes:4: vc: 'Total' looks like a sum"),
        ("helios", ",97", ',"9,7"', "jobs:2: duration: expected a plain number"),
        ("openb", "2,1000", "2,500", "jobs:3: gpu_milli: must be 1000"),
        ("openb", "1,460", "1,1460", "jobs:2: gpu_milli: must be at most 1,000"),
        ("openb", ",8,T4", ",eight,T4", "nodes:2: gpu: expected a plain number"),
        ("swf", " 100 ", " 1h ", "jobs:3: run_time: expected a plain number"),
        ("swf", "9  1 -1 -1 -1", "9", "jobs:3: queue: is missing"),
    ],
)
def test_a_malformed_trace_is_named_by_file_line_and_field(read, kind, old, new, error):
    with pytest.raises(InvalidInput) as caught:
        read(kind, lambda text: text.replace(old, new))
    assert error in str(caught.value)


def with_duration(delimiter, text):
    return lambda table: table.replace(",", delimiter).replace("97", f'"{text}"')


@pytest.mark.parametrize(
    ("delimiter", "text"), [(",", "7,643.5"), (";", "7.643,5"), (";", "7643,5"), ("|", "7 643.5")]
)
def test_a_number_may_be_in_a_spreadsheets_format(read, delimiter, text):
    assert read("helios", with_duration(delimiter, text)).arrivals[0].runs == 7643.5


@pytest.mark.parametrize("text", ["7.643", "7,643"])
def test_a_number_that_is_ambiguous_is_refused(read, text):
    with pytest.raises(InvalidInput, match=r"jobs:2: duration: .* may or may not be thousands"):
        read("helios", with_duration(";", text))


@pytest.mark.parametrize("kind", FILES)
def test_a_trace_in_utf_16_is_refused_with_the_fix(read, kind, tmp_path):
    with pytest.raises(InvalidInput, match="jobs:1: is not UTF-8 text; save it as UTF-8"):
        read(kind, pack=lambda text: text.encode("utf-16"))
    with pytest.raises(InvalidInput, match="no file in this directory is a trace in UTF-8"):
        read_trace(tmp_path)


def test_a_download_that_was_cut_short_says_so(read):
    with pytest.raises(InvalidInput, match="jobs: cannot read it: it is damaged or cut short"):
        read("helios", pack=lambda text: gzip.compress(text.encode())[:-12])


def test_a_directory_with_two_logs_asks_which(read, tmp_path):
    assert read("swf") == read_trace(tmp_path)
    (tmp_path / "other").write_text(FILES["swf"]["jobs"])
    with pytest.raises(InvalidInput, match=r"more than one file here is a trace \(jobs, other\)"):
        read_trace(tmp_path)


def test_a_scenario_is_not_taken_for_a_trace(tmp_path):
    (tmp_path / "s").write_text("nodes: [{name: n, resources: {cpu: 1}}]\n")
    assert not is_trace(tmp_path / "s")


@pytest.mark.skipif("MUSTER_TEST_DATA" not in os.environ, reason="MUSTER_TEST_DATA is not set")
def test_the_public_traces_have_their_published_sizes():
    data = Path(os.environ["MUSTER_TEST_DATA"])
    helios = read_trace(data / "helios")
    assert (len(helios.arrivals), len(helios.nodes)) == (23_859, 135)
    assert sum(a.runs for a in helios.arrivals) / 23_859 == pytest.approx(11_769, abs=0.5)
    tasks = openb.read_tasks(data / "openb/openb_pod_list_default.csv")
    assert (len(tasks), sum(task.gpu for task in tasks)) == (8152, 6_086_800)
    assert sum(node.resources["gpu"] for node in read_trace(data / "openb").nodes) == 6_212_000
