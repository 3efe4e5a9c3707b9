"""Real Ray, Spark and Flink."""

import re
import shutil
import subprocess
from contextlib import suppress

import httpx
import psutil
import pytest

from tests.support import manifests as m
from tests.support.browsing import Visitor, execute
from tests.support.frameworks import installed, listening_beyond_loopback
from tests.support.installation import HOLD
from tests.support.waiting import until

pytestmark = [pytest.mark.heavy, pytest.mark.timeout(900)]

PRIMES = "9592 primes"
RAY_CLIENT = {"RAY_AUTH_MODE": "token", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
THEN_HOLD = f"; echo >done; {HOLD}"


def task_of(job, role):
    return next(task for task in job.tasks if task.role == role)


def wait_until_done(muster, job):
    def done():
        assert not muster.client.status(job).finished_at, muster.client.logs(job)
        return (muster.directory / "done").exists()

    until(done, "the program's end", patience=600)
    return muster.client.status(job)


def test_ray_spreads_work_over_its_workers_on_loopback_and_only_for_the_job(example):
    muster = example("ray", "env")

    job = muster.submit(
        "echo $RAY_AUTH_TOKEN >key; python primes.py" + THEN_HOLD, framework="ray", replicas=2
    )
    job = wait_until_done(muster, job)
    exposed = listening_beyond_loopback(muster, job)
    address = f"127.0.0.1:{task_of(job, 'head').ports['ray']}"
    key = (muster.directory / "key").read_text().strip()
    is_let_in = [
        not subprocess.run(
            [installed() / "ray", "health-check", "--address", address],
            env=muster.env | RAY_CLIENT | {"RAY_AUTH_TOKEN": token},
            check=False,
        ).returncode
        for token in (key, "guess")
    ]
    muster.release()

    assert muster.wait(job).state == "succeeded"
    assert f"{PRIMES}, counted on 2 nodes" in muster.client.logs(job, task="head")
    assert not exposed
    assert is_let_in == [True, False]


@pytest.mark.parametrize("victims", ["", "gcs_server"], ids=["the whole task", "its server"])
def test_c26_a_ray_job_whose_head_is_killed_fails_and_names_it(example, victims):
    muster = example("ray", "env")
    driver = "import ray, signal; ray.init(); print(file=open('up', 'w')); signal.pause()"
    job = muster.submit(["python", "-c", driver], framework="ray", replicas=2)
    until((muster.directory / "up").exists, "the driver", patience=600)

    for process in muster.task_processes(job):
        with suppress(psutil.Error):
            if process.environ()["MUSTER_ROLE"] == "head" and victims in process.name():
                process.kill()
    job = muster.wait(job)

    assert (job.state, job.failure.task) == ("failed", "head-0")
    assert "head-0" in job.reason
    assert not muster.task_processes(job)


def test_a_spark_jobs_button_opens_its_ui(example, visit):
    muster = example("spark", "env")
    session = "from pyspark.sql import SparkSession as S; S.builder.appName('shown').getOrCreate()"
    job = muster.submit(
        ["python", "-c", f"{session}; import time; time.sleep(600)"], framework="spark"
    )
    visitor = visit(muster.client.browser_url(f"/ui/jobs/{job.id}"))

    with visitor.context.expect_page() as opened:
        visitor.press("Spark UI")

    (page := opened.value).wait_for_url(f"http://ui-{job.id}-*/**")
    # Spark answers for some seconds before it has any pages.
    until(lambda: page.reload() and "Spark Jobs" in page.inner_text("body"), "Spark's start")


def test_spark_jobs_use_their_workers_and_one_history_server_shows_them_all(example):
    muster = example("spark", "env")
    shutil.rmtree(muster.home.path / "spark-events", ignore_errors=True)
    on_both = "--conf spark.cores.max=2 --conf spark.scheduler.minRegisteredResourcesRatio=1"
    on_both += " --conf spark.scheduler.maxRegisteredResourcesWaitingTime=5m"

    first = muster.run(
        "run", "--framework", "spark", "--memory", "3Gi", "--", "python", "primes.py"
    )
    second = muster.finish(f"spark-submit {on_both} primes.py", framework="spark", replicas=2)
    server = muster.run("run", "-d", "history.yaml").stdout.strip()
    server = muster.until_state(server, "running")
    until(lambda: "Bound HistoryServer" in muster.client.logs(server), "the history server")
    browser = Visitor.signed_in(muster.client.open("spark-history").url)

    def read(path=""):
        return browser.get(f"/api/v1/applications{path}").json()

    until(lambda: len(read()) == 2, "both applications")
    busy = [
        sum(executor["completedTasks"] > 0 for executor in read(f"/{each['id']}/allexecutors"))
        for each in read()
    ]
    assert PRIMES in first.stdout
    assert "INFO Worker" not in first.stdout
    assert PRIMES in muster.client.logs(second, task="driver")
    assert sorted(busy) == [1, 2]
    assert not listening_beyond_loopback(muster, server)
    direct = f"http://127.0.0.1:{server.tasks[0].ports['history']}/api/v1/applications"
    assert httpx.get(direct, timeout=60, trust_env=False).status_code == 403


BRISK = (
    "spark.dynamicAllocation.executorIdleTimeout 3s\n"
    "spark.dynamicAllocation.shuffleTracking.timeout 3s\n"
)


def workers(muster, job):
    return sum(t.role == "worker" and t.state == "running" for t in muster.client.status(job).tasks)


def test_a_spark_sessions_workers_follow_its_demand_and_it_outlives_them(example):
    muster = example("spark", "env")
    muster.write("spark-defaults.conf", BRISK)
    env = {"SPARK_CONNECT_AUTHENTICATE_TOKEN": "secret", "SPARK_CONF_DIR": str(muster.directory)}
    flags = (f"--env={name}" for name in env)
    job = muster.run("run", "-d", "session.yaml", *flags, env=env).stdout.strip()
    until(lambda: "Spark Connect server started" in muster.client.logs(job), "the session", 300)
    job = muster.client.status(job)
    ports = task_of(job, "driver").ports
    state = f"http://127.0.0.1:{ports['spark-master-ui']}/json/"
    assert httpx.get(state, timeout=60, trust_env=False).status_code == 403

    def query(text):
        program = "import sys; from pyspark.sql import SparkSession as S; "
        program += "print(S.builder.remote(sys.argv[1]).getOrCreate().sql(sys.argv[2]).collect())"
        command = [
            installed() / "python",
            "-c",
            program,
            f"sc://localhost:{ports['connect']}",
            text,
        ]
        return subprocess.Popen(command, env=muster.env | env, text=True, stdout=subprocess.PIPE)

    query("CREATE GLOBAL TEMPORARY VIEW kept AS SELECT id FROM range(0, 40, 1, 40)").communicate()
    until(lambda: workers(muster, job) == 0, "it to give up its idle workers")
    slowly = "coalesce(reflect('java.lang.Thread', 'sleep', 1000L), '') != 'x'"
    busy = query(f"SELECT sum(id) FROM global_temp.kept WHERE {slowly}")
    until(lambda: workers(muster, job) == 2, "all its workers")
    assert not listening_beyond_loopback(muster, job)

    muster.until_state(muster.submit(HOLD, priority=10, resources={"cpu": 7}), "running")
    assert workers(muster, job) == 0
    muster.release()

    assert "=780" in busy.communicate()[0]
    until(lambda: workers(muster, job) == 0, "it to give them up again")
    assert task_of(muster.client.status(job), "driver").attempt == 1


def test_a_notebook_has_a_spark_session_ready(example):
    muster = example("spark", "env")

    browser = Visitor.signed_in(
        muster.json("notebook", "--framework", "spark", "--cpu", "4")["url"]
    )

    assert (
        execute(browser, "print(spark.range(0, 1001, 1, 2).groupBy().sum().first()[0])") == "500500"
    )


def test_flink_runs_a_job_on_both_workers_on_loopback(example):
    muster = example("flink", "flink")

    job = muster.submit(f"python digits.py{THEN_HOLD}", framework="flink", replicas=2)
    job = wait_until_done(muster, job)
    exposed = listening_beyond_loopback(muster, job)
    browser = Visitor.signed_in(muster.client.open(job).url)
    (ran,) = browser.get("/jobs").json()["jobs"]
    source = browser.get(f"/jobs/{ran['id']}").json()["vertices"][0]
    subtasks = browser.get(f"/jobs/{ran['id']}/vertices/{source['id']}").text
    direct = f"127.0.0.1:{task_of(job, 'jobmanager').ports['ui']}/jobs"
    with pytest.raises(httpx.TransportError):
        httpx.get(f"https://{direct}", timeout=60, trust_env=False, verify=False)
    with suppress(httpx.TransportError):
        assert not httpx.get(f"http://{direct}", timeout=60, trust_env=False).is_success
    muster.release()

    assert muster.wait(job).state == "succeeded"
    counts = [(0, 100), (1, 200), (4, 200), (5, 100), (6, 200), (9, 200)]
    assert f"last digits of squares: {counts}" in muster.client.logs(job, task="jobmanager")
    assert set(re.findall(r"worker-\d", subtasks)) == {"worker-0", "worker-1"}
    assert not exposed


def test_dask_computes_on_its_workers_and_lets_only_the_job_in(example):
    muster = example("dask", "env")
    job = muster.submit(f"python primes.py{THEN_HOLD}", framework="dask", replicas=2)
    job = wait_until_done(muster, job)
    count = "import distributed, sys; print(len(distributed.Client(*sys.argv[1:]).nthreads()))"
    address = f"tcp://127.0.0.1:{task_of(job, 'scheduler').ports['dask']}"
    impatient = {"DASK_DISTRIBUTED__COMM__TIMEOUTS__CONNECT": "2s"}

    stranger = subprocess.run([installed() / "python", "-c", count, address], env=impatient)

    assert "17984 primes below 200,000, on 2 workers" in muster.client.logs(job)
    assert muster.run("exec", job.id, "--", "python", "-c", count).stdout == "2\n"
    assert stranger.returncode == 1
    assert not listening_beyond_loopback(muster, job)


def test_exec_joins_the_spark_cluster_whose_executors_have_the_gpus(example):
    muster = example("spark", "env")
    job = muster.submit(f"true{THEN_HOLD}", framework="spark", resources={"gpu": 2})
    job = wait_until_done(muster, job)
    muster.write(
        "gpus.py",
        """
        from pyspark import SparkConf, SparkContext, TaskContext
        spark = SparkContext(conf=SparkConf().set("spark.task.resource.gpu.amount", 2))
        found = spark.range(1, numSlices=1).map(lambda _: TaskContext.get().resources()["gpu"].addresses)
        print(spark.master[:8], sorted(found.first()))
        """,  # noqa: E501
    )
    assert "spark:// ['0', '1']" in muster.run("exec", job.id, "--", "python", "gpus.py").stdout


def test_a_ray_job_of_kuberay_runs_with_its_environment_and_its_nodes_resources(example):
    muster = example("ray", "env")
    show = (
        "import os, ray; ray.init(); print('has', os.environ['WHO'], ray.cluster_resources()['a'])"
    )
    group = {"groupName": "g", "replicas": 2, "template": m.template(None), "resources": {"a": 2}}
    spec = {"runtimeEnvYAML": "env_vars:\n  WHO: driver"}
    job = m.ray_job(f'python -c "{show}"', spec=spec, workerGroupSpecs=[group])

    assert (
        "has driver 4.0" in muster.run("run", muster.write("kuberay.yaml", m.text_of(job))).stdout
    )
