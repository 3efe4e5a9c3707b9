"""Where browsers find links, for a server that is not on their machine."""

from __future__ import annotations

import hmac
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Self

from muster.model.errors import InvalidInput, Problem, quoted

_URL = re.compile(r"https?://\*(\.[a-z0-9-]+)+(:[0-9]{1,5})?")


@dataclass(frozen=True, slots=True)
class LinkSettings:
    url: str = ""  # with * for a link's own part of the host name
    port: int = 0  # the proxy's own
    shared_port: int = 0  # a shared server's port, which relays to the proxy
    key: bytes | None = field(default=None, repr=False)  # None for a random one

    def shared(self, token: str) -> Self:
        """Every replica derives the same key, so that links survive a failover."""
        key = hmac.digest(token.encode(), b"links", "sha256")
        return replace(self, port=0, shared_port=self.port, key=key)

    @classmethod
    def read(cls, environment: Mapping[str, str]) -> Self:
        url = environment.get("MUSTER_LINKS_URL", "").strip().rstrip("/").lower()
        port = environment.get("MUSTER_LINKS_PORT", "").strip() or "0"
        if url and not _URL.fullmatch(url):
            message = f"{quoted(url)} is not an address like https://*.links.example.org"
            raise InvalidInput(Problem(message, source="MUSTER_LINKS_URL"))
        if not re.fullmatch("[0-9]{1,5}", port) or int(port) > 65535:
            message = f"{quoted(port)} is not a port; give a number up to 65535"
            raise InvalidInput(Problem(message, source="MUSTER_LINKS_PORT"))
        if url and not int(port):
            message = "set this too, to the port that MUSTER_LINKS_URL leads to"
            raise InvalidInput(Problem(message, source="MUSTER_LINKS_PORT"))
        return cls(url, int(port))
