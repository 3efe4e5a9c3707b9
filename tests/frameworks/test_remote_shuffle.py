"""Spark's shuffle data in Celeborn, whose release is named by CELEBORN_HOME."""

import os
import re

import pytest

from muster import InvalidInput
from tests.support.frameworks import listening_beyond_loopback
from tests.support.installation import HOLD
from tests.support.waiting import until

# Each task of the first stage leaves a line. Those of the second wait to be released.
QUERY = """
    import os, time
    from pyspark.sql import SparkSession
    here = os.getcwd()

    def produce(index, numbers):
        with open(f"{here}/produced", "a") as file:
            print(index, file=file)
        time.sleep(1)
        return ((n % 8, n) for n in numbers)

    def consume(pairs):
        open(f"{here}/consuming", "w").close()
        while not os.path.exists(f"{here}/go"):
            time.sleep(0.1)
        yield sum(n for _, n in pairs)

    waits = "spark.scheduler.minRegisteredResourcesRatio", "1"
    builder = SparkSession.builder.config("spark.dynamicAllocation.minExecutors", 2).config(*waits)
    numbers = builder.getOrCreate().sparkContext.parallelize(range(100_001), 8)
    shuffled = numbers.mapPartitionsWithIndex(produce).partitionBy(4)
    print("sum", shuffled.mapPartitions(consume).sum())
"""


@pytest.mark.heavy
@pytest.mark.skipif("CELEBORN_HOME" not in os.environ, reason="needs a release of Celeborn")
@pytest.mark.parametrize("shuffle", ["celeborn", None])
def test_preempting_half_the_executors_repeats_a_finished_stage_only_without_it(example, shuffle):
    muster = example("spark", "env")
    muster.write("query.py", QUERY)
    service = muster.client.settle(muster.run("run", "-d", "celeborn.yaml").stdout.strip(), 240)
    shape = {"replicas": {"min": 1, "max": 2}, "resources": {"cpu": 1}, "grace": 1}
    env = {"CELEBORN_HOME": os.environ["CELEBORN_HOME"]}
    job = muster.submit("python query.py", framework="spark", shuffle=shuffle, env=env, **shape)
    until(lambda: (muster.directory / "consuming").exists(), lambda: muster.client.logs(job), 200)
    exposed = listening_beyond_loopback(muster, muster.client.status(service.id))
    assert len(exposed) <= 3  # to push, to fetch and to replicate

    muster.until_state(muster.submit(HOLD, priority=10, resources={"cpu": 5}), "running")
    (muster.directory / "go").touch()

    job, produced = muster.wait(job), (muster.directory / "produced").read_text().split()
    assert re.search(r"sum (\d+)", muster.client.logs(job))[1] == "5000050000"
    assert any("gives up 1 task" in event.message for event in job.events)
    assert len(produced) == 8 if shuffle else len(produced) > 8


def test_a_shuffle_service_must_be_the_users_own_celeborn(muster):
    muster.submit(HOLD, name="other")
    with pytest.raises(InvalidInput, match="you run no Celeborn called 'other'"):
        muster.submit("true", framework="spark", shuffle="other")
    with pytest.raises(InvalidInput, match="is for Spark"):
        muster.submit("true", shuffle="host:9097")
