from contextlib import closing
from pathlib import Path

import pytest

from tests.support.installation import Installation
from tests.support.kubernetes import (
    IMAGE,
    OWN_KUBECONFIG,
    SMALL,
    Space,
    the_cluster,
    the_second_cluster,
)
from tests.support.waiting import until

pytest.importorskip("kubernetes_asyncio", reason="needs the `kubernetes` extra")

# Chosen so that the two groups take about as long.
_SECOND_GROUP = {f"test_{name}.py" for name in ("api", "clusters", "data", "install", "nodes")}


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Each group has a test bed of its own. Tests mostly wait, so two halve the time."""
    for item in items:
        on_cluster = {"cluster", "second_cluster"} & set(item.fixturenames)
        if item.path.is_relative_to(Path(__file__).parent) and on_cluster:
            second = item.path.name in _SECOND_GROUP and not OWN_KUBECONFIG
            item.add_marker(pytest.mark.xdist_group("kubernetes-2" if second else "kubernetes"))


class OnKubernetes(Installation):
    """Its jobs are small and run in pods, unless they say otherwise."""

    def submit(self, command=None, **fields):
        fields = {"image": IMAGE, "grace": 2} | fields
        if "roles" not in fields:
            fields.setdefault("resources", SMALL)
        if fields["image"] and not any(self.directory.iterdir()):  # sending it takes two seconds
            fields["pod"] = {"ship_code": False} | fields.get("pod", {})
        return self.client.submit(command=command, directory=self.directory, **fields)

    def add_fake_node(self, space, resources, name=None):
        """Returns the node's labels, once Muster can place tasks on it."""
        name, labels = name or space.name, {"fake": space.name}
        space.add_fake_node(name, resources, labels)
        until(
            lambda: f"{name}@east" in [n.name for n in self.client.nodes() if "fake" in n.labels],
            f"the node {name}",
        )
        return labels

    def events(self, job):
        return "\n".join(event.message for event in self.client.status(job).events)


@pytest.fixture(scope="module")
def cluster(pytestconfig):
    return the_cluster(pytestconfig)


@pytest.fixture(scope="module")
def second_cluster(pytestconfig):
    return the_second_cluster(pytestconfig)


@pytest.fixture
def space(cluster):
    with closing(Space(cluster)) as made:
        yield made


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    with closing(OnKubernetes(tmp_path_factory.mktemp("pods"), "cpu=4,memory=8Gi")) as made:
        yield made


@pytest.fixture
def unconnected(space, server, tmp_path):
    """An idle installation with no cluster. Tests share it, since a server is slow to start."""
    server.directory = tmp_path / "work"
    server.directory.mkdir()
    yield server
    for job in server.client.jobs(state=("queued", "starting", "running")):
        server.client.cancel(job)
    for each in server.client.clusters():
        server.client.remove_cluster(each.name, force=True)
    server.client.apply_queues({})
    log = server.home.server_log.read_text()
    server.home.server_log.write_text("")
    assert "Traceback" not in log, log


@pytest.fixture
def muster(unconnected, space):
    """An idle installation with the cluster `east`, whose pods go to the test's namespace."""
    unconnected.client.apply_cluster(space.settings())
    return unconnected
