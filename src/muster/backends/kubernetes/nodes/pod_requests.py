"""A pod's effective request, counted as the kubelet counts it."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping
from decimal import Decimal
from functools import lru_cache

from muster.backends.kubernetes.api.objects import Container, PodSpec, PodStatus, Quantities
from muster.model.resources import CPU
from muster.model.units import MILLI

PODS = "pods"

Amounts = dict[str, int]  # by Kubernetes' names: thousandths of a CPU, whole units of the rest

_MAX = 2**62
_QUANTITY = re.compile(r"([+-]?(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d{1,2})?)([numkMGTPE]|[KMGTPE]i)?")
_SCALES = {
    **{f"{prefix}i": Decimal(1024) ** power for power, prefix in enumerate("KMGTPE", 1)},
    **{prefix: Decimal(1000) ** power for power, prefix in enumerate("num kMGTPE", -3)},
}


@lru_cache(maxsize=4096)
def parse_quantity(written: str | int | float, scale: int = 1) -> int:
    """Rounds up, as Kubernetes does."""
    match = _QUANTITY.fullmatch(str(written))
    if not match:
        raise ValueError(f"{written!r} is not a Kubernetes quantity such as 500m or 8Gi")
    amount = math.ceil(Decimal(match[1]) * _SCALES[match[2] or " "] * scale)
    return min(max(amount, 0), _MAX)


def amounts(quantities: Quantities | None) -> Amounts:
    return {
        name: parse_quantity(written, MILLI if name == CPU else 1)
        for name, written in (quantities or {}).items()
    }


def quantities(counted: Mapping[str, int]) -> dict[str, str]:
    return {name: f"{n}m" if name == CPU else str(n) for name, n in counted.items()}


def pod_request(spec: PodSpec, status: PodStatus | None = None) -> Amounts:
    """Sidecars run beside every later container; other init containers run one at a time."""
    statuses = status.container_statuses + status.init_container_statuses if status else ()
    granted = {s.name: s.resources.requests for s in statuses if s.resources}
    running: Amounts = {}
    starting: Amounts = {}
    for container in spec.init_containers:
        request = _request(container, granted)
        if container.restart_policy == "Always":
            add(running, request)
        else:
            add(request, running)
            _raise_to(starting, request)
    for container in spec.containers:
        add(running, _request(container, granted))
    _raise_to(running, starting)
    if spec.resources:
        # A limit alone becomes the request only where no container states one.
        running = amounts(spec.resources.limits) | running | amounts(spec.resources.requests)
    add(running, amounts(spec.overhead))
    running[PODS] = 1
    return running


def add(total: Amounts, more: Mapping[str, int], times: int = 1) -> None:
    for name, amount in more.items():
        total[name] = total.get(name, 0) + amount * times


def excess(wanted: Mapping[str, int], covered: Mapping[str, int]) -> Amounts:
    return {k: n - covered.get(k, 0) for k, n in wanted.items() if n > covered.get(k, 0)}


def _request(container: Container, granted: Mapping[str, Quantities | None]) -> Amounts:
    stated = container.resources
    request = amounts(stated.limits) | amounts(stated.requests) if stated else {}
    _raise_to(request, amounts(granted.get(container.name)))
    return request


def _raise_to(floor: Amounts, other: Mapping[str, int]) -> None:
    for name, amount in other.items():
        floor[name] = max(floor.get(name, 0), amount)
