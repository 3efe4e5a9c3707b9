"""This machine's GPUs: NVIDIA's and their MIG slices through NVML, and AMD's through sysfs."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pynvml

SYSFS = Path("/sys/class")
# These blame the program. The list is that of NVIDIA's device plugin.
_APPLICATION_XIDS = frozenset({13, 31, 43, 45, 68, 109})


@dataclass(frozen=True, slots=True)
class Gpu:
    index: int  # of the whole card, in its driver's order
    uuid: str  # as CUDA_VISIBLE_DEVICES or ROCR_VISIBLE_DEVICES takes it
    model: str
    memory: int
    amd_device: Path | None = None  # its directory in sysfs


def detect(environ: Mapping[str, str]) -> list[Gpu]:
    """Those that the server's own variables leave to it."""
    if found := _nvidia(environ.get("CUDA_VISIBLE_DEVICES")):
        return found
    # HIP chooses among those that ROCm's runtime has left.
    left = _visible(list(_amd()), environ.get("ROCR_VISIBLE_DEVICES"))
    return _visible(left, environ.get("HIP_VISIBLE_DEVICES", environ.get("CUDA_VISIBLE_DEVICES")))


def variables(names: Sequence[str], *, amd: bool) -> dict[str, str]:
    """What shows a task these devices and no others."""
    if not amd:
        return {"CUDA_VISIBLE_DEVICES": ",".join(names), "CUDA_DEVICE_ORDER": "PCI_BUS_ID"}
    positions = ",".join(map(str, range(len(names))))
    among_those = dict.fromkeys(("HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES"), positions)
    return {"ROCR_VISIBLE_DEVICES": ",".join(names), **among_those}


def measure(gpus: Sequence[Gpu]) -> tuple[float, int] | None:
    """How busy these devices are, in whole GPUs, and the memory in use on them."""
    busy, memory = 0.0, 0
    try:
        for gpu in gpus:
            if gpu.amd_device:
                busy += int((gpu.amd_device / "gpu_busy_percent").read_text()) / 100
                memory += int((gpu.amd_device / "mem_info_vram_used").read_text())
            else:
                handle = pynvml.nvmlDeviceGetHandleByUUID(gpu.uuid)
                busy += pynvml.nvmlDeviceGetUtilizationRates(handle).gpu / 100
                memory += pynvml.nvmlDeviceGetMemoryInfo(handle).used
    except (pynvml.NVMLError, OSError, ValueError):  # a MIG slice reports no utilisation
        return None
    return busy, memory


class Health:
    """A device that has once been found broken stays so until the server starts again."""

    def __init__(self, gpus: Sequence[Gpu]) -> None:
        self.broken: dict[int, str] = {}  # what is wrong, by position
        self._gpus = gpus
        self._events: Any = None
        for card in {gpu.index for gpu in gpus if not gpu.amd_device}:
            with suppress(pynvml.NVMLError):  # not every card reports them
                self._events = self._events or pynvml.nvmlEventSetCreate()
                handle = pynvml.nvmlDeviceGetHandleByIndex(card)
                kinds = pynvml.nvmlEventTypeXidCriticalError
                pynvml.nvmlDeviceRegisterEvents(handle, kinds, self._events)

    def check(self) -> bool:
        """Whether more are broken than before."""
        before, xids = len(self.broken), dict(self._new_xids())
        for position, gpu in enumerate(self._gpus):
            if position not in self.broken and (fault := xids.get(gpu.index) or _fault(gpu)):
                self.broken[position] = f"GPU {gpu.index} {fault}"
        return len(self.broken) > before

    def _new_xids(self) -> Iterator[tuple[int, str]]:
        with suppress(pynvml.NVMLError):  # a timeout, once none is left
            while self._events:
                event = pynvml.nvmlEventSetWait_v2(self._events, 0)
                if event.eventData not in _APPLICATION_XIDS:
                    yield pynvml.nvmlDeviceGetIndex(event.device), f"had Xid {event.eventData}"


