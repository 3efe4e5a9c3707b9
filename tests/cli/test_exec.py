import os
import subprocess

from tests.support.installation import HOLD


def test_exec_pipes_through_a_chosen_task_and_exits_with_its_code(muster):
    job = muster.until_state(muster.submit(HOLD, replicas=2), "running")
    script = "cat; echo $MUSTER_INDEX >&2; exit 3"
    data = os.urandom(1_000_000)

    done = muster.run(
        "exec",
        job.id,
        "--task",
        "worker-1",
        "--",
        "sh",
        "-c",
        script,
        input=data,
        text=False,
        code=3,
    )

    assert (done.stdout, done.stderr) == (data, b"1\n")


def test_exec_on_a_terminal_opens_a_shell_in_the_tasks_directory(muster):
    job = muster.until_state(muster.submit(HOLD), "running")
    ours, theirs = os.openpty()
    with os.fdopen(ours, "r+b", buffering=0) as terminal:
        shell = muster.spawn("exec", job.id, stdin=theirs, stdout=theirs, stderr=subprocess.STDOUT)
        os.close(theirs)

        terminal.write(b"test -t 0 && touch here; exit 9\n")

        assert shell.wait() == 9
    assert (muster.directory / "here").exists()


def test_exec_says_why_there_is_nothing_to_enter(muster):
    running = muster.until_state(muster.submit(HOLD), "running")
    finished = muster.finish("true")

    no_task = muster.run("exec", running.id, "--task", "worker-9", "--", "true", code=2)
    too_late = muster.run("exec", finished.id, "--", "true", code=2)

    assert "did you mean 'worker-0'" in no_task.stderr
    assert "is succeeded, and has no running task" in too_late.stderr
