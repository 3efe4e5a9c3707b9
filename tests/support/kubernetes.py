"""The cluster that tests run on: the test bed, or whatever MUSTER_TEST_KUBECONFIG leads to.

MUSTER_TEST_BED names the folder of a test bed that is already up, to save starting one.
"""

import asyncio
import os
import secrets
import signal
import subprocess
import tempfile
import time
from contextlib import closing, contextmanager
from pathlib import Path
from urllib.parse import urlsplit

import httpx
import pytest
import yaml

from tests.support.proxy import Relay
from tests.support.waiting import until

SCRIPT = Path(__file__).parents[1] / "kubernetes" / "testbed"
TOOLS = Path(os.environ.get("MUSTER_TEST_TOOLS", "/opt/muster-testbed")) / "bin"
OWN_KUBECONFIG = os.environ.get("MUSTER_TEST_KUBECONFIG")
IMAGE = os.environ.get("MUSTER_TEST_IMAGE") or (
    "busybox:1.37.0-musl" if OWN_KUBECONFIG else "busybox:local"
)
SMALL = {"cpu": "10m"}
HOLD = "until [ -e /tmp/release ]; do sleep 0.2; done"  # until `Space.release`
HUB = "10.200.0.1"  # the test bed's own address, in its own network

_GROUPS = {
    "endpointslices": "/apis/discovery.k8s.io/v1",
    "poddisruptionbudgets": "/apis/policy/v1",
    "priorityclasses": "/apis/scheduling.k8s.io/v1",
    "runtimeclasses": "/apis/node.k8s.io/v1",
    "jobs": "/apis/batch/v1",
    "deployments": "/apis/apps/v1",
    **dict.fromkeys(
        ("storageclasses", "csinodes", "csidrivers", "csistoragecapacities"),
        "/apis/storage.k8s.io/v1",
    ),
    **dict.fromkeys(
        ("deviceclasses", "resourceslices", "resourceclaims", "resourceclaimtemplates"),
        "/apis/resource.k8s.io/v1",
    ),
    **dict.fromkeys(
        ("roles", "rolebindings", "clusterroles", "clusterrolebindings"),
        "/apis/rbac.authorization.k8s.io/v1",
    ),
}
_UNSCOPED = (
    "nodes", "namespaces", "persistentvolumes", "priorityclasses", "runtimeclasses",
    "clusterroles", "clusterrolebindings", "deviceclasses", "resourceslices", "storageclasses",
    "csinodes", "csidrivers",
)  # fmt: skip
_CLUSTERS = pytest.StashKey()


class Bed:
    """Its API server is relayed to loopback. Its pods have no route to this machine."""

    def __init__(self, nodes, folder=None):
        self._scratch = tempfile.TemporaryDirectory(prefix="muster-bed-")
        self._own = folder is None
        self.folder = Path(folder or f"{self._scratch.name}/bed")
        self.relay = None
        if self._own:
            if (check := self.script("check", check=False)).returncode:
                pytest.skip(check.stderr.strip())
            try:
                self.script("up", str(nodes))
            except BaseException:
                self.close()
                raise
        self.relay = Relay(lambda: asyncio.open_unix_connection(self.folder / "api.sock"))
        config = yaml.safe_load((self.folder / "kubeconfig").read_text())
        config["clusters"][0]["cluster"]["server"] = f"https://127.0.0.1:{self.relay.port}"
        self.kubeconfig = Path(self._scratch.name) / "kubeconfig"
        self.kubeconfig.write_text(yaml.safe_dump(config))

    def script(self, *arguments, check=True, **options):
        done = subprocess.run(
            [SCRIPT, *map(str, arguments)],
            env=os.environ | {"TESTBED_DIR": str(self.folder)},
            check=False,
            **{"capture_output": True, "text": True} | options,
        )
        assert not (check and done.returncode), (arguments, done.stdout, done.stderr)
        return done

    def run(self, *command, **options):
        """Run a command on the cluster's network, with KUBECONFIG set."""
        return self.script("run", *command, **options)

    def load(self, image, root):
        """Put an image that is made of this folder on every node."""
        with tempfile.NamedTemporaryFile(suffix=".tar") as archive:
            self.script("pack", image, root, capture_output=False, stdout=archive)
            self.script("load", archive.name)

    def leading_out(self, port, socket):
        """While it lasts, pods reach this Unix socket at that port of HUB."""
        return self._joining(f"TCP-LISTEN:{port},bind={HUB},reuseaddr,fork", f"UNIX:{socket}")

    @contextmanager
    def leading_in(self, address):
        """Gives a port on loopback that leads to this HOST:PORT in the cluster."""
        socket = Path(self._scratch.name) / secrets.token_hex(4)
        with (
            self._joining(f"UNIX-LISTEN:{socket},fork", f"TCP:{address},nodelay,connect-timeout=5"),
            closing(Relay(lambda: asyncio.open_unix_connection(socket))) as relay,
        ):
            until(socket.exists, "socat")
            yield relay.port

    @contextmanager
    def _joining(self, *ends):
        env = os.environ | {"TESTBED_DIR": str(self.folder)}
        with subprocess.Popen([SCRIPT, "run", "socat", *ends], env=env, process_group=0) as socat:
            try:
                yield
            finally:
                os.killpg(socat.pid, signal.SIGKILL)

    def close(self):
        if self.relay:
            self.relay.close()
        if self._own:
            self.script("down")
        self._scratch.cleanup()


