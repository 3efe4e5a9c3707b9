"""Single pods that name Muster as their scheduler."""

import json

import pytest

from muster.backends.kubernetes.external.objects import decode_pod
from tests.support.external_pods import FOREVER
from tests.support.waiting import until

REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"


def test_a_pod_is_bound_and_becomes_a_job_with_its_exit_code(external, muster, space):
    external.pod("solo", "exit 3")
    job = muster.wait(external.job("solo"))
    assert (job.state, job.exit_code, job.queue) == ("failed", 3, space.name)
    assert f"pod {space.name}/solo" in job.reason
    assert space.get("pods", "solo")["status"]["phase"] == "Failed"  # it is its owner's to remove


def test_pods_and_musters_own_jobs_share_a_quota_and_a_waiting_pod_is_told_why(
    external, muster, space
):
    external.cap_queue(gpu=4)
    own = muster.submit(FOREVER, queue=space.name, resources={"cpu": "10m", "gpu": 3})
    external.pod("second", gpus=2)
    assert "4 GPUs" in external.until_event("second", f"in queue {space.name}")
    assert not external.bound("second")

    muster.client.cancel(own)
    external.until_bound("second")
    muster.wait(own)
    until(lambda: sum(node.used.get("gpu", 0) for node in muster.client.nodes()) == 2000)


@pytest.mark.parametrize(
    "mark",
    [
        {"labels": {"muster.dev/queue": "team.a"}},
        {"notes": {"scheduling.volcano.sh/queue-name": "team.a"}},
        {"labels": {"yunikorn.apache.org/queue": "root.team.a"}},
        {"labels": {"queue": "root.team.a"}},
    ],
    ids=str,
)
def test_a_pod_names_its_queue_as_it_would_for_another_scheduler(external, muster, mark):
    muster.client.apply_queues({"queues": [{"name": "team", "queues": [{"name": "a"}]}]})
    external.idle_pod("named", **mark)
    assert external.job("named").queue == "team.a"


def test_the_namespace_decides_which_queues_a_pod_may_name(external, muster, space):
    def queues(*namespaces):
        pods = {"namespace": "theirs", "namespaces": namespaces}
        rules = [{"users": ["boss"], "queue": "vip"}]
        return {"queues": [{"name": "vip", "pods": pods}], "rules": rules}

    muster.client.apply_queues(queues())
    external.idle_pod("intruder", labels={"muster.dev/queue": "vip"})
    external.idle_pod("impostor", labels={"muster.dev/user": "boss"})
    external.idle_pod("misspelt", labels={"muster.dev/queue": "vpi"})
    external.until_event("intruder", f"vip is not open to namespace {space.name}")
    external.until_event("misspelt", "vip")
    assert external.job("impostor").queue == space.name
    assert set(external.until_bound("impostor")) == {"impostor"}

    muster.client.apply_queues(queues(space.name))
    external.until_bound("intruder")


def test_selectors_affinity_and_taints_hold(external, space):
    first, second, third, *_ = space.nodes()
    space.change_node(third, taints=[{"key": "reserved", "effect": "NoSchedule"}])
    external.label_node(second, disk="ssd", cores="8")
    external.label_node(third, disk="ssd", cores="64")

    def among(*terms):
        return {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": terms}}}

    def label(key, operator, *values):
        return {"matchExpressions": [{"key": key, "operator": operator, "values": values}]}

    anywhere = [{"operator": "Exists"}]
    by_name = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [first]}]}
    external.idle_pod("selector", nodeSelector={"disk": "ssd"})
    external.idle_pod("absent", affinity=among(label("disk", "DoesNotExist")))
    external.idle_pod("greater", affinity=among(label("cores", "Gt", "16")), tolerations=anywhere)
    external.idle_pod("either", affinity=among(label("disk", "In", "tape"), by_name))
    expected = {"selector": second, "absent": first, "greater": third, "either": first}
    assert external.until_bound(*expected) == expected


def test_replicas_that_repel_each_other_get_a_node_each(external, space):
    term = {
        "labelSelector": {"matchLabels": {"app": "web"}},
        "topologyKey": "kubernetes.io/hostname",
    }
    labels = {"app": "web", "muster.dev/job-name": "web"}
    for number in range(3):
        external.idle_pod(
            f"web-{number}", labels=labels, affinity={"podAntiAffinity": {REQUIRED: [term]}}
        )
    assert len(set(external.until_bound("web-0", "web-1", "web-2").values())) == 3


def about(app, key="kubernetes.io/hostname"):
    return {"labelSelector": {"matchLabels": {"app": app}}, "topologyKey": key}


