"""HDFS, through fsspec's real client and a stand-in for the server."""

import os
from contextlib import closing

import pytest

from muster import Refused
from tests.support.webhdfs import USER, WebHdfs

pytest.importorskip("pyarrow", reason="needs the `hdfs` extra")


@pytest.fixture
def hdfs(tmp_path_factory):
    with closing(WebHdfs(tmp_path_factory.mktemp("hdfs"))) as server:
        yield server


def test_inputs_outputs_and_checkpoints_go_through_webhdfs(muster, hdfs):
    url, big = f"webhdfs://{hdfs.address}", os.urandom(9_000_000)
    (hdfs.root / "in/deep").mkdir(parents=True)
    (hdfs.root / "in/deep/a b").write_bytes(big)
    command = """cp -r "$MUSTER_INPUT_A"/. "$MUSTER_OUTPUT_B"
        echo $MUSTER_ATTEMPT >>"$MUSTER_CHECKPOINT_DIR/attempts"; [ $MUSTER_ATTEMPT = 2 ]"""
    places = {"inputs": {"a": f"{url}/in"}, "outputs": {"b": f"{url}/out"}}

    job = muster.finish(
        command, **places, checkpoint_store=f"{url}/kept", retries=1, env={"HADOOP_USER_NAME": USER}
    )

    assert job.state == "succeeded", muster.client.logs(job)
    assert (hdfs.root / "out/deep/a b").read_bytes() == big
    assert (hdfs.root / "kept/attempts").read_text() == "1\n2\n"


def test_a_strangers_input_is_refused(muster, hdfs):
    with pytest.raises(Refused, match="access is denied: Permission denied: user=dr"):
        muster.submit("true", inputs={"a": f"webhdfs://{hdfs.address}/in"})


def test_the_native_protocol_without_hadoops_client_is_refused_with_the_fix(muster, hdfs):
    nowhere = dict.fromkeys(("HADOOP_HOME", "JAVA_HOME", "ARROW_LIBHDFS_DIR"), "/nowhere")

    with pytest.raises(Refused, match="needs Hadoop's client; set HADOOP_HOME"):
        muster.submit("true", inputs={"a": f"hdfs://{hdfs.address}/in"}, env=nowhere)
