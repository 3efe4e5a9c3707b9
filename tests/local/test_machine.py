"""What the local backend finds. GPUs here are a stand-in for NVIDIA's management library."""

from types import SimpleNamespace

import psutil
import pynvml
import pytest

from muster.backends.local import host_resources

GIB = 2**30


@pytest.fixture
def four_gpus(monkeypatch):
    def uuid(index):
        return f"GPU-{index}abc"

    for name, function in {
        "nvmlInit": lambda: None,
        "nvmlDeviceGetCount": lambda: 4,
        "nvmlDeviceGetHandleByIndex": lambda index: index,
        "nvmlDeviceGetUUID": uuid,
        "nvmlDeviceGetName": lambda _: "NVIDIA H100",
        "nvmlDeviceGetMemoryInfo": lambda _: SimpleNamespace(total=80 * GIB, used=GIB),
        "nvmlDeviceGetUtilizationRates": lambda _: SimpleNamespace(gpu=75),
    }.items():
        monkeypatch.setattr(pynvml, name, function)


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


@pytest.mark.usefixtures("four_gpus")
@pytest.mark.parametrize(
    ("visible", "devices"),
    [(None, [0, 1, 2, 3]), ("3,1", [3, 1]), ("GPU-2a", [2]), ("1,9,2", [1]), ("", []), ("-1", [])],
)
def test_only_the_gpus_left_to_the_server_are_handed_out(visible, devices):
    found = host_resources.detect({} if visible is None else {"CUDA_VISIBLE_DEVICES": visible})
    assert found.node.resources.get("gpu", 0) == 1000 * len(devices)
    assert [found.device_id(position) for position in range(len(devices))] == devices


@pytest.mark.usefixtures("four_gpus")
def test_gpus_are_described_and_measured():
    found = host_resources.detect({})
    assert found.node.resources["gpu_memory"] == 80 * GIB
    assert "NVIDIA H100" in found.node.labels.values()
    assert host_resources.measure_gpus(found.gpus[:2]) == (1.5, 2 * GIB)
