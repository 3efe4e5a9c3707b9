"""`muster run`, from the command line to the exit code."""

import json
import os
import pty
import signal

import pytest

from tests.support.installation import CHECKOUT, HOLD


def test_output_goes_to_standard_output_and_the_exit_code_is_the_jobs(muster):
    done = muster.run("run", "--", "sh", "-c", "echo out; echo err >&2; exit 42", code=42)
    assert done.stdout == "out\nerr\n"
    assert "failed" in done.stderr
    assert "exited with code 42" in done.stderr


def test_the_first_command_needs_no_server_and_trains_the_example(install):
    example = str(CHECKOUT / "examples" / "digits.py")
    done = install("").run("run", "-n", "3", "--port", "sync", "--", "python", example)
    ends = sorted(line.split(" ", 1) for line in done.stdout.splitlines() if "accuracy" in line)
    assert [prefix for prefix, _ in ends] == ["[worker-0]", "[worker-1]", "[worker-2]"]
    assert len({model for _, model in ends}) == 1
    assert float(ends[0][1].split()[1].rstrip("%,")) > 95


def test_detached_it_prints_the_id_alone(muster):
    printed = muster.run("run", "-d", "--name", "alone", "--", "true").stdout
    assert printed == f"{muster.client.status('alone').id}\n"


def test_flags_override_the_file(muster):
    muster.write("sweep.yaml", "command: echo $A $B\nenv: {A: file, B: file}\nretries: 1")
    flags = ("--env", "B=flag=1", "-n", "2", "--memory", "1Gi", "--retries", "2", "--timeout", "1h")
    job = muster.json("run", "sweep.yaml", *flags)
    assert muster.client.logs(job["id"]) == "file flag=1\n" * 2
    assert (job["name"], job["resources"]) == ("sweep", {"cpu": 2, "memory": "2Gi"})
    assert (job["spec"]["retries"], job["spec"]["timeout"]) == (2, "1h")


def test_a_job_can_come_from_standard_input(muster):
    assert muster.run("run", "-", input=json.dumps({"command": "echo piped"})).stdout == "piped\n"


@pytest.mark.parametrize(
    ("command", "name"),
    [
        (["python", "-u", "models/train v2.py"], "train-v2"),
        (["python3", "-m", "package.evaluate"], "evaluate"),
        (["/bin/true"], "true"),
    ],
)
def test_a_job_is_named_after_its_program(muster, command, name):
    assert (
        json.loads(muster.run("run", "--dry-run", "--json", "--", *command).stdout)["name"] == name
    )


def test_a_key_makes_a_repeated_command_one_job(muster):
    again = ("run", "--key", "nightly-1", "--", "sh", "-c", "echo ran >> runs; echo done")
    assert muster.run(*again).stdout == muster.run(*again).stdout == "done\n"
    assert (muster.directory / "runs").read_text() == "ran\n"
    assert "different job" in muster.run("run", "--key", "nightly-1", "--", "true", code=2).stderr


def test_a_waiting_job_says_why_and_then_runs(muster):
    muster.submit(HOLD, resources={"gpu": 4})
    run = muster.spawn("run", "--gpu", "1", "--", "echo", "started")
    assert "submitted" in run.stderr.readline()
    assert "waiting" in run.stderr.readline()
    muster.release()
    assert (run.stdout.read(), run.wait()) == ("started\n", 0)


def test_a_failed_gang_ends_with_the_log_tail_of_its_first_failure(muster):
    script = 'if [ $MUSTER_RANK = 1 ]; then echo "disk quota"; exit 5; fi; sleep 600'
    done = muster.run("run", "-n", "3", "--", "sh", "-c", script, code=5)
    assert "worker-1 failed first" in done.stderr
    assert done.stderr.rstrip().endswith("disk quota")


def test_ctrl_c_leaves_the_job_running_and_says_so(muster):
    run = muster.spawn("run", "--name", "kept", "--", "sh", "-c", f"echo up; {HOLD}")
    assert run.stdout.readline() == "up\n"
    run.send_signal(signal.SIGINT)
    said, job = run.stderr.read(), muster.client.status("kept")
    assert run.wait() == 130
    assert "keeps running" in said
    assert f"muster cancel {job.id}" in said
    muster.release()
    assert muster.wait(job).state == "succeeded"


def test_a_second_ctrl_c_on_a_terminal_cancels_the_job(muster):
    screen, terminal = pty.openpty()
    run = muster.spawn(
        "run", "--name", "twice", "--", "sh", "-c", f"echo up; {HOLD}", stderr=terminal
    )
    os.close(terminal)
    assert run.stdout.readline() == "up\n"
    run.send_signal(signal.SIGINT)
    with open(screen, "rb", buffering=0) as shown:  # noqa: PTH123
        while b"Ctrl-C again" not in shown.readline():
            pass
        run.send_signal(signal.SIGINT)
        assert run.wait() == 130
    assert muster.client.status("twice").state == "cancelled"


def test_a_closed_pipe_ends_the_command_quietly(muster):
    run = muster.spawn("run", "--", "yes")
    run.stdout.readline()
    run.stdout.close()
    said = run.stderr.read()
    assert "keeps running" in said
    assert "Traceback" not in said
    assert "Exception" not in said


def test_a_task_can_submit_a_job_of_its_own(muster):
    done = muster.run("run", "--", "muster", "run", "--", "sh", "-c", "echo $MUSTER_JOB_NAME")
    assert "sh\n" in done.stdout.splitlines(keepends=True)
