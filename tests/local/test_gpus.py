"""Which devices a local task gets. The drivers are stand-ins."""

import json
from pathlib import Path

import pynvml as real_library
import pytest

from muster import Refused
from muster.backends.local import gpus, host_resources
from tests.support.installation import HOLD
from tests.support.nvml import pynvml
from tests.support.waiting import written

SHOW = "echo $CUDA_VISIBLE_DEVICES"


@pytest.fixture
def cards(tmp_path, monkeypatch):
    monkeypatch.setattr(gpus, "pynvml", pynvml)
    monkeypatch.setenv("FAKE_GPUS", str(file := tmp_path / "cards.json"))

    def plug_in(*found):
        (draft := tmp_path / "draft").write_text(json.dumps(found))
        draft.replace(file)
        return {"FAKE_GPUS": str(file), "PYTHONPATH": str(Path(pynvml.__file__).parent)}

    return plug_in


def test_the_stand_in_has_only_what_the_real_library_has():
    names = [name for name in vars(pynvml) if name.lower().startswith("nvml")]
    assert [name for name in names if not hasattr(real_library, name)] == []
    constants = [name for name in names if isinstance(getattr(pynvml, name), int)]
    assert all(getattr(pynvml, name) == getattr(real_library, name) for name in constants)


@pytest.mark.parametrize(
    ("visible", "devices"),
    [
        (None, ["GPU-0abc", "GPU-1abc", "MIG-2def0", "MIG-2def1"]),
        ("1,0", ["GPU-1abc", "GPU-0abc"]),
        ("GPU-1a", ["GPU-1abc"]),
        ("MIG-2def1", ["MIG-2def1"]),
        ("1,9,0", ["GPU-1abc"]),
        ("", []),
        ("-1", []),
    ],
)
def test_only_the_gpus_left_to_the_server_are_handed_out(cards, visible, devices):
    cards({}, {}, {"slices": 2})
    found = host_resources.detect({} if visible is None else {"CUDA_VISIBLE_DEVICES": visible})
    assert found.node.resources.get("gpu", 0) == 1000 * len(devices)
    assert [found.device_id(position) for position in range(len(devices))] == devices


def test_gpus_are_described_and_measured(cards):
    cards({}, {}, {"slices": 1})
    found = host_resources.detect({})
    assert found.node.resources["gpu_memory"] == 40 << 30
    assert (gpus.measure(found.gpus[:2]), gpus.measure(found.gpus[2:])) == ((1.5, 2 << 30), None)


def test_amd_gpus_are_found_named_and_watched(cards, tmp_path, monkeypatch):
    cards()
    monkeypatch.setattr(gpus, "SYSFS", tmp_path)
    files = {"kfd/kfd/topology/nodes/0/properties": "cpu_cores_count 64\nsimd_count 0\n"}
    for node in (2, 10):
        properties = f"simd_count 1216\ndrm_render_minor {128 + node}\nunique_id {255 + node}\n"
        files[f"kfd/kfd/topology/nodes/{node}/properties"] = properties
        device = {"product_name": "AMD Instinct MI300X\n", "mem_info_vram_total": "206141652992\n"}
        device["ras/umc_err_count"] = f"ue: {int(node == 10)}\nce: 3\n"
        files |= {f"drm/renderD{128 + node}/device/{name}": text for name, text in device.items()}
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)

    found = host_resources.detect({})
    (health := gpus.Health(found.gpus)).check()

    assert [gpu.uuid for gpu in found.gpus] == ["GPU-0000000000000101", "GPU-0000000000000109"]
    assert found.node.labels["gpu_model"] == "AMD Instinct MI300X"
    assert gpus.detect({"HIP_VISIBLE_DEVICES": "1"}) == found.gpus[1:]
    assert health.broken == {1: "GPU 1 has uncorrectable ECC errors"}


@pytest.mark.parametrize(
    ("fault", "words"),
    [({"xid": 79}, "Xid 79"), ({"ecc": 2}, "ECC errors"), ({"lost": True}, "off the bus")],
)
def test_a_gpu_that_breaks_costs_no_retry_and_gets_no_more_tasks(install, cards, fault, words):
    muster = install(**cards({}, {}))
    job = muster.submit(f"{SHOW} >>seen; {HOLD}; [ $MUSTER_ATTEMPT = 2 ]", resources={"gpu": 1})
    first = written(muster.directory / "seen").strip()
    cards(*(fault if first == f"GPU-{index}abc" else {} for index in range(2)))
    muster.release()

    job = muster.wait(job)
    later = [muster.finish(SHOW, resources={"gpu": 1}) for _ in range(2)]

    [other] = {"GPU-0abc", "GPU-1abc"} - {first}
    assert (job.state, job.retries_used, job.earlier_attempts[0].state) == ("succeeded", 0, "lost")
    assert (muster.directory / "seen").read_text().split() == [first, other]
    assert {muster.client.logs(each).strip() for each in later} == {other}
    assert words in muster.client.nodes()[0].labels["broken_gpus"]


def test_a_programs_own_xid_is_its_own_failure_and_a_model_goes_by_words(install, cards):
    muster = install(**cards({"xid": 31}))
    job = muster.finish("false", resources={"gpu": 1}, gpu_model="a100")
    assert (job.state, job.earlier_attempts) == ("failed", ())
    for model in ("A10", "A1000"):
        with pytest.raises(Refused):
            muster.submit("true", resources={"gpu": 1}, gpu_model=model)
