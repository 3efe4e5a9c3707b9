"""Stands in for NVIDIA's library. The file that FAKE_GPUS names has a JSON object for each card.

Names, codes and the forms of answers are those of nvml.h and of the real module's source.
"""

import json
import os
from pathlib import Path
from types import SimpleNamespace

NVML_ERROR_NOT_SUPPORTED, NVML_ERROR_NOT_FOUND = 3, 6
NVML_ERROR_TIMEOUT, NVML_ERROR_GPU_IS_LOST = 10, 15
NVML_DEVICE_MIG_ENABLE = NVML_MEMORY_ERROR_TYPE_UNCORRECTED = 1
NVML_VOLATILE_ECC = 0

_delivered = set()


class NVMLError(Exception):
    def __init__(self, value):
        self.value = value


def _cards():
    return json.loads(Path(os.environ["FAKE_GPUS"]).read_text())


def _card(handle):
    if (card := _cards()[handle[0]]).get("lost"):
        raise NVMLError(NVML_ERROR_GPU_IS_LOST)
    return card


def _fail(code):
    raise NVMLError(code)


def _next_event(*_):
    for index, card in enumerate(_cards()):
        if "xid" in card and index not in _delivered:
            _delivered.add(index)
            return SimpleNamespace(device=(index, None), eventData=card["xid"])
    raise NVMLError(NVML_ERROR_TIMEOUT)


def _slice(card, number):
    return (card[0], number) if number < _card(card)["slices"] else _fail(NVML_ERROR_NOT_FOUND)


def _by_uuid(uuid):
    return int(uuid[4]), (int(uuid[-1]) if uuid.startswith("MIG") else None)


_LIBRARY = {
    "nvmlEventTypeXidCriticalError": 8,
    "nvmlInit": lambda: None,
    "nvmlDeviceGetCount": lambda: len(_cards()),
    "nvmlDeviceGetHandleByIndex": lambda index: (index, None),
    "nvmlDeviceGetHandleByUUID": _by_uuid,
    "nvmlDeviceGetIndex": lambda handle: handle[0],
    "nvmlDeviceGetUUID": lambda h: f"GPU-{h[0]}abc" if h[1] is None else f"MIG-{h[0]}def{h[1]}",
    "nvmlDeviceGetName": lambda _: "NVIDIA A100-SXM4-40GB",
    "nvmlDeviceGetMemoryInfo": lambda _: SimpleNamespace(total=40 << 30, used=1 << 30),
    "nvmlDeviceGetUtilizationRates": lambda handle: (
        SimpleNamespace(gpu=75) if handle[1] is None else _fail(NVML_ERROR_NOT_SUPPORTED)
    ),
    "nvmlDeviceGetMigMode": lambda handle: [int("slices" in _card(handle))] * 2,
    "nvmlDeviceGetMaxMigDeviceCount": lambda _: 7,
    "nvmlDeviceGetMigDeviceHandleByIndex": _slice,
    "nvmlDeviceGetTotalEccErrors": lambda handle, *_: _card(handle).get("ecc", 0),
    "nvmlEventSetCreate": object,
    "nvmlDeviceRegisterEvents": lambda *_: None,
    "nvmlEventSetWait_v2": _next_event,
}
globals().update(_LIBRARY)
