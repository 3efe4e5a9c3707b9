"""A job that the release stored means what the same job means when it is submitted today."""

from contextlib import closing
from pathlib import Path

import pytest
import yaml

from muster.store import Store
from tests.support.ports import reserve_port
from tests.support.release import Sdk, differences

pytestmark = pytest.mark.slow

NODES = """
nodes:
  - name: gpu
    count: 2
    resources: {cpu: 64, memory: 64Gi, gpu: 8, gpu_memory: 640Gi, licence: 4}
    labels: {rack: a, disk: ssd, arch: amd64, gpu_model: A100}
"""


@pytest.mark.parametrize("served", [False, True], ids=["simulated", "with-services-or-links"])
def test_every_field_and_every_default_is_migrated(release, served):
    text = Path(__file__).with_name("every_field.yaml").read_text()
    jobs = yaml.safe_load(text.replace("PORT", str(reserve_port())))
    jobs = [job for job in jobs if served == ("service" in job or "links" in job)]
    if not served:  # only simulated nodes have GPUs and labels, and only real ones have ports
        release.simulate(NODES)
    release.start_server()
    sdk = Sdk(release)
    sdk.apply_queues({"queues": [{"name": "team"}]})
    sdk.set_secret("key", "a-secret-key")
    for name in ("first", "second", "third"):
        sdk.submit(name=name, command="sleep 600")
    old = [sdk.submit(job) for job in jobs]

    release.upgrade()
    release.run("server", "stop")
    release.start_server()

    shown = {job["name"]: release.get(f"/v1/jobs/{job['id']}")["spec"] for job in old}
    assert differences({job["name"]: job["spec"] for job in old}, shown) == []
    for job in old:
        release.client.cancel(job["id"])  # which frees a schedule's name and a service's port
    for job in jobs:
        if "service" in job:  # the release's answered anyone, and their clients have no key
            job["service"] = {"public": True} | (job["service"] if job["service"] != True else {})  # noqa: E712
    new = [sdk.submit(job) for job in jobs]
    release.run("server", "stop")
    with closing(Store(release.home.database)) as store:
        migrated, submitted = ([store.find(job["id"]).spec for job in each] for each in (old, new))
    assert migrated == [*map(without_trackers, submitted)]  # old runs have no id


def without_trackers(spec):
    return spec.replace(trackers=(), jobs=tuple(map(without_trackers, spec.jobs)))