class Cluster:
    """An administrator's view. A kind is a plural, such as `pods`."""

    def __init__(self, kubeconfig, bed=None):
        from muster.backends.kubernetes.api.credentials import Credentials

        self.kubeconfig = str(kubeconfig)
        self.access = asyncio.run(Credentials(self.kubeconfig).get())
        self.http = httpx.Client(
            base_url=self.access.server,
            headers=self.access.headers,
            verify=self.access.tls,
            timeout=60,
            trust_env=False,
        )
        self._bed = bed

    @property
    def bed(self):
        return self._bed or pytest.skip("needs the test bed, to break or to load it")

    def close(self):
        self.http.close()
        if self._bed:
            self._bed.close()


class Space:
    """A namespace for one test. What it makes or changes outside it is undone at the end."""

    def __init__(self, cluster):
        self.cluster = cluster
        self.name = f"test-{secrets.token_hex(4)}"
        self._undo = []
        self.create("namespaces", self.name)
        until(lambda: self.get("serviceaccounts", "default"), "the default service account")

    def path(self, kind, name=""):
        scope = "" if kind in _UNSCOPED else f"/namespaces/{self.name}"
        return f"{_GROUPS.get(kind, '/api/v1')}{scope}/{kind}/{name}".rstrip("/")

    def get(self, kind, name):
        reply = self.cluster.http.get(self.path(kind, name))
        return None if reply.status_code == 404 else _checked(reply)

    def list(self, kind, **labels):
        selector = ",".join(f"muster.dev/{key}={value}" for key, value in labels.items())
        reply = self.cluster.http.get(self.path(kind), params={"labelSelector": selector})
        return _checked(reply)["items"]

    def create(self, kind, name, **fields):
        fields["metadata"] = {"name": name} | fields.get("metadata", {})
        made = _checked(self.cluster.http.post(self.path(kind), json=fields))
        if kind in _UNSCOPED:
            self._undo.append(lambda: self.delete(kind, name))
        return made

    def patch(self, kind, name, patch):
        headers = {"Content-Type": "application/merge-patch+json"}
        return _checked(self.cluster.http.patch(self.path(kind, name), json=patch, headers=headers))

    def delete(self, kind, name, **query):
        reply = self.cluster.http.delete(self.path(kind, name), params=query)
        assert reply.status_code == 404 or _checked(reply)

    def kubectl(self, *arguments, **options):
        command = "kubectl", "--namespace", self.name, "--cache-dir", self.cluster.bed.folder / "kc"
        return self.cluster.bed.run(*command, *arguments, **options)

    def apply(self, *objects, **options):
        return self.kubectl("apply", "-f", "-", input=yaml.safe_dump_all(objects), **options)

    def events_of(self, name):
        events = (e for e in self.list("events") if e["involvedObject"]["name"] == name)
        return "\n".join(event["message"] for event in events)

    def pods(self, job):
        return self.list("pods", job=job.id)

    def release(self, *pods, container="main"):
        """End the HOLD in each of these pods, given by name. No Muster takes part."""
        from muster.backends.kubernetes.api.client import Client
        from muster.backends.kubernetes.api.credentials import Credentials
        from muster.backends.kubernetes.api.exec import output_of

        async def touch():
            argv = ["touch", "/tmp/release"]
            async with Client(Credentials(self.cluster.kubeconfig)) as client:
                for pod in pods:
                    await output_of(client, self.path("pods", pod), container, argv, timeout=120)

        self.until_running(*pods, container=container)
        asyncio.run(touch())

    def until_running(self, *pods, container="main"):
        def runs(pod):
            status = (self.get("pods", pod) or {}).get("status", {})
            found = status.get("containerStatuses", []) + status.get("initContainerStatuses", [])
            return any(each["name"] == container and "running" in each["state"] for each in found)

        until(lambda: all(map(runs, pods)), f"{container} to run in {pods}")

    def hurry(self):
        """After a failure the kubelet leaves a pod alone for 10 s or more, unless it is changed."""
        for pod in self.list("pods"):
            self.cluster.http.patch(
                self.path("pods", pod["metadata"]["name"]),
                json={"metadata": {"annotations": {"hurried": str(int(time.time()))}}},
                headers={"Content-Type": "application/merge-patch+json"},
            )

    def nodes(self):
        return sorted(node["metadata"]["name"] for node in self.list("nodes"))

    def change_node(self, name, **spec):
        self.patch("nodes", name, {"spec": spec})
        self._undo.append(lambda: self.patch("nodes", name, {"spec": dict.fromkeys(spec)}))

    def label_node(self, name, **labels):
        self.patch("nodes", name, {"metadata": {"labels": labels}})
        undo = {"metadata": {"labels": dict.fromkeys(labels)}}
        self._undo.append(lambda: self.patch("nodes", name, undo))

    def add_fake_node(self, name, resources, labels=None):
        """A Node with no kubelet. Its pods stay as a test's patches leave them."""
        offer = {"pods": "110", "memory": "64Gi"} | resources
        ready = [{"type": "Ready", "status": "True"}]
        status = {"capacity": offer, "allocatable": offer, "conditions": ready}
        self.create("nodes", name, status=status)
        # A new node is tainted. Whoever sees its labels sees it without the taint.
        self.patch("nodes", name, {"metadata": {"labels": labels or {}}, "spec": {"taints": None}})

    @contextmanager
    def node_cut_off(self, name):
        """Its tasks run on. Services are reached through node-1, so choose another."""
        self.cluster.bed.run("ip", "link", "set", name, "down")
        try:
            yield
        finally:
            self.cluster.bed.run("ip", "link", "set", name, "up")
            until(lambda: self.readiness(name) == "True", f"{name} to return")
            until(lambda: not self.get("nodes", name)["spec"].get("taints"), "its taints to go")

    def readiness(self, node):
        conditions = self.get("nodes", node)["status"]["conditions"]
        return next(each["status"] for each in conditions if each["type"] == "Ready")

    def settings(self, **fields):
        """A cluster file that puts jobs in this namespace."""
        access = {"kubeconfig": self.cluster.kubeconfig, "namespace": self.name}
        return {"name": "east", "helper_image": IMAGE, **access, **fields}

    def checkpoint_storage(self):
        """A cluster file's `checkpoints`: a new directory that all nodes see."""
        (folder := self.cluster.bed.folder / self.name).mkdir()
        return {"host_path": str(folder)}

    @contextmanager
    def faulty_relay(self, folder):
        """A relay that ends TLS, so that it can tamper with requests, and a kubeconfig for it."""
        access, url = self.cluster.access, urlsplit(self.cluster.access.server)
        relay = Relay(
            lambda: asyncio.open_connection(url.hostname, url.port or 443, ssl=access.tls)
        )
        token = access.headers.get("Authorization", "").removeprefix("Bearer ")
        server = {"server": f"http://127.0.0.1:{relay.port}"}
        try:
            yield relay, write_kubeconfig(folder, server, {"token": token} if token else {})
        finally:
            relay.close()

    def close(self):
        for kind in ("jobs", "deployments"):
            self.cluster.http.delete(self.path(kind), params={"propagationPolicy": "Background"})
        for pod in self.list("pods"):
            name = pod["metadata"]["name"]
            self.cluster.http.patch(
                self.path("pods", name),
                json={"metadata": {"finalizers": None}},
                headers={"Content-Type": "application/merge-patch+json"},
            )
            self.delete("pods", name, gracePeriodSeconds=0)
        for undo in reversed(self._undo):
            undo()


