"""A pod's volumes: as Muster's own where they are simple, and otherwise in its patch."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from muster.formats.parsing.fields import Field, Fields
from muster.model.errors import quoted, suggestion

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
    own: Fields = field(default_factory=dict)
    shared_memory: str | None = None
    mounts: list[Fields] = field(default_factory=list)
    patched: list[Fields] = field(default_factory=list)


def storage(
    volumes: Field, main: Field, others: Sequence[Field], left_out: Collection[str] = ()
) -> Storage:
    by_name = {volume["name"].required().text(): volume for volume in volumes.items()}
    mounts = [mount for each in (main, *others) for mount in each["volumeMounts"].items()]
    uses = Counter(mount["name"].required().text() for mount in mounts)
    found, settled = Storage(), set(left_out)
    for mount in main["volumeMounts"].items():
        name, folder = mount["name"].text(), mount["mountPath"].required().text()
        if name not in by_name:
            raise mount["name"].error(
                f"there is no volume {quoted(name)}; {suggestion(name, by_name)}"
            )
        volume = by_name[name]
        is_plain = uses[name] == 1 and mount.value.keys() <= {"name", "mountPath", "readOnly"}
        if name in left_out:
            mount.skip()
        elif (
            is_plain
            and folder == _SHARED_MEMORY
            and volume["emptyDir"]["medium"].text() == "Memory"
        ):
            found.shared_memory = volume["emptyDir"]["sizeLimit"].text()
            settled.add(name)
        elif is_plain and (source := _simple(volume)):
            found.own[folder] = source | ({"read_only": True} if mount["readOnly"].flag() else {})
            settled.add(name)
        else:
            found.mounts.append(mount.copy())
    for name, volume in by_name.items():
        if name not in settled:
            written = volume.copy()
            found.patched.append(written if len(written) > 1 else written | {"emptyDir": {}})
        volume.skip()
    return found


def _simple(volume: Field) -> Fields | None:
    for kind, (key, source) in _SIMPLE.items():
        if volume[kind].entries().keys() == {key}:
            return {source: volume[kind][key].text()}
    return None
