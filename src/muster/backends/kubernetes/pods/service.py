"""A service's address inside its cluster. Kubernetes alone keeps it, whether or not Muster runs."""

from __future__ import annotations

import math

from muster.backends.kubernetes.pods import names
from muster.backends.kubernetes.pods.patching import Manifest
from muster.model.job.resolved import ResolvedRole
from muster.model.state.job import Attempt

# A pod that is being deleted still gets connections until every node has heard of it.
LEAVING_NOTICE = 3
_PORT = "muster-service"


def takes_requests(role: ResolvedRole) -> bool:
    return role.service is not None and bool(role.ports)


def name(job: str, role: str) -> str:
    return f"{job}-{role.lower().replace('_', '-').rstrip('-')}"


def number(role: ResolvedRole) -> int:
    """The Service's port. That of each pod may differ."""
    assert role.service is not None
    return role.service.listen or role.ports[role.service.port_of(role) or ""] or 80


def cluster_service(labels: dict[str, str], role_name: str, role: ResolvedRole) -> Manifest:
    """`labels` are those that all the role's pods have."""
    port = {"port": number(role), "targetPort": _PORT}
    return {
        "apiVersion": "v1",
        "kind": "Service",
        "metadata": {"name": name(labels[names.JOB], role_name), "labels": labels},
        "spec": {"selector": labels, "ports": [port]},
    }


def probed(main: Manifest, attempt: Attempt, role: ResolvedRole) -> Manifest:
    """The main container, with what lets the Service find its port and tell when it is ready."""
    assert role.service is not None
    port, check = attempt.ports[role.service.port_of(role) or ""], role.service.health
    http = {"httpGet": {"port": port, "path": check.path}}
    ask = http if check.path else {"tcpSocket": {"port": port}}
    probe = ask | {
        # Often, so that Kubernetes finds a new pod ready before the old one's notice is up.
        "periodSeconds": 1,
        "timeoutSeconds": math.ceil(check.timeout),
        "failureThreshold": check.failures,
    }
    ports = [*main.get("ports", ()), {"name": _PORT, "containerPort": port}]
    return {"readinessProbe": probe} | main | {"ports": ports}
