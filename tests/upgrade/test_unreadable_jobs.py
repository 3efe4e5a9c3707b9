"""The release accepted jobs that it could not read back, and then failed at its next start."""

import httpx
import pytest

import muster
from tests.support.ports import reserve_port
from tests.support.release import Sdk, differences
from tests.support.shared import NODES, OPERATOR
from tests.support.waiting import until

pytestmark = pytest.mark.slow

AT_ONCE = {"command": "true", "env": {"SIMULATE_RUNS": "0.01"}}
IN_A_GRID_TOO = {"secrets": ["SEED"], "array": {"grid": {"SEED": [1, 2]}}}


def start_replica(release, database, port):
    release.write("token", OPERATOR).chmod(0o600)
    flags = f"--listen 127.0.0.1 --port {port} --token-file token"
    env = {"MUSTER_DATABASE": database}
    with (log := release.directory / f"{port}.log").open("w") as errors:
        replica = release.spawn("server", *flags.split(), env=env, stderr=errors)

    def serves():
        assert replica.poll() is None, log.read_text()
        return " serves " in log.read_text()

    until(serves, "the replica")
    return replica


def test_a_variable_in_both_a_grid_and_a_secret(release):
    release.start_server()
    sdk = Sdk(release)
    sdk.set_secret("SEED", "a-secret-seed")
    sdk.submit(name="bystander", command="until [ -e release ]; do sleep 0.2; done; echo whole")
    sdk.submit(name="sweep", command="until [ -e release ]; do sleep 0.2; done", **IN_A_GRID_TOO)
    until(lambda: sdk.status("sweep")["members"]["running"] == 2, "the members")
    release.run("server", "stop")
    release.start_server()
    assert "SEED" in release.run("run", "--", "true", code=None).stderr

    release.upgrade()
    release.run("server", "stop")

    assert release.run("run", "--", "echo", "works").stdout == "works\n"
    assert [job["name"] for job in release.json("ls")][-2:] == ["sweep", "bystander"]
    release.release()
    assert release.wait("bystander").state == "succeeded"
    assert release.client.logs("bystander") == "whole\n"
    assert release.wait("sweep").state == "succeeded"
    members = {job.name: job.values for job in release.client.jobs(of="sweep")}
    assert members == {"sweep-0": {"SEED": "1"}, "sweep-1": {"SEED": "2"}}


def test_one_job_named_in_two_kinds_of_dependency_on_a_shared_server(release, postgres):
    database = postgres.new_database()
    release.simulate(NODES)
    old = start_replica(release, database, release.port)
    operator = Sdk(release, MUSTER_URL=release.url, MUSTER_TOKEN=OPERATOR)
    team = {"name": "team", "access": {"submitters": {"groups": ["vision"]}}}
    operator.apply_queues({"queues": [team], "template": {"max": {"cpu": 8}}})
    token = operator.create_token("laptop", user="ann", groups=["vision"])["token"]
    lost = operator.create_token("lost", user="ann")
    operator.revoke_token(lost["id"])
    ann = Sdk(release, MUSTER_URL=release.url, MUSTER_TOKEN=token)
    ann.set_secret("KEY", "a-secret-key")
    blocker = ann.submit(name="blocker", command="true")
    first = ann.submit(name="first", queue="team", after_end="blocker", secrets=["KEY"], **AT_ONCE)
    second = ann.submit(name="second", after="first", after_end=first["id"], **AT_ONCE)
    paths = "/v1/whoami", "/v1/tokens", "/v1/secrets", f"/v1/jobs/{first['id']}"
    before = [release.get(path, token) for path in paths]
    old.terminate()
    old.wait()
    start_replica(release, database, release.port)
    as_ann = {"MUSTER_URL": release.url, "MUSTER_TOKEN": token}
    assert "keep one" in release.run("run", "-d", "--", "true", code=None, env=as_ann).stderr

    release.upgrade()
    old_url, release.port = release.url, reserve_port()
    start_replica(release, database, release.port)  # beside the old one, as in a rolling upgrade

    until(lambda: httpx.get(f"{old_url}/readyz", trust_env=False).status_code == 503, "the old one")
    with muster.Client(release.url, token) as client:
        assert client.wait(client.submit(queue="team", **AT_ONCE), 240).state == "succeeded"
        assert differences(before, [release.get(path, token) for path in paths]) == []
        assert [job.name for job in client.jobs()][1:] == ["second", "first", "blocker"]
        client.cancel(blocker["id"])
        assert [client.wait(job["id"], 240).state for job in (first, second)] == ["succeeded"] * 2
    with muster.Client(release.url, lost["token"]) as client, pytest.raises(muster.Unauthorized):
        client.whoami()