def write_kubeconfig(folder, cluster, user):
    path = folder / f"kubeconfig-{secrets.token_hex(3)}"
    config = {
        "current-context": "test",
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
        "clusters": [{"name": "test", "cluster": cluster}],
        "users": [{"name": "test", "user": user}],
    }
    path.write_text(yaml.safe_dump(config))
    return str(path)


def the_cluster(config):
    """One for all tests, whichever folder asks first."""

    def start():
        bed = None if OWN_KUBECONFIG else Bed(3, os.environ.get("MUSTER_TEST_BED"))
        return Cluster(OWN_KUBECONFIG or bed.kubeconfig, bed)

    return _shared(config, "first", start)


def the_second_cluster(config):
    return _shared(config, "second", lambda: Cluster((bed := Bed(1)).kubeconfig, bed))


def close_clusters(config):
    """A later test would start them again."""
    clusters = config.stash.get(_CLUSTERS, {})
    while clusters:
        clusters.popitem()[1].close()


def _shared(config, name, start):
    pytest.importorskip("kubernetes_asyncio", reason="needs the `kubernetes` extra")
    if name not in (clusters := config.stash.setdefault(_CLUSTERS, {})):
        clusters[name] = start()
        config.add_cleanup(lambda: close_clusters(config))
    return clusters[name]


def _checked(reply):
    assert reply.is_success, (reply.request, reply.text)
    return reply.json()
