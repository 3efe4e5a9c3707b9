"""What the local backend finds."""

import psutil
import pytest

from muster.backends.local import host_resources

GIB = 2**30


def test_it_finds_this_machines_cpus_and_memory():
    found = host_resources.detect({}).node.resources
    assert 0 < found["cpu"] <= psutil.cpu_count() * 1000
    assert 0 < found["memory"] <= psutil.virtual_memory().total


def test_an_override_replaces_only_what_it_names():
    found = host_resources.detect({"MUSTER_LOCAL_RESOURCES": "cpu=64, licence=2"}).node.resources
    assert found == {**host_resources.detect({}).node.resources, "cpu": 64000, "licence": 2}


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        (
            "0::/pod/container",
            {"pod/cpu.max": "150000 100000", "pod/container/cpu.max": "max 100000",
             "pod/container/memory.max": f"{GIB}", "pod/memory.max": "max"},
        ),
        (
            "4:cpu,cpuacct:/docker/hidden\n3:memory:/docker/hidden",
            {"cpu,cpuacct/cpu.cfs_quota_us": "150000", "cpu,cpuacct/cpu.cfs_period_us": "100000",
             "memory/memory.limit_in_bytes": f"{GIB}"},
        ),
    ],
    ids=["version 2", "version 1"],
)  # fmt: skip
def test_a_containers_limits_are_found(tmp_path, membership, files):
    for name, content in {"membership": membership, **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{content}\n")
    limits = host_resources.container_limits(tmp_path / "membership", tmp_path)
    assert sorted(limits) == [("cpu", 1500), ("memory", GIB)]
