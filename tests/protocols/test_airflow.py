"""The operator in a real Airflow: API server, scheduler, DAG processor and triggerer."""

import shutil
import subprocess
from contextlib import suppress
from pathlib import Path

import httpx
import psutil
import pytest

import muster as package
from tests.support.frameworks import installed, own_network
from tests.support.waiting import until

pytestmark = [pytest.mark.heavy, pytest.mark.timeout(1800)]

RUN = "/dags/jobs/dagRuns/first"
TIMEOUT = 600


@pytest.fixture
def muster(install):
    with own_network():  # Airflow's ports are fixed, and its log servers listen on every address
        yield (made := install("cpu=16,memory=16Gi"))
        made.cancel_all()  # these jobs have none of the variables by which tasks are found


@pytest.fixture
def airflow(muster, tmp_path):
    """Its REST API. Its processes end with the installation's."""
    (dags := tmp_path / "dags").mkdir()
    shutil.copy(Path(__file__).with_name("airflow_dags.py"), dags)
    (dags / "flaky.yaml").write_text("command: test {{ ti.try_number }} = 2\n")
    muster.client.server()
    port = muster.home.running_server().url.rpartition(":")[2]
    env = {
        "PATH": f"{installed('airflow')}:/usr/bin:/bin",
        "PYTHONPATH": str(Path(package.__file__).parents[1]),
        "AIRFLOW_HOME": str(tmp_path),
        "AIRFLOW_CONN_MUSTER_DEFAULT": f"generic://:{muster.home.token()}@127.0.0.1:{port}/http",
        "SPT_NOENV": "1",  # or its processes' titles overwrite the mark by which they are ended
        "AIRFLOW__API__HOST": "127.0.0.1",
        "AIRFLOW__CORE__LOAD_EXAMPLES": "false",
        "AIRFLOW__CORE__PARALLELISM": "3",
        "AIRFLOW__CORE__DAGS_ARE_PAUSED_AT_CREATION": "false",
        "AIRFLOW__CORE__SIMPLE_AUTH_MANAGER_ALL_ADMINS": "true",
        "AIRFLOW__CORE__DAGBAG_IMPORT_TIMEOUT": str(TIMEOUT),
        "AIRFLOW__DAG_PROCESSOR__DAG_FILE_PROCESSOR_TIMEOUT": str(TIMEOUT),
        "AIRFLOW__DAG_PROCESSOR__MIN_FILE_PROCESS_INTERVAL": "3600",
        "AIRFLOW__WORKERS__EXECUTION_API_TIMEOUT": "120",
    }
    with (tmp_path / "airflow.log").open("w") as log:
        streams = {"stdout": log, "stderr": subprocess.STDOUT}
        muster.spawn("standalone", command=[installed("airflow") / "airflow"], env=env, **streams)
    with httpx.Client(base_url="http://127.0.0.1:8080/api/v2", trust_env=False, timeout=120) as api:

        def token():
            with suppress(httpx.TransportError):
                return api.get("http://127.0.0.1:8080/auth/token").json()["access_token"]

        api.headers["Authorization"] = f"Bearer {until(token, 'Airflow', TIMEOUT)}"
        until(lambda: api.get("/dags/jobs").is_success, "the DAG", TIMEOUT)
        yield api


def test_tasks_defer_retry_reattach_and_cancel(muster, airflow, tmp_path):
    def reaches(task, wanted, tries=1):
        def look():
            found = airflow.get(f"{RUN}/taskInstances/{task}").json()
            assert wanted == "failed" or found["state"] != "failed", log_of(task)
            return (found["state"], found["try_number"]) == (wanted, tries)

        until(look, f"{task} to be {wanted}", TIMEOUT)

    def log_of(task):
        return "".join(f.read_text() for f in tmp_path.glob(f"logs/*/*/task_id={task}/*"))

    def states(task):
        return [job.state for job in muster.client.jobs(name=f"jobs.{task}")]

    start = {"dag_run_id": "first", "logical_date": None}
    airflow.post("/dags/jobs/dagRuns", json=start).raise_for_status()

    until(lambda: "is running" in log_of("killed"), "the triggerer", TIMEOUT)
    mark = {"url": f"{RUN}/taskInstances/killed", "json": {"new_state": "failed"}}
    until(lambda: airflow.patch(**mark).is_success, "Airflow's busy SQLite", TIMEOUT)
    until(lambda: "runs this as job" in log_of("orphaned"), "the worker", TIMEOUT)
    worker = psutil.Process(airflow.get(f"{RUN}/taskInstances/orphaned").json()["pid"])
    assert worker in muster.processes()
    worker.kill()
    reaches("orphaned", "running", tries=2)
    reaches("deferred", "deferred")
    (tmp_path / "release").touch()

    reaches("deferred", "success")
    reaches("orphaned", "success", tries=2)
    reaches("flaky", "success", tries=2)
    reaches("late", "failed")
    until(lambda: states("killed") == states("late") == ["cancelled"], "two cancellations")
    assert states("deferred") == states("orphaned") == ["succeeded"]
    assert states("flaky") == ["succeeded", "failed"]
    assert "[worker-0] run first sees []" in log_of("deferred")
    returned = airflow.get(f"{RUN}/taskInstances/deferred/xcomEntries/return_value").json()
    assert returned["value"] == muster.client.status("jobs.deferred").id

    cleared = {"dry_run": False, "only_failed": False, "task_ids": ["orphaned"]}
    airflow.post("/dags/jobs/clearTaskInstances", json=cleared | {"dag_run_id": "first"})
    reaches("orphaned", "success", tries=3)
    assert states("orphaned") == ["succeeded"] * 2
