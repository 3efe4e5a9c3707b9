"""Muster's own pods under a namespace's rules, and beside other people's pods and volumes."""

import pytest

from muster import Refused
from tests.support.kubernetes import HOLD, IMAGE
from tests.support.waiting import until


def until_heard(muster, space):
    """The doctor's trial pod follows the namespace's rules as Muster knows them."""
    until(lambda: not [f for f in muster.client.doctor() if f.problem and f.required], space.name)


def test_a_limit_ranges_defaults_are_counted_and_never_refuse_a_request(muster, space):
    node = next(each for each in muster.client.nodes() if each.cluster == "east")
    memory = str(node.resources["memory"] * 2 // 3)
    defaults = {"defaultRequest": {"memory": memory}, "default": {"cpu": "5m", "memory": memory}}
    space.create("limitranges", "usual", spec={"limits": [{"type": "Container", **defaults}]})
    space.create("resourcequotas", "cpus", spec={"hard": {"limits.cpu": "4"}})
    until_heard(muster, space)

    job = muster.wait(muster.submit("true", replicas=2))

    assert (job.state, job.earlier_attempts) == ("succeeded", ())
    assert len({task.node for task in job.tasks}) == 2


def test_the_default_pod_runs_in_a_restricted_namespace_with_a_quota_on_limits(muster, space):
    strictest = {"pod-security.kubernetes.io/enforce": "restricted"}
    space.patch("namespaces", space.name, {"metadata": {"labels": strictest}})
    space.create(
        "resourcequotas", "all", spec={"hard": {"limits.cpu": "1", "limits.memory": "2Gi"}}
    )
    until_heard(muster, space)
    (muster.directory / "greeting").write_text("hello\n")

    job = muster.wait(muster.submit("cat greeting; id -u; touch ~/a made"))

    assert (job.state, muster.client.logs(job)) == ("succeeded", "hello\n1000\n")


def test_a_gang_waits_whole_for_its_quota_and_one_that_can_never_fit_is_refused(muster, space):
    space.create("resourcequotas", "few", spec={"hard": {"pods": "2"}})
    until(lambda: space.get("resourcequotas", "few")["status"].get("used"), "the quota's status")
    holder = muster.submit(HOLD)
    [pod] = until(lambda: space.pods(holder), "the first pod")
    space.until_running(pod["metadata"]["name"])

    with pytest.raises(Refused, match=r"needs 3 pods, but ResourceQuota few .* allows 2"):
        muster.submit("true", replicas=3)
    gang = muster.submit("true", replicas=2)
    why = muster.client.why(gang)
    assert ("has left 1" in why.reason, why.cause) == (True, "cluster")

    space.release(pod["metadata"]["name"])
    gang = muster.wait(gang)
    assert (gang.state, gang.earlier_attempts) == ("succeeded", ())


def test_a_sweep_keeps_away_from_a_pod_that_repels_it(muster, space):
    *others, last = space.nodes()
    term = {"topologyKey": "kubernetes.io/hostname"}
    term["labelSelector"] = {"matchLabels": {"muster.dev/role": "worker"}}
    rule = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}
    container = {"name": "main", "image": IMAGE, "command": ["sleep", "600"]}
    for node in others:
        space.create(
            "pods", node, spec={"nodeName": node, "affinity": rule, "containers": [container]}
        )
    space.until_running(*others)

    sweep = muster.wait(muster.submit("true", array=2))

    members = [muster.client.status(f"{sweep.id}-{index}") for index in range(2)]
    assert {(each.state, each.tasks[0].node) for each in members} == {("succeeded", f"{last}@east")}


def test_a_job_goes_where_its_claim_can_be_met_and_its_devices_count(muster, space):
    node, driver = space.nodes()[1], f"{space.name}.example.com"
    pool = {"name": node, "generation": 1, "resourceSliceCount": 1}
    offer = {"driver": driver, "nodeName": node, "pool": pool, "devices": [{"name": "one"}]}
    of_driver = [{"cel": {"expression": f'device.driver == "{driver}"'}}]
    space.create("deviceclasses", space.name, spec={"selectors": of_driver})
    requests = [{"name": "a", "exactly": {"deviceClassName": space.name}}]
    space.create(
        "resourceclaimtemplates", "one", spec={"spec": {"devices": {"requests": requests}}}
    )
    space.create("resourceslices", space.name, spec=offer)
    resource = f"{driver}/devices"
    until(lambda: any(resource in each.resources for each in muster.client.nodes()), "the device")
    claims = {"resourceClaims": [{"name": "a", "resourceClaimTemplateName": "one"}]}

    first, second = (muster.submit("true", pod={"patch": {"spec": claims}}) for _ in range(2))

    [pod] = until(lambda: [p for p in space.pods(first) if "nodeName" in p["spec"]], "a binding")
    assert pod["spec"]["nodeName"] == node
    assert resource in muster.client.why(second).reason
    space.delete("pods", pod["metadata"]["name"], gracePeriodSeconds=0)


def test_peers_on_the_nodes_own_network_find_each_other(muster):
    muster.client.apply_queues({"queues": [{"name": "wide", "pods": {"privileged": True}}]})
    patch = {"spec": {"hostNetwork": True}}

    job = muster.submit("true", replicas=2, max_per={"node": 1}, queue="wide", pod={"patch": patch})

    assert muster.wait(job).state == "succeeded"
