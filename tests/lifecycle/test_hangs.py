import pytest

from muster.lifecycle.hangs import HangDetector
from muster.model.job.recovery import Watchdog
from muster.model.state.job import Attempt, Usage


def findings(rules, says, seconds=100, usage=None):
    """What is found, and when, while each task prints `says(index, second)` every second."""
    tasks = [Attempt("j", "worker", i, 1, 1, "n", (i,), 0, usage=usage) for i in range(2)]
    detector, found = HangDetector(Watchdog.parse(rules), 0), []
    for now in range(seconds):
        for task in tasks:
            for byte in says(task.index, now).encode():  # as badly split as can be
                detector.read(task.name, bytes([byte]), now)
        if finding := detector.judge(tasks, now):
            found.append((now, finding[1]))
    return found


def test_one_talking_task_keeps_the_job_from_being_silent():
    found = findings({"silence": 30}, lambda index, now: "hi\n" * (index == 0 and now <= 50))
    assert found == [(80, "no task has printed anything for 30s")]


def test_output_that_repeats_its_number_is_no_progress():
    rules = {"progress": "step", "stall": 30}
    found = findings(rules, lambda _, now: f"12:00:{now} step={min(now, 50)} loss={now}\n")
    assert found == [(80, "'step' has not advanced for 30s")]


def test_every_task_must_give_its_own_heartbeat():
    found = findings(
        {"heartbeat": 60},
        lambda index, now: "muster: heartbeat\n" if not index or now < 10 else "x",
    )
    assert found == [(69, "worker-1 has given no heartbeat for 1m")]


@pytest.mark.parametrize(("busy", "times"), [(0.01, [30]), (0.5, []), (None, [])])
def test_idle_gpus_are_reported_once_and_unmeasured_ones_never(busy, times):
    found = findings({"idle_gpu": 30}, lambda *_: "", usage=Usage(gpu=busy))
    assert [at for at, _ in found] == times
