"""What importers share to build a job, and to put its fields in their shortest form."""

from __future__ import annotations

import re
import shlex
from collections.abc import Mapping, Sequence
from pathlib import PurePath
from typing import Any

from muster.formats.parsing.fields import Field, Fields, compact
from muster.model.job.naming import as_job_name
from muster.model.job.spec import variable_suffix

NO_LIMIT = "always"
# Why a field that many systems have is ignored or refused.
RETENTION = "the server's retention decides how long a finished job is kept"
SUSPENDED = "a job starts active; remove this, then `muster suspend`"
_ORDER = (
    "name", "after", "after_end", "after_failure", "queue", "priority", "schedule", "array",
    "framework", "dialect", "image", "command", "replicas", "resources", "ports", "env",
)  # fmt: skip
_LAST = ("pod", "roles", "jobs")
_AT_THE_TOP = ("command", "replicas", "resources", "ports")
_SHARED = ("select", "avoid", "prefer", "tolerate", "on")
_SHARED_IN_PODS = (
    "service_account",
    "pull_secrets",
    "volumes",
    "secrets",
    "shared_memory",
    "patch",
)


def assemble(job: Fields, roles: Mapping[str, Fields]) -> Fields:
    """What all roles share moves to the top, and a lone `worker` needs no `roles`."""
    roles = {name: compact(**role) for name, role in roles.items()}
    job = compact(**job)
    parts = list(roles.values())
    if image := next((role["image"] for role in parts if "image" in role), None):
        job.setdefault("image", image)
    for role in parts:
        if role.get("image") == job.get("image"):
            role.pop("image", None)
        if role.get("replicas") == 1:
            del role["replicas"]
    for key in _SHARED:
        if shared := _hoist(parts, key):
            job[key] = (
                shared | job.get(key, {}) if isinstance(shared, dict) else shared + job.get(key, [])
            )
    job["env"] = job.get("env", {}) | _hoist_env([role.setdefault("env", {}) for role in parts])
    pods = [role.setdefault("pod", {}) for role in parts]
    job["pod"] = job.get("pod", {}) | compact(**{key: _hoist(pods, key) for key in _SHARED_IN_PODS})
    roles = {name: ordered(role) for name, role in roles.items()}
    if list(roles) == ["worker"] and all(
        key in _AT_THE_TOP or key not in job for key in roles["worker"]
    ):
        return ordered(job | roles["worker"])
    return ordered(job | {"roles": roles})


def ordered(fields: Fields) -> Fields:
    def position(key: str) -> int:
        if key in _LAST:
            return len(_ORDER) + 1 + _LAST.index(key)
        return _ORDER.index(key) if key in _ORDER else len(_ORDER)

    fields = compact(**fields)
    return {key: fields[key] for key in sorted(fields, key=position)}


def overlaid(base: Any, top: Any) -> Any:
    """Mappings merge by field and lists are joined, with one entry for each `name`."""
    if isinstance(base, dict) and isinstance(top, dict):
        return base | {key: overlaid(base.get(key), value) for key, value in top.items()}
    if not isinstance(base, list) or not isinstance(top, list):
        return top
    joined: Fields = {}
    for item in base + top:
        key = item.get("mountPath") or item.get("name") if isinstance(item, dict) else None
        joined[key or repr(item)] = overlaid(joined.get(key or repr(item)), item)
    return list(joined.values())


def reaction(event: str | list[str], action: str, retries: int | str | None = None) -> Fields:
    return compact(event=event, do=action, retries=retries)


def replicas(minimum: int, maximum: int) -> int | Fields:
    return maximum if minimum >= maximum else {"min": minimum, "max": maximum}


def job_name(field: Field, text: str) -> str:
    """Other systems allow longer names, and more characters."""
    if (name := as_job_name(text)) != text:
        field.warn(f"a name has up to 63 ASCII letters, digits, '.', '_' and '-'; this is {name!r}")
    return field.located(name)


def name_from_file(source: str) -> str:
    return as_job_name(PurePath(source).stem) or "job"


def _hoist(parts: list[Fields], key: str) -> Fields | list[object] | None:
    if any(part.get(key) != parts[0].get(key) for part in parts):
        return None
    values: list[Fields | None] = [part.pop(key, None) for part in parts]
    return values[0]


def _hoist_env(envs: list[Fields]) -> Fields:
    """A variable that refers to another stays in its role, unless all variables move together."""
    if all(env == envs[0] for env in envs):
        names = list(envs[0])
    else:
        names = [
            name
            for name, value in envs[0].items()
            if all(env.get(name) == value for env in envs)
            and not re.search(r"\$\((?!MUSTER_)", str(value))
        ]
    shared = {name: envs[0][name] for name in names}
    for env in envs:
        for name in names:
            del env[name]
    return shared


class Localizer:
    """YARN localises files into the working directory. Here they are inputs that get a link."""

    def __init__(self) -> None:
        self.inputs: Fields = {}

    def linked(self, field: Field, location: str, name: str = "") -> str:
        """The shell command that gives a location a name in the working directory."""
        return f"ln -s {self._fetched(field, location)} {shlex.quote(name or _last_part(location))}"

    def unpacked(self, field: Field) -> str:
        """For a location on HDFS. A zip file becomes a directory of the same name."""
        location = field.text() if "://" in field.text() else f"hdfs://{field.text()}"
        if (name := _last_part(location)).endswith(".zip"):
            return f"unzip -q {self._fetched(field, location)} -d {shlex.quote(name[:-4])}"
        return self.linked(field, location)

    def before(self, command: Field, steps: Sequence[str], text: str = "") -> str:
        text = text or command.raw_text()
        preparation = " && ".join(['cd "$MUSTER_FOLDER"', *steps])
        return command.located(f"{preparation} || exit\n{text}" if steps else text)

    def _fetched(self, field: Field, location: str) -> str:
        location = re.sub(r"^s3[an]://", "s3://", location)
        name = next((n for n, known in self.inputs.items() if known == location), None)
        name = name or f"file{len(self.inputs) + 1}"
        self.inputs[name] = field.located(location)
        return f'"$MUSTER_INPUT_{variable_suffix(name)}"'


def _last_part(location: str) -> str:
    return location.rstrip("/").rpartition("/")[2]
