"""The job file's fields for a role that runs until it is cancelled."""

from __future__ import annotations

import ipaddress
from collections.abc import Mapping
from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from muster.model.base import Duration, FieldError, PositiveDuration, Spec, Text, Whole, parse_text
from muster.model.errors import quoted, suggestion
from muster.model.job.links import UrlPath

if TYPE_CHECKING:
    from muster.model.job.spec import JobSpec, Role

HOST_VARIABLE = "MUSTER_LISTEN_HOST"
_FOR_JOBS_THAT_END = ("on", "completion", "framework", "array", "schedule", "more_memory")


class HealthCheck(Spec):
    path: UrlPath | None = None
    """A GET of this must answer with 200 to 399. Without it, any answer will do."""
    every: Annotated[PositiveDuration, Field(ge=0.1)] = 5.0
    """The time between two checks."""
    timeout: PositiveDuration = 5.0
    """How long an answer may take."""
    failures: Whole = Field(default=3, ge=1, le=1000)
    """After this many in a row, the task is replaced."""
    start: PositiveDuration = 600.0
    """How long a new task has, from its placement, to pass its first check."""


def _health(value: object) -> object:
    return {"path": value} if isinstance(value, str) else value


def _host(value: object) -> str:
    try:
        return str(ipaddress.ip_address(parse_text(value)))
    except ValueError:
        message = "is not an IP address; write 127.0.0.1, or 0.0.0.0 to let other machines in"
        raise ValueError(f"{quoted(value)} {message}") from None


class Service(Spec):
    port: Text | None = None
    """The name of the port that takes requests. The default is the role's first, if it has any."""
    protocol: Literal["http", "tcp"] = "http"
    """With `tcp`, connections are balanced rather than requests."""
    listen: Whole = Field(default=0, ge=0, le=65535)
    """The port of the stable address. The default is a free one, which it then keeps."""
    host: Annotated[str, BeforeValidator(_host)] = "127.0.0.1"
    """Where the stable address listens, on the server's machine."""
    public: bool = False
    """Lets anyone who reaches the stable address use it, with no key."""
    health: Annotated[
        HealthCheck, BeforeValidator(_health, json_schema_input_type=str | HealthCheck)
    ] = HealthCheck.model_construct()
    """A path, or the whole check."""
    min_available: Whole | None = Field(default=None, ge=0)
    """Updates and moves leave this many healthy tasks. The default is all but one, at least 1."""
    surge: Whole = Field(default=1, ge=1, le=1000)
    """How many tasks beyond `replicas` an update or a move may run, where they fit."""
    drain: Duration = 30.0
    """How long a task that is being replaced has to finish its requests."""


def _is_no(value: object) -> bool:
    return value is None or str(value).lower() in ("false", "no", "off")


def _service(value: object) -> object:
    if _is_no(value):
        return None
    return {} if str(value).lower() in ("true", "yes", "on") else value


class RoleService(Spec):
    service: Annotated[
        Service | None, BeforeValidator(_service, json_schema_input_type=bool | Service | None)
    ] = None
    """Makes the role run until cancelled, behind a stable address. `true` takes the defaults."""


def with_defaults(data: dict[str, Any]) -> dict[str, Any]:
    """For a job's fields as they were written, once it has `roles`."""
    roles = data["roles"].values() if isinstance(data["roles"], Mapping) else ()
    stated = (
        r.get("service") if isinstance(r, Mapping) else getattr(r, "service", None) for r in roles
    )
    if data.get("preemptible") is None and not all(map(_is_no, stated)):
        return data | {"preemptible": False}
    return data


def check(spec: JobSpec) -> None:
    if all(role.service is None for role in spec.roles.values()):
        return
    listening: dict[int, str] = {}
    for name, role in spec.roles.items():
        if role.service is None:
            message = (
                "a job's roles are all services or none; add `service: true`, or split the job"
            )
            raise FieldError(("roles", name), message)
        _check_role(name, role, role.service)
        if (port := role.service.listen) and listening.setdefault(port, name) != name:
            message = f"role {listening[port]} listens on {port} too"
            raise FieldError(("roles", name, "service", "listen"), message)
    for at, owner in [((), spec), *((("roles", name), role) for name, role in spec.roles.items())]:
        for field in _FOR_JOBS_THAT_END:
            stated = getattr(owner, field, None)
            if stated and (field, str(stated).lower()) != ("framework", "celeborn"):
                message = "does not go with `service`, whose tasks each restart alone, for ever"
                raise FieldError((*at, field), message)


def _check_role(name: str, role: Role, service: Service) -> None:
    at, replicas = ("roles", name, "service"), role.replicas
    if replicas.elastic:
        message = "a service has a fixed number of tasks; `muster scale` changes it"
        raise FieldError(("roles", name, "replicas"), message)
    if service.port is not None and service.port not in role.ports:
        hint = suggestion(service.port, role.ports)
        raise FieldError((*at, "port"), f"the role has no port {quoted(service.port)}; {hint}")
    if not role.ports and (service.listen or service.health.path):
        field = "listen" if service.listen else "health"
        raise FieldError((*at, field), "needs a port; add `ports: [http]` to the role")
    if (service.min_available or 0) > replicas.max:
        message = f"is more than the role's `replicas` ({replicas.max})"
        raise FieldError((*at, "min_available"), message)
