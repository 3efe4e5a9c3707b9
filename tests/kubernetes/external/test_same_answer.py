"""Muster against kube-scheduler, on one API server, for seeded pods, nodes and volumes.

Each node has a resource of its own. A pod that asks for it gets a yes or a no for that one node,
with no change to its constraints. MUSTER_TEST_WORLDS and MUSTER_TEST_SEED run more, and others.
"""

import os
import random
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from datetime import UTC, datetime

import pytest

from muster import Refused
from tests.support.kubernetes import Space
from tests.support.waiting import until

REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
HOST, SELECTED = "kubernetes.io/hostname", "volume.kubernetes.io/selected-node"
ZONE = "topology.kubernetes.io/zone"
WORLDS, TRIALS = int(os.environ.get("MUSTER_TEST_WORLDS", "6")), 20
SEED = int(os.environ.get("MUSTER_TEST_SEED", "0"))
SIZE = {"storage": "2Gi"}


class World:
    """Four nodes and their pods. No label or class of it is another world's."""

    def __init__(self, seed, muster, space, other):
        self.rng, self.muster, self.space, self.other = random.Random(seed), muster, space, other
        self.name = f"{space.name}-{seed}"
        self.rack, self.app = f"rack-{seed}", f"app-{seed}"
        self.driver = f"{self.name}.example.com"
        self.nodes = [f"{self.name}-{number}" for number in range(4)]

    def some(self, chance, make, otherwise=None):
        return make() if self.rng.random() < chance else otherwise

    def build(self):
        rng, space = self.rng, self.space
        space.create("csidrivers", self.driver, spec={"storageCapacity": rng.random() < 0.5})
        for node in self.nodes:
            labels = {HOST: node, "kubernetes.io/arch": "amd64", "cores": rng.choice(["8", "64"])}
            labels |= self.some(0.85, lambda: {self.rack: rng.choice("ab")}, {})
            labels |= self.some(0.7, lambda: {ZONE: rng.choice(["east", "west"])}, {})
            space.add_fake_node(node, {"cpu": "4", f"example.com/{node}": "9"}, labels)
            space.patch("nodes", node, {"spec": {"taints": self.some(0.3, lambda: [self.taint()])}})
            limit = {
                "name": self.driver,
                "nodeID": node,
                "allocatable": {"count": rng.randint(1, 2)},
            }
            space.create("csinodes", node, spec={"drivers": [limit]})
        for number in range(6):
            home, spec = (
                rng.choice([space, space, self.other]),
                {"nodeName": rng.choice(self.nodes)},
            )
            spec["tolerations"] = [{"operator": "Exists"}]
            spec["affinity"] = self.some(0.25, lambda: {"podAntiAffinity": self.terms()})
            if number < 2:
                home, mode = space, ("ReadWriteOncePod", "ReadWriteMany")[number]
                spec["volumes"] = [self.bound_claim(f"{self.name}-held{number}", mode)]
            elif number == 2:
                spec["volumes"] = [self.disk()]
            self.pod(home, f"{self.name}-n{number}", self.labels(), spec, self.ports(0.6))

    def taint(self):
        effect = self.rng.choice(["NoSchedule", "NoExecute", "PreferNoSchedule"])
        return {"key": "kept", "value": self.rng.choice(["", "a"]), "effect": effect}

    def toleration(self):
        found = self.taint() | self.rng.choice([{}, {"effect": ""}])
        return found | self.some(0.4, lambda: {"operator": "Exists", "value": ""}, {})

    def labels(self):
        return {self.app: self.rng.choice(["web", "db", "job"])}

    def ports(self, chance):
        where = {"protocol": self.rng.choice(["TCP", "UDP"])}
        where["hostIP"] = self.rng.choice(["", "", "10.0.0.1", "10.0.0.2"])
        return self.some(chance, lambda: [{"containerPort": 53, "hostPort": 5353, **where}], [])

    def term(self):
        apps = self.rng.sample(["web", "db", "job"], self.rng.randint(1, 2))
        selector = {"matchExpressions": [{"key": self.app, "operator": "In", "values": apps}]}
        return {"labelSelector": selector, "topologyKey": self.rng.choice([HOST, self.rack])}

    def terms(self):
        others = [{"namespaces": [self.other.name]}, {"namespaceSelector": {}}]
        others.append({"namespaceSelector": {"matchLabels": {"team": "other"}}})
        count = self.rng.choice([1, 1, 2])
        return {REQUIRED: [self.term() | self.rng.choice([{}, {}, *others]) for _ in range(count)]}

    def spread(self):
        policies = {
            f"node{n}Policy": self.rng.choice(["Honor", "Ignore"]) for n in ("Affinity", "Taints")
        }
        rule = {
            "maxSkew": 1,
            "whenUnsatisfiable": "DoNotSchedule",
            "minDomains": self.rng.choice([1, 3]),
        }
        return [self.term() | policies | rule]

    def node_rule(self):
        key, operator, *values = self.rng.choice([
            (self.rack, "In", "a"), (self.rack, "NotIn", "b"), (self.rack, "Exists"),
            (self.rack, "DoesNotExist"), ("cores", "Gt", "16"), ("cores", "Lt", "16"),
            ("arch", "In", "amd64"), ("zone", "DoesNotExist"), ("cluster", "NotIn", "east"),
        ])  # fmt: skip
        return {"matchExpressions": [{"key": key, "operator": operator, "values": values}]}

    def node_terms(self):
        return {"nodeSelectorTerms": [self.node_rule() for _ in range(self.rng.randint(1, 2))]}

    def disk(self):
        target = {"targetPortal": "10.0.0.1:3260", "iqn": "iqn.2001-04.com.example:a", "lun": 0}
        return {"name": "disk", "iscsi": target | {"readOnly": self.rng.random() < 0.6}}

    def volume(self, name, mode, kind, labels=None, **spec):
        csi = {"csi": {"driver": self.driver, "volumeHandle": name}}
        spec = {"accessModes": [mode], "storageClassName": kind, "capacity": SIZE} | csi | spec
        self.space.create("persistentvolumes", name, metadata={"labels": labels}, spec=spec)
        until(lambda: self.phase("persistentvolumes", name) == "Available", "the volume")

    def claim(self, name, mode, kind, **spec):
        spec |= {"accessModes": [mode], "storageClassName": kind, "resources": {"requests": SIZE}}
        self.space.create("persistentvolumeclaims", name, spec=spec)
        return {"name": "data", "persistentVolumeClaim": {"claimName": name}}

    def bound_claim(self, name, mode, **volume):
        self.volume(name, mode, "", **volume)
        mounted = self.claim(name, mode, "", volumeName=name)
        until(lambda: self.phase("persistentvolumeclaims", name) == "Bound", "the claim")
        return mounted

    def phase(self, kind, name):
        return self.space.get(kind, name)["status"].get("phase")

    def storage(self, name):
        """A pod's volume, with all the objects behind it."""
        rng, mode = self.rng, "ReadWriteOnce"
        how = rng.choice(["zonal", "labelled", "held", "free", "made", "made", "unbound", "disk"])
        if how == "disk":
            return self.disk()
        if how == "held":
            claim = {"claimName": f"{self.name}-held{rng.randint(0, 1)}"}
            return {"name": "data", "persistentVolumeClaim": claim}
        if how == "zonal":
            return self.bound_claim(name, mode, nodeAffinity={"required": self.node_terms()})
        if how == "labelled":
            return self.bound_claim(name, mode, labels={ZONE: rng.choice(["east", "east__west"])})
        kind = {"provisioner": self.driver if how == "made" else "kubernetes.io/no-provisioner"}
        kind["volumeBindingMode"] = "Immediate" if how == "unbound" else "WaitForFirstConsumer"
        racks = [{"matchLabelExpressions": [{"key": self.rack, "values": ["a"]}]}]
        self.space.create(
            "storageclasses", name, allowedTopologies=self.some(0.4, lambda: racks), **kind
        )
        room = {"capacity": rng.choice(["1Gi", "9Gi", "9Gi"]), "nodeTopology": {}}
        self.space.create("csistoragecapacities", name, storageClassName=name, **room)
        if how == "free":
            near = self.some(0.5, lambda: {"required": self.node_terms()})
            size = {"storage": rng.choice(["1Gi", "3Gi", "3Gi"])}
            self.volume(name, mode, name, nodeAffinity=near, capacity=size)
        return self.claim(name, mode, name)

    def pod(self, home, name, labels, spec, ports, limits=None):
        container = {
            "name": "main",
            "image": "none",
            "ports": ports,
            "resources": {"limits": limits},
        }
        spec = spec | {"containers": [container], "automountServiceAccountToken": False}
        home.create("pods", name, metadata={"labels": labels}, spec=spec)

    def draw(self, name, *, own):
        """What a job's file cannot say is left out of Muster's own pods."""
        rng = self.rng
        affinity = {
            "podAffinity": self.some(0.2, self.terms),
            "podAntiAffinity": self.some(0.2, self.terms),
        }
        spec = {"affinity": {key: rule for key, rule in affinity.items() if rule}}
        spec["volumes"] = self.some(0.45, lambda: [self.storage(name)], [])
        if own:
            spec["tolerations"] = [{"operator": "Exists"}]
        else:
            spec["affinity"]["nodeAffinity"] = self.some(0.2, lambda: {REQUIRED: self.node_terms()})
            selectors = [{"arch": "amd64"}, {self.rack: "a"}, {"cores": "8"}]
            spec["nodeSelector"] = self.some(0.1, lambda: rng.choice(selectors))
            spec["tolerations"] = [self.toleration() for _ in range(rng.randint(0, 2))]
            spec["topologySpreadConstraints"] = self.some(0.2, self.spread)
        return self.labels(), spec, self.ports(0.3), rng.choice(self.nodes)

    def is_placed(self, name):
        """Or its volume is being made for a node, which no provisioner here will finish."""
        claim = self.space.get("persistentvolumeclaims", name) or {"metadata": {}}
        pod = self.space.get("pods", name) or {"spec": {}}
        return SELECTED in claim["metadata"].get("annotations", {}) or "nodeName" in pod["spec"]

    def of_kube_scheduler(self, name):
        def answer():
            conditions = self.space.get("pods", name)["status"].get("conditions", ())
            said = next((each["message"] for each in conditions if each["status"] == "False"), None)
            return "yes" if self.is_placed(name) else said

        return until(answer, f"kube-scheduler's answer for {name}")

    def of_muster(self, name, expected):
        def answer():
            return "yes" if self.is_placed(name) else expected != "yes" and events()

        def events():
            return self.space.events_of(name)

        return until(answer, lambda: f"{name} to be bound: {events()}", patience=40)

    def of_own_job(self, name, labels, spec, ports, node):
        own = {key: spec[key] for key in ("affinity", "volumes") if spec[key]}
        own["containers"] = [{"name": "main", "ports": ports}]
        pod = {"patch": {"metadata": {"labels": labels}, "spec": own}}
        resources = {"cpu": "10m", f"example.com/{node}": 1}
        try:
            job = self.muster.submit(
                "true", pod=pod, resources=resources, tolerate="*", queue="own"
            )
        except Refused as refusal:
            return str(refusal)
        return job

    def trial(self, number):
        """Either may answer before it has heard of a new volume. A true difference comes again."""
        own, seed = self.rng.random() < 0.25, self.rng.random()
        for again in range(3):
            answers, drawn = self.ask_both(f"{self.name}-t{number}-{again}", seed, own)
            if (answers[0] == "yes") == (answers[1] == "yes"):
                return answers[0] == "yes"
        pytest.fail(f"{self.name}, trial {number}: {answers} for {own=} {drawn}")

    def ask_both(self, name, seed, own):
        answers = []
        for scheduler in ("default-scheduler", "muster"):
            self.rng, twin = random.Random(seed), f"{name}-{scheduler[0]}"
            labels, spec, ports, node = drawn = self.draw(twin, own=own)
            if own and answers:
                answers.append(self.await_job(twin, self.of_own_job(twin, *drawn), answers[0]))
                continue
            limits = {f"example.com/{node}": 1}
            self.pod(self.space, twin, labels, spec | {"schedulerName": scheduler}, ports, limits)
            answers.append((self.of_muster if answers else self.of_kube_scheduler)(twin, *answers))
            self.space.delete("pods", twin, gracePeriodSeconds=0)
        return answers, drawn

    def await_job(self, name, job, expected):
        def pods():
            return [pod["metadata"]["name"] for pod in self.space.pods(job)]

        if isinstance(job, str):
            return job
        client = self.muster.client
        if expected == "yes":
            until(lambda: any(map(self.is_placed, (name, *pods()))), lambda: client.why(job).reason)
        status = client.status(job)
        is_tried = status.state != "queued" or status.earlier_attempts
        answer = "yes" if expected == "yes" or is_tried else "no"
        client.cancel(job)
        for pod in pods():
            with suppress(AssertionError):  # one with no node is gone at once
                self.space.patch("pods", f"{pod}/status", {"status": {"phase": "Failed"}})
            self.space.delete("pods", pod, gracePeriodSeconds=0)
        until(lambda: not pods(), "its pod to go")
        return answer


