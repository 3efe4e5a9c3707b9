import os
import subprocess

from tests.support.installation import HOLD
from tests.support.waiting import until, written


def test_a_shell_waits_its_turn_has_a_terminal_and_a_gpu_and_frees_them(muster):
    ahead = muster.until_state(muster.submit(HOLD, resources={"gpu": 4}), "running")
    ours, theirs = os.openpty()
    with os.fdopen(ours, "r+b", buffering=0) as terminal:
        assert "`muster shell`" in muster.run("run", "--", "bash", stdin=theirs, code=2).stderr
        shell = muster.spawn("shell", "--gpu", "1", stdin=theirs, stdout=theirs)
        os.close(theirs)
        assert "is queued" in shell.stderr.readline()

        muster.client.cancel(ahead)
        terminal.write(b"test -t 0 && echo $CUDA_VISIBLE_DEVICES >seen; sleep 600 & exit 9\n")

        assert shell.wait() == 9
    assert (muster.directory / "seen").read_text() == "0\n"
    job = muster.client.status("shell")
    assert job.state == "succeeded"
    until(lambda: not muster.task_processes(job), "what it left running to end")


def test_the_job_ends_when_its_client_is_killed(muster):
    shell = muster.spawn("shell", "--name", "orphan", stdin=subprocess.PIPE)
    shell.stdin.write("echo in >here\n")
    shell.stdin.flush()
    written(muster.directory / "here")

    shell.kill()

    assert muster.wait("orphan").state == "succeeded"
