"""The Batch Processing Gateway's API: its translation, and its routes on a real server."""

import json
import os
from pathlib import Path

import pytest
import yaml

from muster import InvalidInput
from muster.formats.parsing.document import parse_document, read_document
from muster.protocols.gateway.settings import GatewaySettings
from muster.protocols.gateway.submission import SparkSubmission
from muster.protocols.gateway.translation import translate
from muster.protocols.gateway.uploads import upload_directory
from tests.support.gateway import REQUEST, Gateway
from tests.support.shared import OPERATOR
from tests.support.waiting import until

pytestmark = pytest.mark.xdist_group("protocols")

SIDES = ("driver", "executor")
SETTINGS = """
defaultSparkConf: {spark.a: default, spark.b: default, spark.c: '{spark-application-resource-name}'}
fixedSparkConf: {spark.fixed: true}
sparkClusters:
  - {id: c1, weight: 10, sparkVersions: [3.2, 3.10], queues: [poc, Sde], sparkConf: {spark.a: ours}}
  - {id: c2, weight: 1, sparkVersions: [3.2, 3.0], queues: [poc, sde], userTokenSOPS: unread}
  - {id: drained, sparkVersions: [3.2], queues: [poc]}
sparkImages:
  - {name: 'spark-py:3.2', types: [Python], version: 3.2}
  - {name: 'spark-py:3.10', types: [Python], version: 3.10}
  - {name: 'spark:3.0', types: [Java, Scala], version: 3.0}
queues:
  - {name: poc, maxRunningMillis: 60000, maxExecutorInstances: 4}
  - name: sde.etl
    users: [bob]
    executorNodeLabelKey: pool
    executorNodeLabelValues: [steady]
    executorSpotNodeLabelValues: [spot]
"""


def job_for(user="ann", request=REQUEST, **fields):
    settings = GatewaySettings.parse(parse_document(SETTINGS, "settings").data)
    sent = SparkSubmission.parse(request | fields)
    return translate(sent, settings, user, unique="word", runs_images=True, secrets=()).job


def conf_of(job):
    return dict(word.split("=") for word in job.roles["driver"].command if "=" in word)


@pytest.mark.parametrize(
    ("fields", "queue", "clusters"),
    [
        ({}, "poc", ("c1", "c2")),
        ({"user": "bob"}, "sde.etl", ("c1", "c2")),
        ({"queue": ".sde..other.", "sparkVersion": "3.10"}, "sde.other", ("c1",)),
        ({"sparkVersion": "3.0", "mainClass": "Main"}, "poc", ("c2",)),
        ({"clusterId": "drained", "queue": "any"}, "any", ("drained",)),
    ],
)
def test_the_queue_and_the_spark_version_choose_the_clusters(fields, queue, clusters):
    job = job_for(**fields)
    assert (job.queue, job.select["cluster"]) == (queue, clusters)


def test_settings_images_and_limits_are_layered_as_the_gateway_does():
    own = {"spark.b": "own", "spark.fixed": "false", "bpg.maxRunningMillis": 1500}
    job = job_for(sparkVersion="3.10", sparkConf=own, applicationName="Daily run")
    wanted = {"a": "ours", "b": "own", "c": "word", "fixed": "true", "app.name": "Daily run"}
    assert {key: conf_of(job)[f"spark.{key}"] for key in wanted} == wanted
    assert (job.name, job.image, job.timeout) == ("Daily-run", "spark-py:3.10", 1.5)
    assert (conf_of(job_for())["spark.a"], job_for().timeout) == ("default", 12 * 3600)
    assert job_for("bob").roles["executor"].select == {"pool": ("steady",)}
    assert job_for("bob", spotInstance=True).roles["executor"].select == {"pool": ("spot",)}


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"sparkVersion": "3.2.1"}, "sparkVersion: no cluster .* they have 3.0, 3.10, 3.2"),
        ({"queue": "other"}, "queue: no cluster takes"),
        ({"clusterId": "c3"}, "clusterId: 'c3' is unknown"),
        ({"mainClass": "Main"}, "image: .* none for Java and Spark '3.2'"),
        ({"executor": {"instances": 5}}, "executor.instances: 5 is over the queue's limit of 4"),
        ({"executor": {}, "sparkConf": {"spark.executor.instances": 5}}, "limit of 4"),
        ({"sparkConf": {"bpg.maxRunningMillis": 60001}}, "to the queue's 60000"),
        ({"driver": {"memory": "lots"}}, "^driver.memory: 'lots' is not a size"),
        ({"mainclass": "Main"}, "did you mean 'mainClass'"),
    ],
)
def test_a_refusal_names_the_requests_field(fields, message):
    with pytest.raises(InvalidInput, match=message):
        job_for(**fields)


