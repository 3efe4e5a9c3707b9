"""A supervisor goes on to another attempt, and takes nothing of the last one with it."""

import sys

from tests.support.waiting import is_gone, until

JOBS = 30


def in_turn(muster, command):
    parent = muster.finish(command, array={"count": JOBS, "parallel": 1})
    assert parent.state == "succeeded"
    return [muster.client.status(f"{parent.id}-{index}") for index in range(JOBS)]


def test_short_tasks_share_supervisors_which_keep_no_descriptor_and_then_end(muster):
    members = in_turn(muster, "echo $PPID $(ls /proc/$PPID/fd | wc -l)")

    seen = [tuple(map(int, muster.client.logs(member).split())) for member in members]
    supervisors, descriptors = zip(*seen, strict=True)
    assert len(set(supervisors)) < JOBS
    assert max(descriptors) < 20
    until(lambda: all(map(is_gone, supervisors)), "idle supervisors to end")


def test_a_task_is_not_charged_for_the_one_before(muster):
    muster.write("burn.py", "import time\nwhile time.process_time() < 1: pass\n")

    first, *others = in_turn(muster, f"[ $MUSTER_ARRAY_INDEX != 0 ] || {sys.executable} burn.py")

    assert first.tasks[0].usage.cpu_seconds >= 0.9
    assert max(member.tasks[0].usage.cpu_seconds for member in others) < 0.5


def test_a_stop_that_was_meant_for_an_earlier_attempt_is_ignored(muster):
    job = muster.finish("kill -USR1 $PPID; sleep 1")

    assert (job.state, job.earlier_attempts) == ("succeeded", ())


def test_a_task_with_data_can_follow_at_once_on_plain_ones(muster):
    source = muster.directory / "rows"
    source.write_text("rows\n")
    plain = {"name": "plain", "command": "true", "array": 8}
    reader = {"name": "reader", "after": "plain", "command": 'cat "$MUSTER_INPUT_ROWS" >copy'}
    stages = {"inputs": {"rows": str(source)}, "outputs": {"result": "stored"}}

    workflow = muster.client.submit(jobs=[plain, reader | stages], directory=muster.directory)

    assert muster.wait(workflow).state == "succeeded"
    assert (muster.directory / "copy").read_text() == "rows\n"
