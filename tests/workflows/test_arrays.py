"""Arrays and sweeps, with real processes."""

import pytest

from muster import Conflict
from tests.support.installation import HOLD
from tests.support.waiting import until


def journal(muster):
    return (muster.directory / "journal").read_text().splitlines()


def test_c31_an_array_keeps_to_its_cap_and_its_failure_reaches_the_jobs_after_it(install):
    muster = install("cpu=4")
    # The first three wait for each other, so the cap is reached as well as kept.
    item = (
        "i=$MUSTER_ARRAY_INDEX; echo start $i >> journal; "
        "until [ $(grep -c start journal) -ge 3 ]; do sleep 0.02; done; "
        f"[ $i != 19 ] || {HOLD}; echo end $i >> journal; [ $i != 7 ]"
    )
    a = muster.submit(item, name="A", array={"count": 20, "parallel": 3})
    b = muster.submit("true", name="B", after="A")
    c = muster.submit("true", name="C", after_end="A")
    assert (b.reason, c.reason) == tuple(f"waits for A ({a.id}) to {x}" for x in ("succeed", "end"))
    muster.release()
    a, b, c = map(muster.wait, (a, b, c))

    at_once, peak = 0, 0
    for line in journal(muster):
        at_once += 1 if line.startswith("start") else -1
        peak = max(peak, at_once)
    assert peak == 3
    assert sorted(int(line[6:]) for line in journal(muster) if "start" in line) == [*range(20)]
    assert (a.state, a.exit_code) == ("failed", 1)
    assert a.reason == f"19 succeeded, 1 failed; A-7 ({a.id}-7) failed first"
    assert (b.state, b.started_at) == ("failed", None)
    assert f"A ({a.id})" in b.reason
    assert c.state == "succeeded"


def test_a_sweep_gets_its_values_as_typed_and_a_rerun_takes_only_what_failed(muster):
    muster.write(
        "grid.yaml",
        """
        array:
          grid: {LR: [0.10, 1e-3], NOTE: [no, "$(id) [red]x"]}
        command: echo "$MUSTER_ARRAY_INDEX/$MUSTER_ARRAY_SIZE $LR $NOTE $FROM_SHELL";
          [ $LR = 0.10 -o -e fixed ] || exit 9
        """,
    )

    first = muster.run("run", "grid.yaml", code=9, env={"FROM_SHELL": "x"})
    status = muster.run("status", "grid").stdout
    muster.write("fixed", "")
    again = muster.run("rerun", "grid", env={"FROM_SHELL": "y"})

    assert sorted(first.stdout.splitlines()) == [
        "[grid-0] 0/4 0.10 no x",
        "[grid-1] 1/4 0.10 $(id) [red]x x",
        "[grid-2] 2/4 1e-3 no x",
        "[grid-3] 3/4 1e-3 $(id) [red]x x",
    ]
    assert "LR=1e-3 NOTE=$(id) [red]x" in status
    assert sorted(again.stdout.splitlines()) == [
        "[grid-2] 2/4 1e-3 no y",
        "[grid-3] 3/4 1e-3 $(id) [red]x y",
    ]
    with pytest.raises(Conflict, match="nothing of it is left"):
        muster.client.rerun("grid")


def test_a_huge_array_is_one_row_and_its_members_answer_before_they_exist(muster):
    client = muster.client
    big = muster.submit(HOLD, name="big", array={"count": 100_000, "parallel": 2})
    until(lambda: client.status(big).members.running == 2)
    follower = muster.submit("true", after="big-70000")
    watcher = muster.spawn("logs", "-f", "big-80000")

    assert [job.name for job in client.jobs(of=big)] == ["big-1", "big-0"]
    assert [job.id for job in client.jobs(state=("queued", "running"))] == [follower.id, big.id]
    assert client.status("big-99999").reason == f"waits for its turn in big ({big.id})"
    assert client.cancel("big-2").state == "cancelled"
    client.cancel("big-0")
    muster.until_state("big-3", "running")

    client.suspend(big)
    muster.until_state(big, "suspended")
    client.cancel(big)
    counts = muster.wait(big).members
    assert (counts.cancelled, counts.waiting, counts.running) == (100_000, 0, 0)
    assert len([*client.jobs(of=big)]) == 4
    assert "big-70000" in muster.wait(follower).reason
    assert watcher.wait() == 0


def test_flags_make_a_sweep_and_logs_name_each_member_and_task(muster):
    flags = ("--name", "pairs", "--grid", "A=x,y", "--parallel", "1", "-n", "2")
    muster.run("run", *flags, "--json", "--", "sh", "-c", "echo first; echo $A")

    assert muster.run("logs", "pairs", "--tail", "1").stdout.splitlines() == [
        "[pairs-0/worker-0] x",
        "[pairs-0/worker-1] x",
        "[pairs-1/worker-0] y",
        "[pairs-1/worker-1] y",
    ]
    assert muster.client.logs("pairs-1", task="worker-0") == "first\ny\n"
    assert [job["values"] for job in muster.json("ls", "--of", "pairs")] == [{"A": "y"}, {"A": "x"}]
