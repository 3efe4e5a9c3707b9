"""Links and services in pods, from a machine that has no route to them."""

import shutil
import sys
from pathlib import Path

import pytest

from muster.proxy.shared_files import ProxyFiles
from tests.support.browsing import Visitor, execute
from tests.support.installation import CHECKOUT
from tests.support.kubernetes import IMAGE, SMALL
from tests.support.load import Load
from tests.support.waiting import until

ASK_UNTIL_TWO = """
import os, urllib.request
seen = 0
while seen < 200:
    version = urllib.request.urlopen(os.environ["URL"], b"x", 60).headers["Version"]
    seen = seen + 1 if version == "two" else 0
    print(version, flush=True)
"""


@pytest.fixture
def python(muster, cluster):
    """The fields that give a pod this machine's Python, with all that is installed in it."""
    assert cluster.bed
    wanted = ("/usr", "/lib", "/lib64", sys.base_prefix, sys.prefix)
    directories = [folder for folder in dict.fromkeys(wanted) if Path(folder).exists()]
    muster.client.apply_queues({"pods": {"host_paths": directories}})
    volumes = {folder: {"host_path": folder, "read_only": True} for folder in directories}
    return {
        "image": IMAGE,
        "resources": SMALL,
        "grace": 2,
        "pod": {"volumes": volumes},
        "env": {"PATH": f"{Path(sys.executable).parent}:/bin", "HOME": "/tmp"},
    }


@pytest.mark.heavy
def test_a_notebooks_kernel_answers_through_the_api_server(muster, python, space):
    pytest.importorskip("jupyterlab", reason="needs JupyterLab")
    muster.client.apply_cluster(space.settings(checkpoints=space.checkpoint_storage()))
    muster.write("shipped.txt", "here")

    job = muster.client.notebook(directory=muster.directory, **python)
    visitor = Visitor.signed_in(muster.client.open(job, timeout=240).url)
    code = "import socket; print(socket.gethostname(), open('shipped.txt').read())"

    assert execute(visitor, code) == "worker-0-1 here"
    assert muster.home.token() not in str(space.pods(job))


@pytest.mark.heavy
def test_tensorboard_shows_what_a_pod_wrote(muster, python, space):
    muster.client.apply_cluster(space.settings(checkpoints=space.checkpoint_storage()))
    write = "import os; from tensorboard.summary import Writer; "
    write += "w = Writer(os.environ['MUSTER_CHECKPOINT_DIR'] + '/logs'); "
    write += "w.add_scalar('loss', 1, 1); w.close()"
    trained = muster.finish(["python", "-c", write], name="train", **python)

    board = muster.client.tensorboard([trained], directory=muster.directory, **python)
    visitor = Visitor.signed_in(muster.client.open(board, timeout=240).url)

    tags = until(lambda: visitor.get("/data/plugin/scalars/tags").json(), "the run to load")
    assert {run: [*names] for run, names in tags.items()} == {f"train_{trained.id}/logs": ["loss"]}


def test_new_code_rolls_out_with_no_request_dropped_at_either_address(muster, python, space):
    muster.client.apply_cluster(space.settings(checkpoints=space.checkpoint_storage()))
    trained = muster.finish("echo one >$MUSTER_CHECKPOINT_DIR/version")
    shutil.copy(CHECKOUT / "tests" / "services" / "app.py", muster.directory)
    muster.write("go.sh", "VERSION=$(cat $MODEL_DIR/version) exec python app.py")
    fields = {"directory": muster.directory, "service": {"health": "/healthz"}, **python}
    service = muster.client.settle(muster.client.serve(trained, "sh go.sh", **fields), 240)
    inside = python | {"env": python["env"] | {"URL": service.roles[0].cluster_address}}
    until(lambda: ready(space, service), "Kubernetes to find the pod ready")
    neighbour = muster.submit(["python", "-c", ASK_UNTIL_TWO], **inside)
    until(lambda: "one" in muster.client.logs(neighbour), "requests from another pod")

    with Load(service.address, clients=2) as load:
        load.until_more("one")
        muster.write("go.sh", "VERSION=two exec python app.py")
        muster.run("update", service.id, "--code")
        load.until_more("two")
        assert muster.wait(neighbour).state == "succeeded", muster.client.logs(neighbour)
        muster.run("rollback", service.id)
        muster.kill_server()
        load.until_more("one")

    assert load.failures == []
    muster.client.cancel(service.id)
    until(lambda: not space.list("services") and not space.list("pods"), "the clean-up")
    assert ProxyFiles(muster.home).log.read_text() == ""


def ready(space, service):
    slices = space.list("endpointslices", job=service.id, role="worker")
    return any(e["conditions"]["ready"] for each in slices for e in each["endpoints"] or ())
