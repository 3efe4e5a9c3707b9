"""A hook that starts a second test bed."""

import socket
import subprocess

import pytest

from tests.support.kubernetes import IMAGE, SCRIPT
from tests.support.waiting import until

HOOK = """#!/bin/bash
export TESTBED_DIR={folder}/$2
echo "$1 $2 $(cat)" >>{folder}/calls
if [ $1 = delete ]; then
  [ ! -e $TESTBED_DIR.pid ] || kill -- -$(cat $TESTBED_DIR.pid)
  rm -f $TESTBED_DIR.pid
  [ ! -e $TESTBED_DIR ] || {testbed} down
  echo deleted >>{folder}/calls
  exit
fi
{{
  {testbed} up 1
  {testbed} run kubectl label node node-1 size=large
  setsid socat TCP-LISTEN:{port},bind=127.0.0.1,reuseaddr,fork UNIX:$TESTBED_DIR/api.sock &
  echo $! >$TESTBED_DIR.pid
}} >/dev/null 2>&1 </dev/null
sed 's|https://[0-9.:]*|https://127.0.0.1:{port}|' $TESTBED_DIR/kubeconfig >$TESTBED_DIR.config
echo "kubeconfig: $TESTBED_DIR.config"
"""


@pytest.fixture
def hook(cluster, tmp_path_factory):
    assert cluster.bed
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    path = (folder := tmp_path_factory.mktemp("hook")) / "hook"
    path.write_text(HOOK.format(folder=folder, testbed=SCRIPT, port=port))
    path.chmod(0o755)
    yield path
    subprocess.run([path, "delete", "burst-1"], stdin=subprocess.DEVNULL, check=False)


@pytest.mark.timeout(400)
def test_a_cluster_is_made_for_a_job_that_needs_it_and_deleted_once_idle(hook, muster):
    calls, client = hook.with_name("calls"), muster.client
    pool = {"name": "large", "labels": {"size": "large"}, "max": 1, "resources": {"cpu": 1}}
    rules = {"hook": str(hook), "idle": 3}
    client.apply_cluster(
        {"name": "burst", "helper_image": IMAGE, "pools": [pool], "on_demand": rules}
    )
    client.apply_queues({"queues": [{"name": "none", "state": "open", "max_running": 1}]})
    holder = muster.until_state(muster.submit("sleep 600", queue="none"), "running")
    job = muster.submit("echo there", select={"size": "large"}, queue="none")
    until(lambda: calls.exists() and "deleted" in calls.read_text(), "leftovers to be deleted")
    assert (muster.wait(muster.submit("true")).state, "create" in calls.read_text()) == (
        "succeeded",
        False,
    )

    client.cancel(holder)

    job = client.wait(job, timeout=240)
    assert (job.state, job.tasks[0].node, client.logs(job)) == (
        "succeeded",
        "node-1@burst-1",
        "there\n",
    )
    until(lambda: calls.read_text().count("deleted") == 2, "the cluster to be deleted")
    assert [each.name for each in client.clusters()] == ["burst", "east"]
    assert calls.read_text().count('create burst-1 {"nodes": {"large": 1}}') == 1
