"""Under any faults, no job is lost, no task is run twice or interrupted, and results are right.

MUSTER_TEST_FAULTS=1000 and MUSTER_TEST_SEED make the long run. Add -s to see what it did.
"""

import os
from contextlib import ExitStack, closing
from dataclasses import replace

import pytest

from tests.chaos.evidence import Plan, Seen, faults_in
from tests.chaos.sites import Site
from tests.chaos.storm import LEASE, Storm
from tests.support import hadoop as yarn
from tests.support.kubernetes import IMAGE, Space, the_cluster
from tests.support.pod_python import staging
from tests.support.postgres import Postgres
from tests.support.release import Release, Sdk
from tests.support.replicas import Replicas
from tests.support.slurm import Slurm
from tests.support.waiting import until

FAULTS = int(os.environ.get("MUSTER_TEST_FAULTS", "20"))
SEED = int(os.environ.get("MUSTER_TEST_SEED", "0"))
RESOURCES = "cpu=4,memory=8Gi"

pytestmark = pytest.mark.timeout(1200 + 10 * FAULTS)


@pytest.mark.xdist_group("kubernetes")
def test_a_storm_that_begins_with_an_upgrade_harms_no_job_here_or_in_pods(pytestconfig, tmp_path):
    cluster = the_cluster(pytestconfig)
    with ExitStack() as stack:
        space = stack.enter_context(closing(Space(cluster)))
        relay, kubeconfig = stack.enter_context(space.faulty_relay(tmp_path))
        postgres = stack.enter_context(Postgres())
        database = postgres.new_database()
        release = Release(tmp_path, RESOURCES, MUSTER_DATABASE=database, MUSTER_LEASE=f"{LEASE}s")
        stack.callback(release.close)
        release.directory = shared = cluster.bed.folder / space.name  # pods write nowhere else
        (checkpoints := shared / "checkpoints").mkdir(parents=True)
        release.start_server()
        old = Sdk(release)
        old.apply_queues({"pods": {"host_paths": [str(shared)]}})
        storage = {"staging": staging(), "checkpoints": {"host_path": str(checkpoints)}}
        old.apply_cluster(space.settings(kubeconfig=kubeconfig, **storage))
        volumes = {str(shared): {"host_path": str(shared)}}
        pods = Site("pods", {"image": IMAGE, "pod": {"volumes": volumes}})
        replicas = Replicas(release, database, lease=f"{LEASE}s")
        storm = Storm(replicas, postgres, pods, SEED, relay)
        held = storm.hold(lambda **fields: old.submit(**fields)["id"])
        until(lambda: all(old.status(job)["state"] == "running" for job in held), "the held jobs")

        release.upgrade()
        release.kill_server()
        stack.enter_context(replicas)
        weather(storm, replicas)

        until(lambda: not space.list("pods"), "every pod to be removed")


@pytest.mark.heavy
@pytest.mark.parametrize("kind", ["slurm", pytest.param("yarn", marks=yarn.GROUP)])
def test_a_storm_harms_no_job_on_a_cluster_that_places_tasks(install, request, kind):
    fields = {"select": {"cluster": "far"}}
    with ExitStack() as stack:
        if kind == "slurm":
            muster = install(RESOURCES, PATH=stack.enter_context(Slurm()).path_with_ssh())
            site, settings = Site(kind, fields, ("outputs", "elastic", "service")), {"ssh": "login"}
        else:
            site = Site(kind, fields, ("elastic",), request.getfixturevalue("hadoop"))
            muster, settings = install(RESOURCES), yarn.SETTINGS
        postgres = stack.enter_context(Postgres())
        replicas = stack.enter_context(Replicas(muster, postgres.new_database(), lease=f"{LEASE}s"))
        (client := replicas.client()).apply_cluster({"name": "far", kind: settings})
        storm = Storm(replicas, postgres, site, SEED)
        storm.hold(lambda **fields: client.submit(**fields).id)
        weather(storm, replicas)


def weather(storm, replicas):
    broken = storm.run(FAULTS)

    [(terms,)] = replicas.sql("SELECT term FROM lease")
    print(f"\n{storm.faults.total()} faults and {terms} leaders: {storm.faults}")
    print(f"{storm.jobs} plain jobs and {storm.scenarios.total()} mixed ones: {storm.scenarios}")
    assert not broken, "\n".join(broken)
    assert storm.faults.total() >= FAULTS
    assert terms > 2
    assert "Traceback" not in replicas.logs(), replicas.logs()


PLAN = Plan("job", failures=1, retries=1)
WELL = Seen(PLAN.end, PLAN.output, PLAN.output)
TWICE = "start 0\nend 0\n" * 2


@pytest.mark.parametrize(
    ("told", "listed", "journal", "finding"),
    [
        (WELL, [], TWICE, "not stored exactly once"),
        (WELL, ["job", "job"], TWICE, "not stored exactly once"),
        (WELL, ["job", "other"], TWICE, "never acknowledged"),
        (WELL, ["job"], "start 0\nstart 0\nend 0\nend 0\n", "twice at once"),
        (WELL, ["job"], f"start 0\n{TWICE}", "interrupted"),
        (WELL, ["job"], TWICE * 2, "ran 4 times"),
        (replace(WELL, end=("failed", 1)), ["job"], TWICE, "ended as"),
        (replace(WELL, kept={}), ["job"], TWICE, "kept other output"),
    ],
)
def test_the_checker_finds_each_broken_promise(told, listed, journal, finding):
    assert faults_in({PLAN: WELL}, ["job"], {"job": TWICE}) == []
    [found] = faults_in({PLAN: told}, listed, {"job": journal})
    assert finding in found
