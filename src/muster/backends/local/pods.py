"""What a job that was written as pods means for plain processes."""

from __future__ import annotations

import json
import socket
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

from muster import local_pod
from muster.model.errors import FieldPath, Refused
from muster.model.job import pod_patch
from muster.model.job.dialects import POD_NAME, WITH_REFERENCES, expand
from muster.model.job.pod_patch import Part, at
from muster.model.job.resolved import ResolvedJob
from muster.model.launch import Launch
from muster.model.resources import MEMORY, Resources
from muster.model.units import parse_bytes

_PROBES = ("startupProbe", "livenessProbe", "readinessProbe")
_HOOKS = ("postStart", "preStop")
_ONLY_IN_PODS = "add a cluster, or convert the file and"


def admit(spec: ResolvedJob) -> ResolvedJob:
    """Raises Refused where a process would lack what its pod has."""
    if spec.dialect not in WITH_REFERENCES:
        return spec
    for name, role in spec.roles.items():
        for path, problem in _problems(spec, name):
            in_role = role.pod and getattr(role.pod, str(path[0]))
            raise Refused.at((*(("roles", name) if in_role else ()), "pod", *path), problem)
        amounts = {
            key: value for key, value in role.resources.items() if key != "ephemeral-storage"
        }
        spec = spec.with_role(name, resources=Resources(amounts))
    return spec


def memory_limit(launch: Launch) -> int | None:
    """A pod's request is no limit."""
    spec = launch.job.spec
    limit: int | None = launch.resources.get(MEMORY)
    if spec.dialect in WITH_REFERENCES:
        limits = at(pod_patch.main_container(spec, launch.attempt.role), "resources", "limits")
        with suppress(ValueError):
            stated = str(at(limits, MEMORY))
            return None if stated == "0" else parse_bytes(stated)
    return limit


def variables(launch: Launch) -> dict[str, str]:
    """Those of the main container that the kubelet would fill in."""
    spec = launch.job.spec
    if spec.dialect not in WITH_REFERENCES:
        return {}
    return _env(launch, pod_patch.main_container(spec, launch.attempt.role))


def wrapper(launch: Launch, ready_file: str) -> tuple[str, ...]:
    """What goes before the command, if its pod would run more than that."""
    spec, role = launch.job.spec, launch.attempt.role
    if spec.dialect not in WITH_REFERENCES or spec.container:
        return ()
    main = _container(launch, {"name": "main", **pod_patch.main_container(spec, role)})
    inits = [
        _container(launch, each) for each in pod_patch.containers(spec, role, "initContainers")
    ]
    is_awaited = pod_patch.readiness_probe(spec, role) is not None
    if not (inits or is_awaited or main.keys() & {*_HOOKS, *_PROBES[:2], "workingDir"}):
        return ()
    plan = {"main": main, "inits": inits, "grace": launch.grace}
    plan["ready_file"] = ready_file if is_awaited else None
    return sys.executable, "-I", "-S", local_pod.__file__, json.dumps(plan)


def _problems(spec: ResolvedJob, role: str) -> Iterator[tuple[FieldPath, str]]:
    given = spec.env.keys() | spec.roles[role].env.keys() | spec.secrets.keys()
    main = pod_patch.main_container(spec, role)
    inits = pod_patch.containers(spec, role, "initContainers")
    for pod in filter(None, (spec.pod, spec.roles[role].pod)):
        for name in pod.secrets.keys() - given:
            yield ("secrets", name), f"only a pod can read a Secret; add a cluster, or --env {name}"
    if spec.container and (inits or main.get("lifecycle")):
        yield ("patch",), "with `container`, a task has no init containers, sidecars or hooks"
    for container in (main, *inits):
        if container is not main and not at(container, "command"):
            what = f"only a pod can run the entry point of {at(container, 'name')}"
            yield ("patch",), f"{what}; add a cluster, or give that container a `command`"
        for source in _listed(container, "envFrom"):
            if not any(at(source, kind, "optional") for kind in ("secretRef", "configMapRef")):
                yield ("patch",), f"only a pod has `envFrom`; {_ONLY_IN_PODS} use `env`"
        for entry in _listed(container, "env"):
            source = at(entry, "valueFrom", "secretKeyRef") or at(
                entry, "valueFrom", "configMapKeyRef"
            )
            if (
                source
                and not at(source, "optional")
                and (name := str(entry.get("name"))) not in given
            ):
                what = f"only a pod can read {name} from {at(source, 'name')}"
                yield ("patch",), f"{what}; add a cluster, or --env {name}"


def _container(launch: Launch, spec: Part) -> dict[str, Any]:
    env = _env(launch, spec)
    words = (*(at(spec, "command") or ()), *(at(spec, "args") or ()))
    parts = {name: at(spec, name) for name in (*_PROBES, "workingDir")}
    parts |= {name: at(spec, "lifecycle", name) for name in _HOOKS}
    return {name: part for name, part in parts.items() if part} | {
        "name": at(spec, "name"),
        "command": [expand(_text(word), {**launch.env, **env}) for word in words],
        "env": env,
        "ports": {port.get("name"): port.get("containerPort") for port in _listed(spec, "ports")},
        "is_sidecar": at(spec, "restartPolicy") == "Always",
    }


def _env(launch: Launch, container: Part) -> dict[str, str]:
    env: dict[str, str] = {}
    for entry in _listed(container, "env"):
        source, name = entry.get("valueFrom"), str(entry.get("name"))
        if not source:
            env[name] = expand(_text(entry.get("value", "")), {**launch.env, **env})
        elif path := at(source, "fieldRef", "fieldPath"):
            env[name] = _field(launch, str(path))
        elif resource := at(source, "resourceFieldRef"):
            env[name] = pod_patch.in_units(launch.resources, resource)
    return env


def _field(launch: Launch, path: str) -> str:
    spec, attempt = launch.job.spec, launch.attempt
    kind, _, key = path.removeprefix("metadata.").removesuffix("']").partition("['")
    stated = (at(patch, "metadata", kind, key) for patch in pod_patch.patches(spec, attempt.role))
    known = {
        "name": f"{launch.env[POD_NAME]}-{attempt.job}",
        "namespace": (spec.pod and spec.pod.namespace) or "default",
        "uid": attempt.name,
        "spec.nodeName": socket.gethostname(),
        "spec.serviceAccountName": "default",
    }
    return (
        attempt.host if "IP" in kind else known.get(kind) or _text(next(filter(None, stated), ""))
    )


def _listed(container: Part, key: str) -> list[Mapping[str, Any]]:
    found = at(container, key)
    return (
        [each for each in found if isinstance(each, Mapping)]
        if isinstance(found, list | tuple)
        else []
    )


def _text(value: object) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)
