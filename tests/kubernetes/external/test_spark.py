"""Real Spark. Its pods borrow this machine's Java, Python and Spark, so no image is built."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.frameworks import installed
from tests.support.kubernetes import HUB, IMAGE, SCRIPT
from tests.support.waiting import until

pytestmark = [pytest.mark.heavy, pytest.mark.timeout(600)]

QUICK_JVM = "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC"

SUMS = """
from pyspark.sql import SparkSession

numbers = SparkSession.builder.getOrCreate().sparkContext.parallelize(range(1000), 4)
print("SUMS", sorted(numbers.map(lambda n: (n % 2, n)).reduceByKey(int.__add__).collect()))
"""

# Its tasks outnumber the executors that it can get, and last until the file `release` exists.
SESSION = """
import os, time
from pyspark.sql import SparkSession

release = os.path.abspath("release")

def task(number):
    while not os.path.exists(release):
        time.sleep(0.2)
    return number

spark = SparkSession.builder.getOrCreate()
print("TOTAL", spark.sparkContext.parallelize(range(8), 8).map(task).sum())
spark.stop()
"""


class Spark:
    def __init__(self, muster, space):
        self._muster, self._space = muster, space
        programs, java_home = installed(), Path(shutil.which("java")).resolve().parents[1]
        self._home = next(programs.parent.glob("lib/python*/site-packages/pyspark"))
        shutil.copy(Path(__file__).with_name("spark-entrypoint"), muster.directory)
        self._env = {
            "SPARK_HOME": str(self._home),
            "JAVA_HOME": str(java_home),
            "PYSPARK_PYTHON": str(programs / "python"),
            "JAVA_TOOL_OPTIONS": QUICK_JVM,
            "PATH": "/usr/bin:/bin",
        }
        system = ["/usr", "/lib", "/lib64", *Path("/etc").glob("java*"), java_home]
        directories = {
            *map(str, system),
            sys.base_prefix,
            str(programs.parent),
            str(muster.directory),
        }
        mounts = {
            f"host-{n}": path for n, path in enumerate(sorted(directories)) if Path(path).exists()
        }
        container = {
            "name": "spark",
            "command": [str(muster.directory / "spark-entrypoint")],
            "env": [{"name": name, "value": value} for name, value in self._env.items()],
            "volumeMounts": [
                {"name": n, "mountPath": p, "readOnly": True} for n, p in mounts.items()
            ],
        }
        volumes = [{"name": name, "hostPath": {"path": path}} for name, path in mounts.items()]
        pod = {
            "apiVersion": "v1",
            "kind": "Pod",
            "spec": {"containers": [container], "volumes": volumes},
        }
        self._template = muster.write("template.json", json.dumps(pod))

    def submit(self, name, program, mode, **settings):
        settings = {
            "kubernetes.scheduler.name": "muster",
            "kubernetes.namespace": self._space.name,
            "kubernetes.container.image": IMAGE,
            "kubernetes.driver.podTemplateFile": self._template,
            "kubernetes.executor.podTemplateFile": self._template,
            "kubernetes.driver.request.cores": "100m",
            "kubernetes.executor.request.cores": "100m",
            "executor.memory": "512m",
            "ui.enabled": "false",
        } | settings
        flags = [
            word for key, value in settings.items() for word in ("--conf", f"spark.{key}={value}")
        ]
        path = self._muster.write(f"{name}.py", program)
        with (self._muster.directory / f"{name}.log").open("w") as log:
            return self._muster.spawn(
                *("--master", f"k8s://https://{HUB}:6443", "--deploy-mode", mode),
                *("--name", name, *flags, f"local://{path}" if mode == "cluster" else path),
                command=[
                    SCRIPT,
                    "run",
                    "env",
                    f"--chdir={self._muster.directory}",
                    self._home / "bin" / "spark-submit",
                ],
                env=self._env
                | {
                    "PATH": self._muster.env["PATH"],
                    "TESTBED_DIR": str(self._space.cluster.bed.folder),
                },
                stdout=log,
                stderr=subprocess.STDOUT,
            )

    def log(self, name):
        return (self._muster.directory / f"{name}.log").read_text()


def test_spark_submit_in_cluster_mode(external, muster, space):
    role = {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": "edit"}
    account = {"kind": "ServiceAccount", "name": "default", "namespace": space.name}
    space.create("rolebindings", "spark", roleRef=role, subjects=[account])
    spark = Spark(muster, space)

    submit = spark.submit("sums", SUMS, "cluster", **{"kubernetes.driver.pod.name": "driver"})
    assert submit.wait() == 0, spark.log("sums")

    output = space.cluster.http.get(space.path("pods", "driver/log")).text
    assert "SUMS [(0, 249500), (1, 250000)]" in output
    job = muster.wait(external.job("sums"))
    assert job.state == "succeeded"
    assert {task.role for task in job.tasks} == {"driver", "held", "executor"}


def test_a_lone_session_takes_all_the_capacity_and_two_share_it_equally(external, muster, space):
    external.cap_queue(cpu="400m")
    spark, sessions = Spark(muster, space), {}

    def executors(user):
        return len(external.bound(f"{user}-"))

    for user, share in (("ann", 4), ("bob", 2)):
        dynamic = {
            "dynamicAllocation.enabled": "true",
            "dynamicAllocation.shuffleTracking.enabled": "true",
            "driver.host": HUB,
            "kubernetes.executor.label.muster.dev/user": user,
        }
        sessions[user] = spark.submit(user, SESSION, "client", **dynamic)
        until(lambda u=user, n=share: executors(u) == n or sessions[u].poll(), user, patience=300)
        assert sessions[user].poll() is None, spark.log(user)
    assert (executors("ann"), executors("bob")) == (2, 2)

    muster.release()
    for user, session in sessions.items():
        assert session.wait() == 0, spark.log(user)
        assert "TOTAL 28" in spark.log(user)
    until(lambda: not space.list("pods"), "the executors to go")