def test_a_pod_goes_beside_or_away_from_pods_that_are_not_musters(external, space):
    first, second, third, *_ = space.nodes()
    for node, rack in ((first, "a"), (second, "b"), (third, "b")):
        external.label_node(node, rack=rack)
    rules = {
        "podAffinity": {REQUIRED: [about("db", "rack")]},
        "podAntiAffinity": {REQUIRED: [about("db")]},
    }
    external.idle_pod("near", affinity=rules)
    external.until_event("near", "waits for a pod that it must share a rack with")

    external.idle_pod("db", labels={"app": "db"}, nodeName=second)

    assert external.until_bound("near")["near"] == third


def test_a_gang_whose_pods_attract_each_other_stays_in_one_place(external, space):
    first, second, third, *_ = space.nodes()
    for node, rack in ((first, "a"), (second, "b"), (third, "b")):
        external.label_node(node, rack=rack)
    labels = {"app": "g", "muster.dev/group": "g", "muster.dev/min-members": "2"}
    together = {"podAffinity": {REQUIRED: [about("g", "rack")]}}

    for name in ("g-0", "g-1"):
        external.idle_pod(name, gpus=5, labels=labels, affinity=together)

    assert set(external.until_bound("g-0", "g-1").values()) == {second, third}


def test_pods_that_come_at_once_are_spread_within_their_skew(external, space):
    for node, rack in zip(space.nodes(), "abb", strict=False):
        external.label_node(node, rack=rack)
    spread = [about("web", "rack") | {"maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule"}]
    names = [f"web-{number}" for number in range(6)]
    external.cap_queue(cpu="1m")
    for name in names:
        external.idle_pod(name, labels={"app": "web"}, topologySpreadConstraints=spread)

    external.cap_queue(cpu=1)

    assert list(external.until_bound(*names).values()).count(space.nodes()[0]) == 3


def test_a_pod_that_cannot_be_placed_rightly_is_told_and_left_alone(external):
    external.idle_pod("claimant", resourceClaims=[{"name": "a", "resourceClaimName": "a"}])
    external.idle_pod("huge", gpus=99)
    external.idle_pod("garbled", labels={"muster.dev/group": "g", "muster.dev/min-members": "many"})
    external.idle_pod("gated", schedulingGates=[{"name": "example.com/later"}])
    external.until_event("claimant", "only kube-scheduler allocates")
    assert external.until_event("huge", "99 GPUs").startswith("a task needs")
    external.until_event("garbled", "'many' must be a whole number")
    assert not external.bound()

    external.space.patch("pods", "gated", {"spec": {"schedulingGates": None}})
    external.until_bound("gated")


@pytest.mark.parametrize(
    ("spec", "words"),
    [
        ({"workloadRef": {"name": "a"}}, "the field workloadRef"),
        ({"tolerations": [{"key": "a", "operator": "Gt", "value": "1"}]}, "the operator Gt"),
        ({"affinity": {"nodeAffinity": {"requiredAlways": {}}}}, "nodeAffinity.requiredAlways"),
    ],
)
def test_what_a_later_kubernetes_adds_is_noticed(spec, words):
    [unknown] = decode_pod(json.dumps({"spec": spec}).encode()).unknown
    assert words in unknown


def test_an_ordinary_label_called_queue_names_none(external, space):
    external.idle_pod("mailer", labels={"queue": "emails"})
    external.until_bound("mailer")
    assert external.job("mailer").queue == space.name


def test_no_pod_of_a_gang_is_bound_before_all_have_their_volumes(external, space):
    kind = {"provisioner": "example.com/slow", "volumeBindingMode": "WaitForFirstConsumer"}
    space.create("storageclasses", space.name, **kind)
    storage = {"accessModes": ["ReadWriteOnce"], "storageClassName": space.name}
    size = {"storage": "1Gi"}
    space.create("persistentvolumeclaims", "data", spec=storage | {"resources": {"requests": size}})
    labels = {"muster.dev/group": "g", "muster.dev/min-members": "2"}
    volumes = [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]
    external.idle_pod("plain", labels=labels)
    external.pod("reader", labels=labels, volumes=volumes)

    def claim():
        return space.get("persistentvolumeclaims", "data")["metadata"]

    until(lambda: "volume.kubernetes.io/selected-node" in claim().get("annotations", {}), "a node")
    until(lambda: "waits for a volume" in external.job("g").reason, "the job to say so")
    assert not external.bound()

    owner = {key: claim()[key] for key in ("name", "namespace", "uid")}
    made = storage | {"capacity": size, "hostPath": {"path": "/tmp"}, "claimRef": owner}
    space.create("persistentvolumes", space.name, spec=made)
    external.until_bound("plain", "reader")


