"""Jobs and queues as custom resources, used through kubectl."""

import json
import subprocess

import pytest
import yaml

from muster import Conflict
from tests.support.installation import CHECKOUT
from tests.support.kubernetes import IMAGE, SMALL, TOOLS
from tests.support.waiting import until

CHART = CHECKOUT / "deploy/helm/muster"
VOLCANO = [
    ("batch.volcano.sh/v1alpha1", "Job", "Namespaced"),
    ("scheduling.volcano.sh/v1beta1", "Queue", "Cluster"),
    ("bus.volcano.sh/v1alpha1", "Command", "Namespaced"),
]


def open_definition(api, kind, scope):
    """With Volcano's names and an open schema."""
    (group, version), plural = api.split("/"), f"{kind.lower()}s"
    anything = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
    served = {"name": version, "served": True, "storage": True, "subresources": {"status": {}}}
    spec = {"group": group, "scope": scope, "names": {"plural": plural, "kind": kind}}
    spec["versions"] = [served | {"schema": {"openAPIV3Schema": anything}}]
    return {"metadata": {"name": f"{plural}.{group}"}, "spec": spec}


@pytest.fixture(scope="module")
def kinds(cluster):
    path = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"
    own = json.loads((CHART / "custom-resources.json").read_text())["items"]
    made = []
    for each in (*own, *(open_definition(*kind) for kind in VOLCANO)):
        reply, spec = cluster.http.post(path, json=each), each["spec"]
        assert reply.status_code in (201, 409), reply.text
        made += [each["metadata"]["name"]] * reply.is_success
        listing = f"/apis/{spec['group']}/{spec['versions'][0]['name']}/{spec['names']['plural']}"
        until(lambda listing=listing: cluster.http.get(listing).is_success, listing)
    yield
    for name in made:
        cluster.http.delete(f"{path}/{name}")


@pytest.fixture
def serving(kinds, unconnected, space):
    def serve(*served):
        unconnected.client.apply_cluster(space.settings(serves=served))
        return unconnected

    yield serve
    space.kubectl("delete", "--all", "musterjobs,musterqueues,queues.scheduling.volcano.sh")
    space.kubectl("delete", "--all", "jobs.batch.volcano.sh")


def own(kind, name, **spec):
    spec = {"image": IMAGE, "resources": SMALL, "grace": 1} | spec if kind == "Job" else spec
    return {
        "apiVersion": "muster.dev/v1",
        "kind": f"Muster{kind}",
        "metadata": {"name": name},
        "spec": spec,
    }


def status_of(space, resource):
    return json.loads(space.kubectl("get", resource, "-o", "json").stdout).get("status", {})


def wait(space, resource, condition):
    space.kubectl("wait", resource, f"--for={condition}", "--timeout=90s")
    return status_of(space, resource)


def holding(status):
    return {each["type"] for each in status["conditions"] if each["status"] == "True"}


def test_a_job_is_applied_waited_for_described_and_deleted(serving, space):
    muster = serving("MusterJob")
    space.apply(
        own("Job", "good", command="echo $WORD", env={"WORD": "hello"}, replicas=2),
        own("Job", "bad", command=["sh", "-c", "exit 3"]),
        own("Job", "misspelt", command="true", retrys=1),
        own("Job", "stray", command="true", pod={"namespace": "kube-system"}),
        own("Job", "long", command="sleep 600"),
    )

    good = wait(space, "mj/good", "condition=Complete")
    assert (holding(good), good["queue"], good["exitCode"]) == (
        {"Complete", "Ready"},
        space.name,
        0,
    )
    assert muster.client.logs(good["id"]).count("hello") == 2
    bad = wait(space, "mj/bad", "condition=Failed")
    assert (holding(bad), bad["exitCode"]) == ({"Failed", "Stalled"}, 3)
    table = {row.split()[0]: row for row in space.kubectl("get", "mj").stdout.splitlines()}
    assert "exited with code 3" in table["bad"]
    assert "refused" in table["misspelt"]
    assert "did you mean 'retries'" in table["misspelt"]
    assert "object's own" in space.kubectl("describe", "mj/stray").stdout.partition("Events:")[2]

    space.apply(own("Job", "misspelt", command="true", retries=1))
    wait(space, "mj/misspelt", "condition=Complete")
    edit = space.apply(own("Job", "long", command="sleep 601"), check=False)
    assert "cannot change once it is accepted" in edit.stderr
    long = wait(space, "mj/long", "condition=Running")["id"]
    space.kubectl("delete", "mj/long")
    assert muster.wait(long).state == "cancelled"


def test_a_new_server_makes_no_second_job_and_cancels_that_of_a_deleted_object(serving, space):
    muster, names = serving("MusterJob"), ("stays", "goes")
    space.apply(*(own("Job", name, command="sleep 600") for name in names))
    stays, goes = (wait(space, f"mj/{name}", "condition=Running")["id"] for name in names)

    muster.kill_server()
    space.kubectl("delete", "mj/goes")
    space.kubectl("patch", "mj/stays", "--subresource=status", "--type=merge", '-p={"status":null}')

    assert muster.wait(goes).state == "cancelled"
    assert wait(space, "mj/stays", "condition=Running")["id"] == stays


