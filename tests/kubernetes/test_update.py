"""A pod keeps its job's timeout by itself while no server runs, and follows a change of it."""

import pytest

from muster.model.errors import Conflict
from tests.support.kubernetes import HOLD
from tests.support.waiting import until


def test_pods_keep_the_new_timeouts_while_no_server_runs(muster, space):
    muster.client.apply_cluster(space.settings(start_timeout="5s"))
    longer = muster.until_state(muster.submit("sleep 600", timeout="15s"), "running")
    muster.client.update_job(longer, timeout="1h")
    shorter = muster.until_state(muster.submit("sleep 600", timeout="1h"), "running")
    muster.client.update_job(shorter, timeout="20s")

    def limit(job):
        return space.pods(job)[0]["metadata"]["annotations"]["muster.dev/stop-after-seconds"]

    until(lambda: (limit(longer), limit(shorter)) == ("3605", "25"), "the annotations")
    muster.kill_server()
    until(lambda: space.pods(shorter)[0]["status"]["phase"] == "Failed", "the shorter timeout")
    assert space.pods(longer)[0]["status"]["phase"] == "Running"
    ended = muster.wait(shorter)
    assert (ended.exit_code, ended.earlier_attempts) == (124, ())
    assert muster.client.status(longer).state == "running"


def test_a_deadline_that_kubernetes_keeps_is_not_promised_to_grow(muster, space):
    shared = {"spec": {"shareProcessNamespace": True}}
    muster.client.apply_cluster(space.settings(patch=shared))
    job = muster.until_state(muster.submit(HOLD, timeout="1h"), "running")
    [pod] = space.pods(job)
    assert pod["spec"]["activeDeadlineSeconds"] >= (60 + 30) * 60  # with the longest pull
    with pytest.raises(Conflict, match="activeDeadlineSeconds"):
        muster.client.update_job(job, timeout="2h")
    assert muster.client.update_job(job, timeout="30m").spec["timeout"] == "30m"
