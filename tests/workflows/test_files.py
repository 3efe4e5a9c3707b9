"""What is refused in a file of several jobs, an array or a schedule, and where."""

# ruff: noqa: E501

import re

import pytest

from muster import InvalidInput, JobSpec, read_job
from muster.model.job.array import write_ranges
from tests.support.jobs import resolved

A, B = "- {name: a, command: x", "- {name: b, command: x"
CRON = "command: x\nschedule:\n  cron: "


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (f"jobs:\n{A}, after: b}}\n{B}, after_end: a}}", ":2: jobs[0].after[0]: these jobs would wait for ever: a after b after a"),
        ("name: a\ncommand: x\n---\nname: b\ncommand: x\nafter: [a, b]", ":6: jobs[1].after[1]: these jobs would wait for ever: b after b"),
        (f"jobs:\n{A}}}\n{B}, after: aa}}", ":3: jobs[1].after[0]: no job here is named 'aa'; did you mean 'a'?"),
        (f"jobs:\n{A}}}\n{B}, schedule: '@daily'}}", ":3: jobs[1].schedule: belongs at the top"),
        (f"jobs:\n{A}}}\n{B}}}\nretries: lots", ":4: retries: expected a whole number"),
        (f"command: x\njobs:\n{A}}}", ":1: command: with `jobs`, this belongs inside"),
        ("jobs: []", ":1: jobs: expected a list of jobs"),
        ("jobs: [prepare]", ":1: jobs[0]: expected fields"),
        ("command: x\nafter: a\nafter_end: a", ":3: after_end[0]: 'a' is also in `after`"),
        (f"{CRON}0 0 30 2 *", ":3: schedule.cron: '0 0 30 2 *' is not a cron line (no such day-of-month)"),
        (f"{CRON}0 0 */20 * 1#2", ":3: schedule.cron: '0 0 */20 * 1#2' matches no date"),
        (f"{CRON}61 * * * *", "(no such minute)"),
        (f"{CRON}0 0 *", "(wrong number of fields)"),
        (f"{CRON}*/5 * * * *", "put it in quotes"),
        (f"{CRON}@daily", "put it in quotes"),
        (f"{CRON}0 0 * * *\n  timezone: New York", ":4: schedule.timezone: 'New York' is not a time zone; did you mean 'America/New_York'?"),
        (f"{CRON}0 0 * * *\n  timezone: ../x", "is not a time zone"),
        (f"{CRON}0 0 * * *\n  overlap: alow", "did you mean 'allow'?"),
        ("command: x\narray: 0", ":2: array.count: must be greater"),
        ("command: x\narray: {parallel: 2}", ":2: array: give `count`, `grid` or `list`"),
        ("command: x\narray: {count: 2, paralel: 2}", "did you mean 'parallel'?"),
        ("command: x\narray: {count: 5, only: 3-5}", "array.only: '3-5' does not lie within 0-4"),
        ("command: x\narray: {grid: {A: []}}", "array.grid.A: has no values"),
        ("command: x\narray: {grid: {MUSTER_RANK: [1]}}", "'MUSTER_RANK' is not allowed"),
        ("command: x\narray: {grid: {A: &a [0,1,2,3,4,5,6,7,8,9,10], B: *a, C: *a, D: *a, E: *a, F: *a}}", "makes 1,771,561 members"),
    ],
)  # fmt: skip
def test_a_wrong_file_gets_one_message_with_its_place(tmp_path, text, message):
    (tmp_path / "job.yaml").write_text(text)
    with pytest.raises(InvalidInput, match=re.escape(message)) as caught:
        read_job(tmp_path / "job.yaml")
    assert len(caught.value.problems) == 1


def test_a_job_can_set_a_default_of_its_workflow_back_and_that_survives_storage():
    jobs = [{"name": "a", "command": "x"}, {"name": "b", "command": "x", "retries": 0}]
    spec = JobSpec.parse(JobSpec.parse({"retries": 2, "jobs": jobs}).dump())
    assert [job.retries for job in spec.jobs] == [2, 0]


def test_only_takes_overlapping_ranges_in_any_order():
    written = {"list": [{"N": n} for n in range(10)], "only": [9, "2-4", "3-5", 3]}
    array = resolved({"command": "x", "array": written}).array
    assert write_ranges(array.indices()) == "2-5,9"
    assert array.values(9) == {"N": "9"}
