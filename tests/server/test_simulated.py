"""`muster server --simulate`."""

from contextlib import closing

import pytest

from muster import Conflict, Refused
from muster.home import Home
from muster.model.state.job import Job, Submitter
from muster.server import simulated
from muster.store import Commit, NewJob, Store
from tests.support.jobs import resolved
from tests.support.waiting import until

SCENARIO = """
    nodes: [{name: gpu, count: 2, resources: {cpu: 8, gpu: 8}}]
    queues: [{name: research}]
"""


def test_tasks_follow_their_variables_and_stay_simulated_after_a_restart(install):
    muster = install()
    muster.spawn("server", "--simulate", muster.write("nodes.yaml", SCENARIO))
    until(lambda: (card := muster.home.running_server()) and card.url, "the server")

    def submit(gpu=1, timeout=None, **script):
        env = {f"SIMULATE_{name.upper()}": value for name, value in script.items()}
        fields = {"queue": "research", "replicas": 2, "resources": {"gpu": gpu}, "timeout": timeout}
        return muster.submit("touch ran", env=env, **fields)

    done = muster.wait(submit(gpu=8, runs="100ms", cpu=0.5))
    assert (done.state, {task.node for task in done.tasks}) == ("succeeded", {"gpu-0", "gpu-1"})
    assert done.tasks[0].usage.cpu_seconds == pytest.approx(0.05, rel=0.01)
    assert muster.wait(submit(runs=0, exit_code=3)).exit_code == 3
    assert "timeout" in muster.wait(submit(timeout="50ms")).reason
    with pytest.raises(Refused, match="did you mean 'SIMULATE_RUNS'"):
        submit(run="1s")

    endless = muster.until_state(submit(), "running")
    muster.kill_server()
    assert muster.client.status(endless).tasks[0].started_at == endless.tasks[0].started_at
    assert muster.wait(muster.client.cancel(endless)).state == "cancelled"
    assert muster.wait(submit(runs=0)).state == "succeeded"
    assert not (muster.directory / "ran").exists()


def test_a_home_with_real_jobs_is_never_simulated(tmp_path):
    home, scenario = Home(tmp_path), tmp_path / "nodes.yaml"
    scenario.write_text(SCENARIO)
    job = Job("real", resolved({"command": "x"}), Submitter("ann"), "default", 1.0)
    with closing(Store(home.database)) as store:
        store.commit(Commit(new_jobs=[NewJob(job)]))
    with pytest.raises(Conflict, match="has real jobs"):
        simulated.prepare(home, scenario, None)
    assert simulated.backend(home) is None