@contextmanager
def heartbeats(space, worlds):
    def beat():
        while not done.wait(4):
            ready = {"type": "Ready", "status": "True"}
            ready["lastHeartbeatTime"] = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
            for node in {node for world in worlds for node in world.nodes} & set(space.nodes()):
                space.patch("nodes", f"{node}/status", {"status": {"conditions": [ready]}})

    done = threading.Event()
    (thread := threading.Thread(target=beat)).start()
    try:
        yield
    finally:
        done.set()
        thread.join()


@pytest.mark.timeout(900)
def test_muster_binds_a_pod_exactly_where_kube_scheduler_would(external, muster, space, cluster):
    muster.client.apply_queues({"queues": [{"name": "own", "pods": {"privileged": True}}]})
    with closing(Space(cluster)) as other, ThreadPoolExecutor(WORLDS) as pool:
        other.patch("namespaces", other.name, {"metadata": {"labels": {"team": "other"}}})
        worlds = [World(SEED + number, muster, space, other) for number in range(WORLDS)]
        with heartbeats(space, worlds):
            list(pool.map(World.build, worlds))
            external.label_node(space.nodes()[-1], built="yes")
            answers = pool.map(lambda world: [*map(world.trial, range(TRIALS))], worlds)
            counts = Counter(answer for some in answers for answer in some)

    assert min(counts[True], counts[False]) > WORLDS * TRIALS / 5, counts