def test_queues_that_are_objects_have_that_one_owner_and_the_namespace_decides(serving, space):
    muster = serving("MusterJob", "MusterQueue")
    team = own("Queue", "team", max_running=1, pods={"namespace": space.name})
    space.apply(
        team,
        own("Queue", "other", pods={"namespace": "theirs"}),
        own("Queue", "root", order="fifo"),
    )
    wait(space, "mq/team", "condition=Ready")
    space.apply(*(own("Job", name, command="sleep 600") for name in "ab"))
    space.apply(own("Job", "c", command="true", queue="other"))

    assert "other is not open to namespace" in wait(space, "mj/c", "condition=Stalled")["reason"]
    assert wait(space, "mq/team", "jsonpath={.status.waiting}=1")["running"] == 1
    with pytest.raises(Conflict, match="kept in objects of cluster east"):
        muster.client.apply_queues({})

    space.apply(own("Queue", "team", max={"cpu": "lots"}))
    assert "team.max.cpu" in wait(space, "mq/team", "condition=Stalled")["reason"]
    assert {queue.name: queue.running for queue in muster.client.queues()}["team"] == 1


def test_volcanos_jobs_queues_and_commands_are_served(serving, space):
    muster = serving("VolcanoJob", "VolcanoQueue")
    (job_api, *_), (queue_api, *_), (command_api, *_) = VOLCANO

    def job(name, script, **spec):
        container = {"name": "a", "image": IMAGE, "command": ["sh", "-c", script]}
        pod = {"containers": [container | {"resources": {"requests": SMALL}}]}
        pod["terminationGracePeriodSeconds"] = 1
        spec |= {"queue": "lab", "tasks": [{"name": "t", "replicas": 2, "template": {"spec": pod}}]}
        return {"apiVersion": job_api, "kind": "Job", "metadata": {"name": name}, "spec": spec}

    def command(action, kind, name):
        fields = {"action": action, "target": {"kind": kind, "name": name}}
        space.apply(
            {
                "apiVersion": command_api,
                "kind": "Command",
                "metadata": {"name": action.lower()},
                **fields,
            }
        )

    def until_phase(name, phase):
        return wait(
            space, f"jobs.batch.volcano.sh/{name}", f"jsonpath={{.status.state.phase}}={phase}"
        )

    space.apply(
        {
            "apiVersion": queue_api,
            "kind": "Queue",
            "metadata": {"name": "lab"},
            "spec": {"weight": 2},
        }
    )
    wait(space, "queues.scheduling.volcano.sh/lab", "jsonpath={.status.state}=Open")
    space.apply(
        job("short", "true"),
        job("long", "sleep 600"),
        job("brief", "true", ttlSecondsAfterFinished=0),
    )

    assert until_phase("short", "Completed")["succeeded"] == 2
    assert until_phase("long", "Running")["running"] == 2
    space.kubectl("wait", "jobs.batch.volcano.sh/brief", "--for=delete")
    command("AbortJob", "Job", "long")
    until_phase("long", "Aborted")
    command("ResumeJob", "Job", "long")
    until_phase("long", "Running")
    command("CloseQueue", "Queue", "lab")
    until(lambda: [q.state for q in muster.client.queues() if q.name == "lab"] == ["closed"])


def test_the_charts_policy_keeps_work_from_going_around_muster(space):
    values = {"image": "a", "enforce": True}
    values["cluster"] = {"namespace": space.name, "admits": ["Job", "Pod"]}
    helm = [TOOLS / "helm", "template", space.name, CHART, "-s", "templates/policy.yaml", "-f", "-"]
    policy = subprocess.run(
        helm, input=yaml.safe_dump(values), capture_output=True, text=True, check=True
    )
    pod = {
        "restartPolicy": "Never",
        "containers": [{"name": "a", "image": IMAGE, "command": ["true"]}],
    }
    queued, gates = {"labels": {"muster.dev/queue": "default"}}, [{"name": "muster.dev/admission"}]

    def takes(kind, metadata=(), user=None, **spec):
        spec = {"template": {"spec": pod}} | spec if kind == "jobs" else pod | spec
        body = {"metadata": {"name": "a", **dict(metadata)}, "spec": spec}
        headers = {"Impersonate-User": user, "Impersonate-Group": "system:masters"} if user else {}
        trial = {"json": body, "params": {"dryRun": "All"}, "headers": headers}
        reply = space.cluster.http.post(space.path(kind), **trial)
        assert reply.is_success or "goes through Muster" in reply.text, reply.text
        return reply.is_success

    space.kubectl("apply", "-f", "-", input=policy.stdout)
    try:
        until(lambda: not takes("pods") and not takes("jobs"), "the policy")
        forged = {
            "ownerReferences": [{"apiVersion": "batch/v1", "kind": "Job", "name": "a", "uid": "a"}]
        }
        assert takes("pods", schedulerName="muster")
        assert takes("pods", queued, schedulingGates=gates)
        assert not takes("pods", schedulerName="muster", nodeName="node-1")
        assert takes("pods", forged, "system:serviceaccount:kube-system:job-controller")
        assert not takes("pods", forged, f"system:serviceaccount:{space.name}:default")
        assert not takes("jobs", queued)
        assert not takes("jobs", suspend=True)

        space.create(
            "jobs", "held", metadata=queued, spec={"suspend": True, "template": {"spec": pod}}
        )
        resume = "patch", "job/held", "--type=merge", '-p={"spec":{"suspend":false}}'
        assert "only Muster resumes it" in space.kubectl(*resume, check=False).stderr
        account = f"--as=system:serviceaccount:default:{space.name}-muster"
        space.kubectl(*resume, account, "--as-group=system:masters")
    finally:
        space.kubectl("delete", "-f", "-", input=policy.stdout)
