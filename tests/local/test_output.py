"""Tasks' output is kept whole, or says what is missing."""

import hashlib
import random
import subprocess

import psutil

from muster import Output
from tests.support.installation import HOLD
from tests.support.waiting import until

MIB = 2**20


def test_c14_logs_outlive_the_attempt(install):
    muster = install()
    both_have_spoken = 'until [ "$(ls said.$MUSTER_ATTEMPT.* | wc -l)" -eq 2 ]; do :; done'
    speak = "echo attempt $MUSTER_ATTEMPT index $MUSTER_INDEX"
    job = muster.finish(
        f"{speak}; touch said.$MUSTER_ATTEMPT.$MUSTER_INDEX; {both_have_spoken}; exit 1",
        replicas=2,
        retries=2,
    )
    muster.kill_server()

    for attempt in (1, 2, 3):
        for index in (0, 1):
            done = muster.run(
                "logs", job.id, "--attempt", f"{attempt}", "--task", f"worker-{index}"
            )
            assert done.stdout == f"attempt {attempt} index {index}\n"
    failure = muster.json("status", job.id)["failure"]
    assert (failure["attempt"], failure["exit_code"]) == (3, 1)
    assert failure["last_lines"] == [f"attempt 3 index {failure['task'][-1]}"]


def test_binary_output_comes_back_byte_for_byte(muster):
    noise = random.Random(1).randbytes(3 * MIB)
    (muster.directory / "noise").write_bytes(noise)
    done = muster.run(
        "run", "--name", "noisy", "--", "sh", "-c", "cat noise; exit 4", code=4, text=False
    )
    assert hashlib.sha256(done.stdout).digest() == hashlib.sha256(noise).digest()

    shown = muster.run("status", "noisy").stdout
    assert "\x1b" not in shown
    assert "\x00" not in shown
    assert muster.json("status", "noisy")["exit_code"] == 4


def test_gigabytes_of_output_keep_their_beginning_and_end(install):
    muster = install(MUSTER_LOG_LIMIT="16Mi")
    flood = 2 * 1024 * MIB
    job = muster.submit(f"echo first; head -c {flood} /dev/zero; echo last")
    follower = muster.spawn("logs", "-f", job.id, stdout=subprocess.DEVNULL)
    assert muster.wait(job).state == "succeeded"
    assert "was not kept" in follower.communicate()[1]

    chunks = [r for r in muster.client.stream(job, follow=False) if isinstance(r, Output)]
    kept = b"".join(chunk.data for chunk in chunks)
    assert kept.startswith(b"first\n")
    assert kept.endswith(b"last\n")
    assert len(kept) <= 16 * MIB
    assert len(kept) + sum(chunk.dropped for chunk in chunks) == flood + len("first\nlast\n")
    assert psutil.Process(muster.client.server().pid).memory_info().rss < 256 * MIB


def test_output_can_be_read_while_the_task_runs(muster):
    muster.write("talk.py", f"import os; print('ready'); os.system({HOLD!r})")
    job = muster.run("run", "-d", "--", "python", "talk.py").stdout.strip()
    until(lambda: muster.client.logs(job) == "ready\n", lambda: repr(muster.client.logs(job)))
    assert not muster.client.status(job).finished_at


def test_tail_gives_the_last_lines_of_each_task(muster):
    job = muster.finish("seq 100000; printf unfinished", replicas=2)
    assert muster.client.logs(job, tail=2) == "100000\nunfinished" * 2
    assert muster.client.logs(job, tail=0) == ""
    assert muster.client.logs(job, tail=10**9, task="worker-1").startswith("1\n2\n")


def test_lines_of_different_tasks_never_mix(muster):
    halves = "for n in $(seq 200); do printf 'rank %s ' $MUSTER_RANK; echo line $n; done"
    lines = muster.run("run", "-n", "3", "--", "sh", "-c", halves).stdout.splitlines()
    for rank in range(3):
        own = [line for line in lines if line.startswith(f"[worker-{rank}] ")]
        assert own == [f"[worker-{rank}] rank {rank} line {n}" for n in range(1, 201)]
    assert len(lines) == 600
