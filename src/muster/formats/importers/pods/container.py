"""A container's command, environment variables, resources and volumes."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from muster.formats.importers.pods import downward
from muster.formats.parsing.fields import Field, Fields
from muster.model.errors import quoted, suggestion
from muster.model.job.dialects import ENTRYPOINT
from muster.model.units import parse_bytes, parse_thousandths

_GPUS = ("nvidia.com/gpu", "volcano.sh/vgpu-number", "volcano.sh/gpu-number")
_LIMITED = ("memory", "ephemeral-storage")  # Muster would take a request alone as the limit too


@dataclass(slots=True)
class Env:
    plain: Fields = field(default_factory=dict)
    secrets: Fields = field(default_factory=dict)
    patched: list[Fields] = field(default_factory=list)  # only the kubelet knows their values


def command(container: Field) -> list[str]:
    program = [word.raw_text() for word in container["command"].items()]
    arguments = [word.raw_text() for word in container["args"].items()]
    return [*(program or [container.located(ENTRYPOINT)]), *arguments]


def read_env(container: Field, known: Mapping[str, str | None]) -> Env:
    """`known` has the pod's fields for `downward`."""
    found, unknown = Env(), set[str]()
    for entry in container["env"].items():
        name, source = entry["name"].required().text(), entry["valueFrom"]
        secret = source["secretKeyRef"]
        value = downward.value_of(source, container, known) if source else entry["value"].raw_text()
        if secret and not secret["optional"].boolean():
            reference = f"{secret['name'].required().text()}/{secret['key'].required().text()}"
            found.secrets[name] = secret.located(reference)
            unknown.add(name)
        elif value is None or any(f"$({other})" in value for other in unknown):
            found.patched.append(patched := entry.copy())
            if source["resourceFieldRef"]:  # its container has another name here
                patched["valueFrom"]["resourceFieldRef"].pop("containerName", None)
            unknown.add(name)
        elif name == "CUDA_VISIBLE_DEVICES":
            entry.ignore("Muster gives each task its own GPUs")
        else:
            found.plain[name] = value
    return found


def resources(written: Field) -> tuple[Fields, Fields]:
    """The role's `resources`, and the limits that exceed the requests. "0" is no limit."""
    requests, limits = written["requests"].entries(), written["limits"].entries()
    amounts, higher_limits = {}, {}
    for name, quantity in (limits | requests).items():  # a limit alone is also the request
        text = quantity.text()
        if name in limits and not _same(name, text, limits[name].text()):
            higher_limits[name] = limits[name].text()
        if text not in ("", "0"):
            higher_limits |= {name: "0"} if name in _LIMITED and name not in limits else {}
            amounts[name] = amount(quantity)
    for name in _GPUS:
        if name in amounts:
            amounts["gpu"] = amounts.pop(name)
    if (cores := amounts.pop("volcano.sh/vgpu-cores", 100)) != 100 and amounts.get("gpu") == 1:
        amounts["gpu"] = written.located(int(cores) / 100 if str(cores).isdigit() else cores)
    if megabytes := amounts.pop("volcano.sh/vgpu-memory", None):
        if isinstance(amounts.get("gpu"), float):
            written.warn("a share of a GPU is by its cores or by its memory; the cores are taken")
        else:
            amounts["gpu_memory"] = written.located(f"{megabytes}Mi")
            if amounts.get("gpu") == 1:
                del amounts["gpu"]
    return amounts, higher_limits


def amount(quantity: Field) -> str | int | float:
    """A number as a number, so that it is printed without quotes."""
    text = quantity.text()
    if not re.fullmatch(r"[0-9]{1,15}(\.[0-9]{1,3})?", text):
        return text
    return quantity.located(float(text) if "." in text else int(text))


def _same(name: str, request: str, limit: str) -> bool:
    parse = parse_thousandths if name == "cpu" else parse_bytes
    with suppress(ValueError):
        return parse(request) == parse(limit)
    return request == limit


_SIMPLE = {
    "persistentVolumeClaim": ("claimName", "claim"),
    "secret": ("secretName", "secret"),
    "configMap": ("name", "config_map"),
    "hostPath": ("path", "host_path"),
    "emptyDir": ("sizeLimit", "scratch"),
}
_SHARED_MEMORY = "/dev/shm"


@dataclass(slots=True)
class Storage:
    """Simple volumes become Muster's own, and the others go into the pod's patch."""

    own: Fields = field(default_factory=dict)
    shared_memory: str | None = None
    mounts: list[Fields] = field(default_factory=list)
    patched: list[Fields] = field(default_factory=list)


def storage(
    volumes: Field, main: Field, others: Sequence[Field], dropped: Collection[str] = ()
) -> Storage:
    by_name = {volume["name"].required().text(): volume for volume in volumes.items()}
    mounts = [mount for each in (main, *others) for mount in each["volumeMounts"].items()]
    uses = Counter(mount["name"].required().text() for mount in mounts)
    found, converted = Storage(), set(dropped)
    for mount in main["volumeMounts"].items():
        name, mount_path = mount["name"].text(), mount["mountPath"].required().text()
        if name not in by_name:
            raise mount["name"].error(
                f"there is no volume {quoted(name)}; {suggestion(name, by_name)}"
            )
        volume = by_name[name]
        is_plain = uses[name] == 1 and mount.value.keys() <= {"name", "mountPath", "readOnly"}
        if name in dropped:
            mount.skip()
        elif (
            is_plain
            and mount_path == _SHARED_MEMORY
            and volume["emptyDir"]["medium"].text() == "Memory"
        ):
            found.shared_memory = volume["emptyDir"]["sizeLimit"].text()
            converted.add(name)
        elif is_plain and (source := _simple(volume)):
            found.own[mount_path] = source | (
                {"read_only": True} if mount["readOnly"].boolean() else {}
            )
            converted.add(name)
        else:
            found.mounts.append(mount.copy())
    for name, volume in by_name.items():
        if name not in converted:
            written = volume.copy()
            found.patched.append(written if len(written) > 1 else written | {"emptyDir": {}})
        volume.skip()
    return found


def _simple(volume: Field) -> Fields | None:
    for kind, (key, source) in _SIMPLE.items():
        if volume[kind].entries().keys() == {key}:
            return {source: volume[kind][key].text()}
    return None
