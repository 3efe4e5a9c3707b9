import json
import os
import pty
from contextlib import suppress

import click
import pytest

from tests.support.installation import CHECKOUT, HOLD

SCENARIO = """\
nodes: [{name: n, resources: {cpu: 1}}]
jobs:
  - {name: first, runs: 1m, user: ann}
  - {name: second, at: 10, runs: 5, user: bob}
"""


@pytest.fixture
def muster(install):
    """One CPU and no server yet, in a directory that has `s.yaml`."""
    installation = install("cpu=1,memory=1Gi")
    installation.write("s.yaml", SCENARIO)
    return installation


def test_json_has_the_summary_every_job_and_every_run(muster):
    done = muster.run("simulate", "-", "--json", input=SCENARIO)
    data = json.loads(done.stdout)
    job = {"name": "second", "state": "succeeded", "submitted": 10, "started": 60, "finished": 65}
    run = {"job": "second", "role": "worker", "index": 0, "node": "n", "start": 60, "end": 65}
    assert data["jobs"][1].items() > {**job, "reason": "all tasks succeeded"}.items()
    assert data["runs"][1].items() > {**run, "outcome": "succeeded"}.items()
    assert (data["summary"]["wait"]["mean"], done.stderr) == (25, "")
    assert muster.home.running_server() is None


def test_the_report_gives_the_figures_and_the_page_repeats_them(muster):
    lines = muster.run("simulate", "s.yaml", "--html", "r.html").stdout.splitlines()
    assert lines[0] == "2 jobs on 1 node over 1m5s: 2 succeeded"
    assert lines[2].split()[:3] == ["Mean", "wait", "25s"]
    assert lines[0] in (muster.directory / "r.html").read_text()


def test_a_name_cannot_drive_the_terminal(muster):
    scenario = SCENARIO.replace("ann", r'"\e[2J[red]ann"')
    assert r"\x1b[2J[red]ann" in muster.run("simulate", "-", input=scenario).stdout


def test_a_proposal_that_drops_a_queue_shows_who_would_be_refused(muster):
    scenario = SCENARIO.replace("user: ann", "user: ann, queue: old") + "queues: [{name: old}]"
    muster.write("q.yaml", "queues: [{name: new}]")
    users = muster.json("simulate", "-", "--queues", "q.yaml", input=scenario)["comparison"][
        "users"
    ]
    assert [(u["name"], u["verdict"]) for u in users] == [("ann", "loses"), ("bob", "gains")]


def test_checkpoints_and_until_change_the_workload(muster):
    scenario = SCENARIO + "events: [{at: 9, fail: n}]"
    flags = "--checkpoints", "4s", "--until", "9s"
    summary = muster.json("simulate", "-", *flags, input=scenario)["summary"]
    assert (summary["jobs"], summary["work_lost"]) == (1, {"cpu": 1})


def test_a_trace_is_known_by_its_content(muster):
    muster.write("log", "; MaxProcs: 4\n1 0 0 30 2" + " -1" * 13 + "\n")
    summary = muster.json("simulate", "log")["summary"]
    assert (summary["makespan"], summary["utilisation"]) == (30, {"cpu": 0.5})


def test_history_is_replayed_and_a_waiting_job_gets_a_forecast(muster):
    muster.finish("true", name="done")
    busy = muster.until_state(muster.submit(HOLD, name="busy", timeout="1h"), "running")
    muster.submit("true", name="next")
    jobs = muster.json("simulate", "--history")["jobs"]
    assert [(job["name"].partition("#")[0], job["state"]) for job in jobs] == [
        ("done", "succeeded"),
        ("busy", "running"),
        ("next", "queued"),
    ]
    expected = muster.client.why("next").expected_start
    assert (expected - busy.started_at).total_seconds() == pytest.approx(3600)


def on_terminal(muster, stream, *arguments):
    """The process, and all that it wrote to a terminal of 40 columns on that stream."""
    screen, terminal = pty.openpty()
    env = {"TERM": "xterm", "COLUMNS": "40"}
    process = muster.spawn("simulate", *arguments, env=env, **{stream: terminal})
    os.close(terminal)
    shown = b""
    with suppress(OSError):  # how Linux says that the other end is closed
        while chunk := os.read(screen, 4096):
            shown += chunk
    os.close(screen)
    return process, shown.decode()


def test_a_narrow_terminal_loses_no_column(muster):
    _, shown = on_terminal(muster, "stdout", "s.yaml")
    rows = [line.split() for line in click.unstyle(shown).splitlines()]
    assert ["second", "bob", "succeeded", "10s", "1m", "1m5s", "0"] in rows


def test_a_terminal_shows_progress_and_the_output_stays_clean(muster):
    process, shown = on_terminal(muster, "stderr", "s.yaml", "--json")
    assert len(json.load(process.stdout)["jobs"]) == 2
    assert "Simulating" in shown


@pytest.mark.parametrize(
    ("arguments", "stdin", "error"),
    [
        ("", "", "name a scenario file or a trace, or else pass --history"),
        ("s.yaml --history", "", "not both"),
        ("s.yaml --since 1d", "", "--since: goes with --history"),
        ("s.yaml --until soon", "", "--until: 'soon' is not a duration"),
        ("s.yaml --nodes s.yaml", "", "--nodes: goes with an openb or Helios trace"),
        ("missing.yaml", "", "missing.yaml: cannot read it: No such file"),
        ("-", SCENARIO.replace("runs: 5", "rns: 5"), "<stdin>:4: jobs[1].rns: unknown field; did"),
        ("s.yaml --queues -", "queues:\n- {name: a, weight: x}", "<stdin>:2: queues[0].weight"),
        ("s.yaml --html no/r.html", "", "--html: there is no directory no"),
        ("--html s.yaml --history", "", "--html: would overwrite s.yaml"),
    ],
)
def test_bad_input_exits_2_and_says_where(muster, arguments, stdin, error):
    done = muster.run("simulate", *arguments.split(), input=stdin, code=2)
    assert error in done.stderr
    assert (done.stdout, done.stderr.count("\n")) == ("", 1)
    assert (muster.directory / "s.yaml").read_text() == SCENARIO


@pytest.mark.parametrize(
    "arguments", ["backfill.yaml", "two-teams.yaml", "two-teams.yaml --queues proposed-queues.yaml"]
)
def test_every_job_of_an_example_succeeds(muster, arguments):
    muster.directory = CHECKOUT / "examples" / "scenarios"
    summary = muster.json("simulate", *arguments.split())["summary"]
    assert summary["states"] == {"succeeded": summary["jobs"]}