def test_the_gateways_own_examples_become_jobs():
    data = os.environ.get("MUSTER_TEST_DATA") or pytest.skip("needs MUSTER_TEST_DATA")
    files = sorted(Path(data, "manifests/batch-gateway").iterdir())
    python, scala, in_yaml = (job_for(request=read_document(file).data) for file in files)
    assert (python.image, python.roles["driver"].command[-1][-3:]) == ("spark-py:3.2", ".py")
    assert (scala.queue, scala.roles["executor"].replicas.min) == ("sde", 2)
    assert {"--class", "--jars"} < set(scala.roles["driver"].command)
    assert scala == in_yaml


def test_a_submission_from_start_to_deletion(shared, spark):
    ann = Gateway(shared.http, shared.token("dee"))
    driver = {"cores": 1, "memory": "2g", "labels": {"dag_name": "nightly"}, "colour": "red"}
    driver["env"] = [*spark, {"name": "PRIVATE", "value": "yes"}]
    executor = REQUEST["executor"] | {"env": spark}
    named = {"applicationName": "Count", "submissionIdSuffix": "try-1", "arguments": ["a b"]}
    submission = ann.submit(driver=driver, executor=executor, queueToken="not-kept", **named)
    status = ann.until(submission, "RUNNING")
    job = shared.operator.status("Count")

    assert [len(part) for part in submission.split("-")] == [6, 32, 3, 1]
    assert (status["executionAttempts"], status["sparkUIUrl"][-8:]) == (1, job.id)
    assert status["creationTime"] == pytest.approx(job.submitted_at.timestamp() * 1000, abs=1)
    assert ann.get(f"/spark/{submission}/driver").json()["podName"] == f"{job.id}-driver-0-1"
    until(lambda: "count.py a b\n" in ann.log(submission), "the driver's log")
    second = {"appId": status["sparkApplicationId"], "execId": 2}
    until(lambda: "worker 1\n" in ann.get("/log", **second).text, "an executor's log")
    spec = ann.get(f"/spark/{submission}/spec").json()
    assert (spec["type"], spec["sparkConf"]["spark.sql.shuffle.partitions"]) == ("Python", "8")
    description = ann.get(f"/spark/{submission}/describe").text
    shown = description.split("--- Spark ")[1].removeprefix("Spec ---")
    assert yaml.safe_load(shown)["mainApplicationFile"] == REQUEST["mainApplicationFile"]
    assert "warning driver.colour" in description
    assert "PRIVATE" not in description
    assert "not-kept" not in description + json.dumps(job.spec)
    [summary] = ann.get("/spark/mySubmissions").json()["submissions"]
    assert summary.items() >= {
        "submissionId": submission, "user": "dee", "queue": "root.dee", "dagName": "nightly",
        "applicationArguments": ["a b"], "sparkVersion": "3.2", "executorInstances": 2,
        "driverMemoryGB": 2, "totalCores": 5, "totalMemoryGB": 10, "applicationState": "RUNNING",
    }.items()  # fmt: skip

    for _ in range(2):
        assert ann.request("DELETE", f"/spark/{submission}").json() == {"submissionId": submission}
    assert shared.operator.wait(job).state == "cancelled"
    gone = ann.get(f"/spark/{submission}/status")
    assert (gone.status_code, gone.json()["code"]) == (404, 404)


def test_ends_have_the_operators_names_and_yaml_is_taken(shared, spark):
    ann = Gateway(shared.http, shared.token("eli"))

    def ending_with(code):
        sides = {side: {"env": [*spark, {"name": "CODE", "value": code}]} for side in SIDES}
        body = yaml.safe_dump(REQUEST | sides | {"applicationName": f"end{code}"})
        reply = ann.request("POST", "/spark", content=body, headers={"Content-Type": "text/yaml"})
        return reply.json()["submissionId"]

    completed, failed = ann.until(ending_with(0), "COMPLETED"), ann.until(ending_with(3), "FAILED")
    assert completed["duration"] == completed["terminationTime"] - completed["creationTime"]
    assert "applicationErrorMessage" not in completed
    assert "3" in failed["applicationErrorMessage"]
    lines = ann.get("/admin/submissions", name="end3").text.splitlines()
    assert [json.loads(line)["applicationState"] for line in lines] == ["FAILED"]


