"""Local jobs with their data in a real HDFS."""

import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from muster import Refused
from muster.staging.storage import Location
from tests.support.hadoop import GROUP, HUB, USER

pytestmark = GROUP
each_protocol = pytest.mark.parametrize("url", [f"webhdfs://{HUB}:9870", f"hdfs://{HUB}:8020"])


@each_protocol
def test_inputs_outputs_and_checkpoints_go_through_hdfs(hadoop, install, url):
    muster, top, big = install(), f"/user/{USER}/{url[:4]}", os.urandom(9_000_000)
    hadoop.write(f"{top}/in/deep/a b", big)
    command = """cp -r "$MUSTER_INPUT_A"/. "$MUSTER_OUTPUT_B"
        echo $MUSTER_ATTEMPT >>"$MUSTER_CHECKPOINT_DIR/attempts"; [ $MUSTER_ATTEMPT = 2 ]"""
    places = {"inputs": {"a": f"{url}{top}/in"}, "outputs": {"b": f"{url}{top}/out"}}
    places["checkpoint_store"] = f"{url}{top}/kept"

    job = muster.finish(command, **places, retries=1, env={"HADOOP_USER_NAME": USER})

    assert job.state == "succeeded", muster.client.logs(job)
    assert hadoop.read(f"{top}/out/deep/a b") == big
    assert hadoop.read(f"{top}/kept/attempts") == b"1\n2\n"


@each_protocol
def test_a_file_that_several_replace_at_once_is_always_there_and_whole(hadoop, url, monkeypatch):
    monkeypatch.setenv("HADOOP_USER_NAME", USER)
    place = Location(f"{url}/user/{USER}/contended")
    place.write("latest", b"0" * 99)

    def replace(number):
        place.write("latest", b"%d" % (number % 10) * 99)
        return place.entries()["latest"].size

    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(replace, range(24))) == {99}


@each_protocol
def test_an_input_that_is_missing_or_anothers_is_refused(hadoop, install, url):
    muster, private = install(), f"/user/{USER}/private"
    hadoop.hdfs("PUT", private, "MKDIRS", permission="700")

    for user, problem in {"bob": "access is denied", USER: "does not exist"}.items():
        with pytest.raises(Refused, match=problem):
            muster.submit("true", inputs={"a": f"{url}{private}/a"}, env={"HADOOP_USER_NAME": user})
