"""The server's settings for sign-in, limits and the audit log, from its environment."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Self, TypeVar
from urllib.parse import urlsplit

from muster.model.auth.egress_policy import Destination, parse_destinations, parse_ports
from muster.model.errors import InvalidInput, Problem, quoted
from muster.model.units import parse_count, parse_duration

T = TypeVar("T")

DAY = 86400.0
LOOPBACK = ("127.0.0.1", "localhost", "::1")


@dataclass(frozen=True, slots=True)
class OidcSettings:
    issuer: str
    client_id: str
    public_url: str  # where browsers reach Muster
    client_secret: str | None = field(default=None, repr=False)
    scopes: str = "openid profile email"
    user_claim: str = "email"
    groups_claim: str = "groups"
    domain: str | None = None  # only NAME@DOMAIN may sign in, as NAME
    trust_email: bool = False  # also where the provider does not say that it has verified it


@dataclass(frozen=True, slots=True)
class AccessSettings:
    oidc: OidcSettings | None = None
    session_lifetime: float = DAY
    token_lifetime: float = 90 * DAY  # the maximum for tokens that users create
    rate_limit: int = 100  # requests a second, for each user; 0 is none
    audit_retention: float = 365 * DAY
    outbound_hosts: tuple[Destination, ...] = ()  # those that the server contacts for users
    service_ports: range = range(0)  # those on which users' services may choose to listen
    lowest_uid: int = 1000  # of the accounts that local tasks may run as

    @classmethod
    def read(cls, environ: Mapping[str, str]) -> Self:
        def setting(name: str, parse: Callable[[str], T], default: T) -> T:
            text = environ.get(f"MUSTER_{name}", "").strip()
            try:
                return parse(text) if text else default
            except ValueError as error:
                raise InvalidInput(Problem(str(error), source=f"MUSTER_{name}")) from None

        def required(name: str, parse: Callable[[str], str]) -> str:
            if value := setting(name, parse, ""):
                return value
            raise InvalidInput(Problem("is needed for OIDC sign-in", source=f"MUSTER_{name}"))

        oidc, defaults = None, cls()
        if any(name.startswith("MUSTER_OIDC_") and value for name, value in environ.items()):
            optional = ("client_secret", "scopes", "user_claim", "groups_claim", "domain")
            given = {name: setting(f"OIDC_{name.upper()}", str, "") for name in optional}
            oidc = OidcSettings(
                required("OIDC_ISSUER", secure_url),
                required("OIDC_CLIENT_ID", str),
                required("PUBLIC_URL", secure_url).rstrip("/"),
                **{name: value for name, value in given.items() if value},
                trust_email=setting("OIDC_TRUST_EMAIL", _true_or_false, False),
            )
        return cls(
            oidc,
            setting("SESSION_LIFETIME", _period, defaults.session_lifetime),
            setting("TOKEN_LIFETIME", _period, defaults.token_lifetime),
            setting("RATE_LIMIT", _non_negative, defaults.rate_limit),
            setting("AUDIT_RETENTION", _period, defaults.audit_retention),
            setting("OUTBOUND_HOSTS", parse_destinations, defaults.outbound_hosts),
            setting("SERVICE_PORTS", parse_ports, defaults.service_ports),
            setting("LOWEST_UID", _non_negative, defaults.lowest_uid),
        )


def secure_url(url: str) -> str:
    parts = urlsplit(url)
    on_loopback = parts.scheme == "http" and parts.hostname in LOOPBACK
    if not (on_loopback or (parts.scheme == "https" and parts.hostname)):
        raise ValueError(f"{quoted(url)} is not an https:// address; only loopback may use http://")
    return url


def _true_or_false(text: str) -> bool:
    if text.lower() not in ("true", "false"):
        raise ValueError("must be true or false")
    return text.lower() == "true"


def _period(text: str) -> float:
    if text.isdecimal():
        raise ValueError(f"give a unit, such as {text}d")
    if not 1 <= (seconds := parse_duration(text)) <= 36500 * DAY:
        raise ValueError("must be from 1s to 36500d")
    return seconds


def _non_negative(text: str) -> int:
    if (count := parse_count(text)) < 0:
        raise ValueError("must be 0 or more")
    return count
