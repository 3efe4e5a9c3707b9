"""However a task ends, nothing of it is left."""

import os
import signal

import psutil
import pytest

from tests.support.installation import HOLD
from tests.support.waiting import is_gone, until, written

TRAINER = """
    import pathlib, signal, subprocess, sys, time

    def save(*_):
        time.sleep(1)
        pathlib.Path("checkpoint").write_text("complete\\n")
        sys.exit(0)

    signal.signal(signal.SIGTERM, save)
    stubborn = "trap '' TERM; echo $$ > stubborn; while :; do sleep 1; done"
    subprocess.Popen(["sh", "-c", stubborn], start_new_session=True)
    signal.pause()
"""


@pytest.mark.parametrize("how", ["cancelled", "preempted"])
def test_c13_stopping_a_job_gives_it_time_then_ends_all_of_it(muster, how):
    muster.write("trainer.py", TRAINER)
    wrapper = '[ "$MUSTER_ATTEMPT" = 1 ] || exit 0; python trainer.py; echo wrapper is done'
    job = muster.submit(wrapper, grace="8s", resources={"gpu": 4})
    stubborn = int(written(muster.directory / "stubborn"))
    look = f"cat checkpoint; kill -0 {stubborn} 2>/dev/null && echo still there; true"

    successor = muster.submit(look, resources={"gpu": 4}, priority=int(how == "preempted"))
    if how == "cancelled":
        muster.client.cancel(job)

    assert muster.client.logs(muster.wait(successor)) == "complete\n"
    job = muster.wait(job)
    assert not muster.task_processes(job)
    assert [*job.earlier_attempts, *job.tasks][0].state == how
    assert job.retries_used == 0


def test_what_a_finished_task_left_in_the_background_is_ended(muster):
    daemon = "import os, signal; os.setsid(); print(os.getpid(), flush=True); signal.pause()"
    job = muster.finish(f"python -c '{daemon}' > daemon & until [ -s daemon ]; do :; done")
    assert job.state == "succeeded"
    assert is_gone(int(written(muster.directory / "daemon")))


def test_a_suspended_task_still_gets_its_sigterm(muster):
    job = muster.submit("trap 'echo saved; exit 0' TERM; echo $$ > pid; kill -STOP $$", grace="1h")
    pid = int(written(muster.directory / "pid"))
    until(lambda: psutil.Process(pid).status() == psutil.STATUS_STOPPED)
    muster.client.cancel(job)
    assert muster.client.logs(muster.wait(job)) == "saved\n"


def test_a_timeout_fails_the_job_without_a_retry(muster):
    job = muster.finish("sleep 600", timeout="0.5s", replicas=2, retries=2)
    assert (job.state, job.exit_code, job.retries_used) == ("failed", 124, 0)
    assert job.reason == "reached its timeout of 0.5s"
    assert not muster.task_processes(job)


def test_a_timeout_holds_while_no_server_runs(install):
    muster = install()
    job = muster.submit("echo $$ > pid; exec sleep 600", timeout="3s")
    pid = int(written(muster.directory / "pid"))
    muster.kill_server()
    until(lambda: is_gone(pid), "the supervisor to end its task")
    assert muster.wait(job).exit_code == 124


def test_a_task_whose_supervisor_is_killed_is_replaced_only_once_it_is_gone(muster):
    alone = "[ -s pid ] && ps -o stat= -p $(cat pid) | grep -qv Z && exit 9; echo $$ > pid"
    job = muster.submit(f'{alone}; [ "$MUSTER_ATTEMPT" = 2 ] || {HOLD}')
    task = psutil.Process(int(written(muster.directory / "pid")))
    os.kill(task.ppid(), signal.SIGKILL)

    job = muster.wait(job)
    assert (job.state, job.retries_used) == ("succeeded", 0)
    assert [attempt.state for attempt in job.earlier_attempts] == ["lost"]


def test_sigterm_sent_to_a_supervisor_alone_does_not_stop_its_task(muster):
    job = muster.submit(f"echo $PPID > supervisor; {HOLD}")
    os.kill(int(written(muster.directory / "supervisor")), signal.SIGTERM)
    muster.release()
    job = muster.wait(job)
    assert (job.state, job.earlier_attempts) == ("succeeded", ())
