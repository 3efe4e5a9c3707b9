import pytest

from muster.backends.kubernetes.external.conventions import COSCHEDULING, VOLCANO
from tests.support.external_pods import ExternalPods
from tests.support.waiting import until


@pytest.fixture(scope="module")
def pod_group_kinds(cluster):
    """Definitions with these projects' names and open schemas, where theirs are not installed."""
    path = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"
    made = []
    for kind in (VOLCANO, COSCHEDULING):
        group, version = kind.split("/")
        anything = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
        served = {"name": version, "served": True, "storage": True}
        served |= {"schema": {"openAPIV3Schema": anything}}
        served |= {"subresources": {"status": {}}} if kind == COSCHEDULING else {}
        approval = {"api-approved.kubernetes.io": "unapproved, for tests"}
        definition = {
            "metadata": {"name": f"podgroups.{group}", "annotations": approval},
            "spec": {
                "group": group,
                "scope": "Namespaced",
                "names": {"plural": "podgroups", "kind": "PodGroup"},
                "versions": [served],
            },
        }
        if cluster.http.post(path, json=definition).is_success:
            made.append(f"{path}/podgroups.{group}")
        until(lambda kind=kind: cluster.http.get(f"/apis/{kind}/podgroups").is_success, kind)
    yield
    for definition in made:
        cluster.http.delete(definition)
    until(lambda: all(cluster.http.get(each).status_code == 404 for each in made), "them to go")


@pytest.fixture
def external(pod_group_kinds, muster, space):
    yield ExternalPods(muster, space)
    for pod in space.list("pods"):
        space.delete("pods", pod["metadata"]["name"], gracePeriodSeconds=0)
    until(lambda: not list(muster.client.jobs(state=("queued", "starting", "running"))), "an end")