def test_a_pod_follows_its_volume(external, space):
    node = space.nodes()[-1]
    storage = {"accessModes": ["ReadWriteOnce"], "storageClassName": ""}
    size = {"requests": {"storage": "1Gi"}}
    space.create(
        "persistentvolumeclaims",
        "data",
        spec=storage | {"resources": size, "volumeName": space.name},
    )
    external.pod(
        "reader", volumes=[{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]
    )
    external.until_event("reader", "waits for its claim data")

    there = {"key": "kubernetes.io/hostname", "operator": "In", "values": [node]}
    volume = storage | {
        "capacity": {"storage": "1Gi"},
        "local": {"path": "/tmp"},
        "nodeAffinity": {"required": {"nodeSelectorTerms": [{"matchExpressions": [there]}]}},
    }
    space.create("persistentvolumes", space.name, spec=volume)
    assert external.until_bound("reader") == {"reader": node}


def test_a_higher_priority_evicts_a_pod_unless_it_is_protected(external, muster, space):
    external.cap_queue(gpu=2)
    external.pod("protected", gpus=1, notes={"volcano.sh/preemptable": "false"})
    external.until_bound("protected")
    external.pod("victim", gpus=1)
    external.until_bound("victim")
    external.pod("patient", gpus=1, priorityClassName=external.priority(100, "Never"))
    external.until_event("patient", "in queue")
    assert set(external.bound()) == {"protected", "victim"}
    space.delete("pods", "patient")
    external.pod("urgent", gpus=1, priorityClassName=external.priority(100))

    assert set(external.until_bound("urgent")) == {"protected", "urgent"}
    assert "higher priority" in external.job("victim").reason


def test_a_pod_that_a_budget_guards_is_no_victim_until_the_budget_goes(external, space):
    external.cap_queue(gpu=2)
    for name in ("free", "guarded"):  # the younger would go first
        external.pod(name, gpus=1, labels={"app": name})
        external.until_phase(name, "Running")
    budget = {"minAvailable": 1, "selector": {"matchLabels": {"app": "guarded"}}}
    space.create("poddisruptionbudgets", "keep", spec=budget)
    urgent = external.priority(100)

    external.pod("first", gpus=1, priorityClassName=urgent)
    assert set(external.until_bound("first")) == {"guarded", "first"}
    external.pod("second", gpus=1, priorityClassName=urgent)
    external.until_event("second", "in queue")
    assert (external.job("guarded").state, external.job("guarded").reason) == ("running", "")

    space.delete("poddisruptionbudgets", "keep")
    assert set(external.until_bound("second")) == {"first", "second"}


def test_pods_of_another_scheduler_use_up_their_namespaces_quota(external, muster, space):
    external.cap_queue(gpu=4)
    external.idle_pod("outsider", gpus=8, schedulerName="default-scheduler")
    until(lambda: muster.client.queues()[0].used.get("gpu") == 8000, "the queue to be charged")

    external.idle_pod("insider", gpus=1)
    external.until_event("insider", "4 GPUs")
    space.delete("pods", "outsider", gracePeriodSeconds=0)
    external.until_bound("insider")


def test_cancelling_its_job_deletes_a_pod_whether_it_runs_or_waits(external, muster, space):
    external.cap_queue(gpu=1)
    external.pod("runs", gpus=1)
    external.until_bound("runs")
    external.pod("waits", gpus=1)
    for name in ("waits", "runs"):
        assert muster.wait(muster.client.cancel(external.job(name))).state == "cancelled"
    until(lambda: not space.list("pods"), "both pods to go")


def test_a_restart_keeps_each_pod_in_its_slot_and_counts_it_once(external, muster, space):
    external.cap_queue(gpu=4)
    for name in ("stays", "leaves"):
        external.pod(name, gpus=2)
    external.until_bound("stays", "leaves")
    external.pod("waits", gpus=2)
    before = {name: external.job(name).id for name in ("stays", "leaves", "waits")}
    muster.until_state(before["leaves"], "running")

    muster.kill_server()
    space.delete("pods", "leaves", gracePeriodSeconds=0)
    external.pod("late", gpus=2)
    assert muster.wait(before["leaves"]).state == "cancelled"
    assert set(external.until_bound("waits")) == {"stays", "waits"}
    assert {name: external.job(name).id for name in before} == before
    assert external.job("late").state == "queued"
    until(lambda: sum(node.used.get("gpu", 0) for node in muster.client.nodes()) == 4000)
