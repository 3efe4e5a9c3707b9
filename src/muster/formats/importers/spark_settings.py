"""Spark's `spark.kubernetes.*` settings, as the fields of a pod that they stand for."""

from __future__ import annotations

import re
from collections import defaultdict

from muster.formats.importers.assembly import overlaid
from muster.formats.parsing.fields import Field, Fields, compact

PREFIX = "spark.kubernetes."
_HARMLESS = re.compile(
    r"(allocation|appKillPodDeletionGracePeriod|authenticate|context|driver\.master|report"
    r"|(driver|submission)\.(connectionTimeout|requestTimeout|waitAppCompletion)|scheduler"
    r"|(driver|executor)\.(pod\.name|podNamePrefix|scheduler|service|pod\.featureSteps)"
    r"|driver\.(ownPersistentVolumeClaim|reusePersistentVolumeClaim|waitToReusePersistentVolumeClaim)"
    r"|executor\.(deleteOnTermination|apiPollingInterval|missingPodDetectDelta|checkAllContainers)"
    r"|file\.upload\.path|local\.dirs\.tmpfs|pyspark\.pythonVersion|resource\.type|submitInDriver"
    r"|trust\.certificates|container\.image\.pullPolicy|dynamicAllocation|decommission)(\..*)?"
)
_VOLUME = re.compile(r"volumes\.(\w+)\.([\w-]+)\.(mount|options)\.(\w+)")
_OWN_SOURCES = {
    "persistentVolumeClaim": ("claimName", "claim"),
    "hostPath": ("path", "host_path"),
    "emptyDir": ("sizeLimit", "scratch"),
}


def role_fields(conf: Field, side: str) -> Fields:
    """Of the `driver` or the `executor`."""
    role: Fields = {}
    volumes: dict[tuple[str, str], dict[str, dict[str, Field]]] = defaultdict(
        lambda: defaultdict(dict)
    )
    for key, value in conf.entries().items():
        own = key.removeprefix(PREFIX).removeprefix(f"{side}.") if key.startswith(PREFIX) else ""
        kind, _, name = own.partition(".")
        if found := _VOLUME.fullmatch(own):
            volumes[found[1], found[2]][found[3]][found[4]] = value
        elif own.startswith("node.selector."):
            role = overlaid(role, {"select": {own.removeprefix("node.selector."): value.text()}})
        elif kind in ("label", "annotation"):
            metadata = {f"{kind}s": {name: value.raw_text()}}
            role = overlaid(role, {"pod": {"patch": {"metadata": metadata}}})
        elif kind == "secrets":
            role = overlaid(role, {"pod": {"volumes": {value.text(): {"secret": name}}}})
        elif kind == "secretKeyRef":
            role = overlaid(role, {"pod": {"secrets": {name: value.text().replace(":", "/")}}})
        elif kind == "driverEnv" and side == "driver":
            role = overlaid(role, {"env": {name: value.raw_text()}})
        elif own == "container.image.pullSecrets":
            role = overlaid(role, {"pod": {"pull_secrets": value.text().split(",")}})
    for (kind, name), parts in volumes.items():
        role = overlaid(role, {"pod": _volume(kind, name, parts["mount"], parts["options"])})
    return role


def check_unread(key: str, value: Field) -> None:
    if _HARMLESS.fullmatch(key.removeprefix(PREFIX)):
        value.ignore("Muster starts the driver and the executors itself")
    else:
        value.refuse("write it as a field of the driver or executor")


def _volume(kind: str, name: str, mount: dict[str, Field], options: dict[str, Field]) -> Fields:
    if "path" not in mount:
        raise next(iter((mount | options).values())).error("its volume needs a `mount.path` too")
    path, source = mount.pop("path").text(), {key: value.text() for key, value in options.items()}
    read_only = mount.pop("readOnly").boolean() if "readOnly" in mount else False
    key, own = _OWN_SOURCES.get(kind, ("", ""))
    if source.get("claimName") == "OnDemand":
        claim = compact(
            accessModes=["ReadWriteOnce"],
            storageClassName=source.get("storageClass"),
            resources={"requests": {"storage": source.get("sizeLimit", "")}},
        )
        volume: Fields = {"ephemeral": {"volumeClaimTemplate": {"spec": claim}}}
    elif source.keys() == {key} and not mount:
        return {"volumes": {path: {own: source[key]} | ({"read_only": True} if read_only else {})}}
    else:
        volume = {kind: {"claimName": source.get(key, "")} if own == "claim" else source}
    mounted = {"name": name, "mountPath": path, "readOnly": read_only}
    mounted |= {key: value.text() for key, value in mount.items()}
    main = {"name": "main", "volumeMounts": [mounted]}
    return {"patch": {"spec": {"containers": [main], "volumes": [{"name": name} | volume]}}}