def test_the_password_is_checked_and_so_is_the_owner(shared, spark):
    shared.set_queues({"access": {"viewers": {"users": ["auditor"]}}})
    ann, bob, auditor = (Gateway(shared.http, shared.token(u)) for u in ("ann", "bob", "auditor"))
    submission = ann.submit(**{side: {"env": spark} for side in SIDES})
    for wrong in ({"auth": ("ann", "guess")}, {"headers": {"User-Account": "ann"}}):
        reply = shared.http.get("/skatev2/healthcheck/status", **wrong)
        assert (reply.status_code, reply.json()["code"]) == (401, "401")
        assert reply.headers["WWW-Authenticate"] == 'Basic realm="bpg"'

    for route in ("status", "spec", "driver", "describe"):
        assert bob.get(f"/spark/{submission}/{route}").status_code == 404
        assert until(lambda r=route: auditor.get(f"/spark/{submission}/{r}").is_success)
    assert bob.get("/log", subId=submission).text.startswith("Cannot find matched log files")
    assert bob.get("/admin/submissions").text == ""
    assert submission in auditor.get("/admin/submissions").text
    assert auditor.get("/spark/mySubmissions").json() == {"submissions": []}
    assert auditor.request("DELETE", f"/spark/{submission}").status_code == 403
    bob.request("DELETE", f"/spark/{submission}")
    assert bob.request("POST", "/spark", json=REQUEST | {"queue": "ann"}).json()["code"] == 400
    ann.until(submission, "RUNNING")
    shared.set_queues({})


def test_one_key_makes_one_submission(shared):
    ann = Gateway(shared.http, shared.token("eli"))
    assert len({ann.submit(key="once") for _ in range(3)}) == 1
    assert ann.submit() != ann.submit()
    other = {"json": REQUEST | {"arguments": ["x"]}, "headers": {"Idempotency-Key": "once"}}
    assert ann.request("POST", "/spark", **other).json()["code"] == 409


@pytest.mark.parametrize(
    ("method", "path", "body"),
    [
        ("POST", "/spark", b""),
        ("POST", "/spark", b'{"sparkVersion": '),
        ("POST", "/spark", b"\xff\xfe\xfd"),
        ("POST", "/spark", b"[]"),
        ("POST", "/spark", json.dumps(REQUEST | {"driver": {"env": 3, "labels": [1]}})),
        ("POST", "/spark", json.dumps(REQUEST | {"executor": {"cores": 999}})),
        ("GET", "/spark/c1-abc/status", None),
        ("GET", "/log?subId=short", None),
        ("GET", f"/log?subId=muster-{'f' * 32}&execId=-1", None),
        ("POST", "/s3/a.py?folder=../other", b"x"),
    ],
)
def test_a_wrong_request_is_a_400_in_the_gateways_shape(shared, method, path, body):
    reply = Gateway(shared.http, OPERATOR).request(method, path, content=body)
    assert (reply.status_code, reply.json()["code"]) == (400, 400)
    assert reply.json().keys() == {"code", "message"}


def test_uploads_go_to_a_directory_of_the_users_own(shared):
    def upload(user, content):
        gateway = Gateway(shared.http, shared.token(user))
        return Path(gateway.request("POST", "/s3/a.py?folder=x/y", content=content).json()["url"])

    anns, bobs = upload("ann", b"ann's"), upload("bob", b"bob's")
    assert (anns.read_text(), bobs.read_text()) == ("ann's", "bob's")
    assert anns.match("bucket/uploaded/ann/x/y/a.py")
    settings = GatewaySettings(s3Bucket="b")
    directories = [upload_directory(settings, user, "", "a") for user in ("..", "a/b", "a=2Fb")]
    assert directories == ["s3a://b/=2E=2E", "s3a://b/a=2Fb", "s3a://b/a=3D2Fb"]