def _fault(gpu: Gpu) -> str | None:
    errors = 0
    if gpu.amd_device:
        if not gpu.amd_device.exists():
            return "has fallen off the bus"
        with suppress(OSError):
            errors = _numbers(gpu.amd_device / "ras/umc_err_count").get("ue:", 0)
    else:
        try:
            handle = pynvml.nvmlDeviceGetHandleByIndex(gpu.index)
            kind = pynvml.NVML_MEMORY_ERROR_TYPE_UNCORRECTED
            errors = pynvml.nvmlDeviceGetTotalEccErrors(handle, kind, pynvml.NVML_VOLATILE_ECC)
        except pynvml.NVMLError as error:
            if error.value == pynvml.NVML_ERROR_GPU_IS_LOST:
                return "has fallen off the bus"
    return "has uncorrectable ECC errors" if errors else None


def _nvidia(visible: str | None) -> list[Gpu]:
    try:
        pynvml.nvmlInit()
        count = pynvml.nvmlDeviceGetCount()
    except pynvml.NVMLError:
        return []
    gpus: list[Gpu] = []
    for index in range(count):
        with suppress(pynvml.NVMLError):  # not ours to use, or it has fallen off the bus
            card = pynvml.nvmlDeviceGetHandleByIndex(index)
            gpus += [_described(index, handle) for handle in _slices_or_whole(card)]
    return _visible(gpus, visible, by_card=True)


def _slices_or_whole(card: Any) -> list[Any]:
    try:
        if pynvml.nvmlDeviceGetMigMode(card)[0] != pynvml.NVML_DEVICE_MIG_ENABLE:
            return [card]
    except pynvml.NVMLError:
        return [card]
    slices = []
    for number in range(pynvml.nvmlDeviceGetMaxMigDeviceCount(card)):
        with suppress(pynvml.NVMLError):  # that place is empty
            slices.append(pynvml.nvmlDeviceGetMigDeviceHandleByIndex(card, number))
    return slices


def _described(index: int, handle: Any) -> Gpu:
    uuid, model = pynvml.nvmlDeviceGetUUID(handle), pynvml.nvmlDeviceGetName(handle)
    try:
        return Gpu(index, uuid, model, pynvml.nvmlDeviceGetMemoryInfo(handle).total)
    except pynvml.NVMLError:  # it shares the machine's memory and reports none of its own
        return Gpu(index, uuid, model, 0)


def _amd() -> Iterator[Gpu]:
    nodes = sorted(SYSFS.glob("kfd/kfd/topology/nodes/*"), key=lambda path: int(path.name))
    index = 0
    for node in nodes:
        with suppress(OSError, KeyError, ValueError):  # a container may not read those it lacks
            if (found := _numbers(node / "properties"))["simd_count"]:  # or it is a CPU
                device = SYSFS / f"drm/renderD{found['drm_render_minor']}/device"
                memory = int((device / "mem_info_vram_total").read_text())
                uuid = f"GPU-{found['unique_id']:016x}" if found.get("unique_id") else str(index)
                name = device / "product_name"
                model = name.read_text().strip() if name.exists() else ""
                yield Gpu(index, uuid, model or "AMD", memory, device)
                index += 1


def _numbers(file: Path) -> dict[str, int]:
    words = file.read_text().split()
    return dict(zip(words[::2], map(int, words[1::2]), strict=False))


def _visible(gpus: list[Gpu], wanted: str | None, *, by_card: bool = False) -> list[Gpu]:
    if wanted is None:
        return gpus
    allowed: list[Gpu] = []
    for entry in map(str.strip, wanted.split(",")):
        if by_uuid := entry.startswith(("GPU-", "MIG-")):
            named = [gpu for gpu in gpus if gpu.uuid.startswith(entry)]
        else:
            named = [g for at, g in enumerate(gpus) if entry == str(g.index if by_card else at)]
        if not named or (by_uuid and len(named) > 1) or named[0] in allowed:
            break  # as CUDA does at the first bad entry
        allowed += named
    return allowed
