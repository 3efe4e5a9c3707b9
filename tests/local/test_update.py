"""`muster update` on real processes."""

import json
import time

from muster.backends.local.record import Record, Slot
from tests.support.installation import HOLD
from tests.support.waiting import until, written


def test_supervisors_keep_the_new_timeouts_while_no_server_runs(install):
    muster = install()
    longer = muster.submit(f"{HOLD}; echo done", name="longer", timeout="8s")
    muster.client.update_job(muster.until_state(longer, "running"), timeout="1h")
    began = time.monotonic()
    shorter = muster.submit("echo up > up; sleep 600", name="shorter", timeout="1h")
    written(muster.directory / "up")
    muster.client.update_job(shorter, timeout=max(time.monotonic() - began + 5, 9))
    muster.kill_server()
    until(lambda: not muster.task_processes(shorter), "the shorter timeout")
    muster.release()

    assert (muster.wait(shorter).exit_code, muster.wait(longer).state) == (124, "succeeded")
    assert muster.client.status(longer).spec["timeout"] == "1h"


def test_a_supervisor_of_an_earlier_release_is_not_promised_more_time(muster):
    job = muster.until_state(muster.submit(HOLD, timeout="1h"), "running")
    [path] = (muster.home.jobs / job.id).glob("*/record")
    with Record(path.parent) as record:
        claim = record.read(Slot.CLAIM)
        record.write(Slot.CLAIM, **{key: claim[key] for key in ("supervisor", "boot", "user")})
    assert "suspend the job" in muster.run("update", job.id, "--timeout", "2h", code=2).stderr
    assert muster.client.update_job(job, timeout="30m").spec["timeout"] == "30m"


def test_the_command_says_what_it_changed_and_what_is_wrong(muster):
    job = muster.submit(HOLD, name="tuned", timeout="1h")
    said = muster.run("update", "tuned", "--timeout", "none", "--priority", "-2").stdout
    assert said.endswith("set no timeout, its priority to -2\n")
    found = json.loads(muster.run("update", "tuned", "--priority", "-2", "--json").stdout)
    assert (found["priority"], "timeout" in found["spec"]) == (-2, False)
    assert [event.kind for event in muster.client.status(job).events].count("updated") == 1
    assert "--timeout: " in muster.run("update", "tuned", "--timeout", "soon", code=2).stderr
    mixed = muster.run("update", "tuned", "--priority", "1", "--cpu", "2", code=2)
    assert "cannot be combined" in mixed.stderr


def test_tasks_that_wait_show_in_status_and_why(muster):
    muster.until_state(muster.submit(HOLD, resources={"gpu": 3}), "running")
    job = muster.until_state(muster.submit(HOLD, resources={"gpu": 1}), "running")
    found = muster.client.scale(job, 3)
    assert [task.state for task in found.tasks] == ["running", "queued", "queued"]
    assert found.reason.startswith("2 more tasks wait: needs 1 GPU")
    assert "is running: 2 more tasks wait" in muster.run("why", job.id).stdout
