"""The hosts that a shared server may contact for users, and the ports that they may open."""

from __future__ import annotations

import re
from dataclasses import dataclass

from muster.model.errors import Refused, quoted
from muster.model.job.resolved import ResolvedJob

_HOST = r"[a-z0-9_-]+(?:\.[a-z0-9_-]+)*|\[[0-9a-f:]+\]"
_PATTERN = re.compile(rf"((?:\*\.)?(?:{_HOST}))(?::([0-9]{{1,5}}))?")
# Narrow, so that no HTTP client can find another host in it than we do.
_URL = re.compile(
    rf"(https?)://(?:[\w.~%:-]+@)?({_HOST})(?::([0-9]{{1,5}}))?(?:[/?].*)?", re.ASCII | re.I
)
_DEFAULT_PORTS = {"http": 80, "https": 443}


@dataclass(frozen=True, slots=True)
class Destination:
    host: str  # `*.example.org` is every name below that one
    port: int | None  # None is the default port of HTTP or HTTPS

    def includes(self, url: str) -> bool:
        if not (found := _URL.fullmatch(url)):
            return False
        host, default_port = found[2].lower(), _DEFAULT_PORTS[found[1].lower()]
        named = host.endswith(self.host[1:]) if self.host.startswith("*") else host == self.host
        return named and int(found[3] or default_port) == (self.port or default_port)


@dataclass(frozen=True, slots=True)
class EgressPolicy:
    operator: str  # this user's jobs are exempt
    destinations: tuple[Destination, ...] = ()
    service_ports: range = range(0)

    def allows(self, user: str, url: str) -> bool:
        return user == self.operator or any(each.includes(url) for each in self.destinations)

    def check(self, user: str, spec: ResolvedJob) -> None:
        if user == self.operator:
            return
        if spec.alerts and not self.allows(user, spec.alerts):
            fix = "its operator can add the host to MUSTER_OUTBOUND_HOSTS"
            raise Refused.at(("alerts",), f"this server does not post to that address; {fix}")
        for name, role in spec.roles.items():
            service, ports = role.service, self.service_ports
            chosen = service and (service.listen or service.host != "127.0.0.1")
            if service and chosen and service.listen not in ports:
                field = "listen" if service.listen or ports else "host"
                raise Refused.at(("roles", name, "service", field), _ports_hint(ports))


def parse_destinations(text: str) -> tuple[Destination, ...]:
    found = []
    for word in text.lower().replace(",", " ").split():
        if not (match := _PATTERN.fullmatch(word)):
            forms = "hooks.example.org, *.example.org or minio.example.org:9000"
            raise ValueError(f"{quoted(word)} is not a host; write {forms}")
        found.append(Destination(match[1], int(match[2]) if match[2] else None))
    return tuple(found)


def parse_ports(text: str) -> range:
    if match := re.fullmatch(r"([0-9]{1,5})(?:\s*-\s*([0-9]{1,5}))?", text):
        first, last = int(match[1]), int(match[2] or match[1])
        if 1 <= first <= last <= 65535:
            return range(first, last + 1)
    raise ValueError(f"{quoted(text)} is no range of ports; write it like 9000-9099")


def _ports_hint(ports: range) -> str:
    if ports:
        return f"on this server, a chosen address needs a `listen` from {ports[0]} to {ports[-1]}"
    return "this server opens no ports for users; its operator can set MUSTER_SERVICE_PORTS"
