"""Reads what a role's `pod.patch` says that bears on more than the pod's manifest."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from muster.model.job.dialects import WITH_REFERENCES
from muster.model.job.resolved import ResolvedJob
from muster.model.resources import CPU
from muster.model.units import parse_bytes, parse_thousandths

Part = Mapping[str, Any]


def patches(spec: ResolvedJob, role: str) -> list[Part]:
    """The job's, and then the role's."""
    return [pod.patch for pod in (spec.pod, spec.roles[role].pod) if pod and pod.patch]


def containers(spec: ResolvedJob, role: str, kind: str) -> list[Part]:
    """`kind` is `containers` or `initContainers`."""
    listed = (at(patch, "spec", kind) for patch in patches(spec, role))
    return [each for some in listed if isinstance(some, list | tuple) for each in some]


def main_container(spec: ResolvedJob, role: str) -> Part:
    named = (each for each in containers(spec, role, "containers") if at(each, "name") == "main")
    return {key: value for each in named for key, value in each.items()}


def readiness_probe(spec: ResolvedJob, role: str) -> Part | None:
    """The probe that decides when other roles may start, if any waits for this one."""
    is_awaited = any(other.starts_after.get(role) == "ready" for other in spec.roles.values())
    is_pod = spec.dialect in WITH_REFERENCES or (spec.image and not spec.image_unused)
    main = main_container(spec, role) if is_awaited and is_pod and not spec.container else {}
    return main.get("readinessProbe") or main.get("startupProbe")


def at(part: object, *path: str) -> Any:
    """A patch may hold anything until a backend has checked it."""
    for key in path:
        part = part.get(key) if isinstance(part, Mapping) else None
    return part


def in_units(amounts: Mapping[str, int], reference: Part) -> str:
    """The value of a `resourceFieldRef`, which is rounded up."""
    name = str(at(reference, "resource")).partition(".")[2]
    parse = parse_thousandths if name == CPU else parse_bytes
    divisor = parse(at(reference, "divisor") or 1) or parse(1)
    return str(-(-amounts.get(name, 0) // divisor))
