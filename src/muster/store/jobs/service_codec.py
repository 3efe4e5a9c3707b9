"""A service's state to a column and back."""

from __future__ import annotations

import json
from collections.abc import Callable
from dataclasses import asdict, replace
from typing import Any

from muster.model.job.spec import JobSpec
from muster.model.state.service import ReplicaHealth, RoleHealth, ServiceState


def write(serving: ServiceState) -> dict[str, Any]:
    # Specs are text, as in their own table: the order of roles matters.
    earlier = {str(number): json.dumps(spec.dump()) for number, spec in serving.earlier.items()}
    return asdict(replace(serving, earlier={})) | {"earlier": earlier}


def read(column: dict[str, Any], read_spec: Callable[[str], JobSpec]) -> ServiceState:
    nested: dict[str, Any] = {
        "earlier": {int(number): read_spec(text) for number, text in column["earlier"].items()},
        "tasks": {attempt: ReplicaHealth(**post) for attempt, post in column["tasks"].items()},
        "roles": {role: RoleHealth(**role_health) for role, role_health in column["roles"].items()},
    }
    return ServiceState(**column | nested)
