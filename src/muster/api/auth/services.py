"""A server's authenticator, rate limiter, audit recorder and identity provider."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING, Annotated, TypeVar

from fastapi import Depends, Request

from muster.api.auth.audit_middleware import AuditRecorder
from muster.api.auth.authenticator import Authenticator
from muster.api.auth.rate_limit import RateLimiter
from muster.model.auth.settings import AccessSettings
from muster.model.errors import NotFound
from muster.model.state.job import Submitter
from muster.store import Store

if TYPE_CHECKING:
    from muster.api.auth.oidc import OidcProvider

T = TypeVar("T")

_MAX_PROVIDER_CALLS = 2


class AuthServices:
    def __init__(
        self,
        store: Store,
        settings: AccessSettings,
        token: str,
        operator: Submitter,
        *,
        private: bool,
        alone: bool,
    ) -> None:
        """`token` is the operator's. A server is `alone` if it has no other replicas."""
        self.settings = settings
        self.oidc = None if private else settings.oidc
        self.authenticator = Authenticator(store, token, operator, private=private, alone=alone)
        self.recorder = AuditRecorder(store.audit, settings.audit_retention)
        self.rate_limiter = RateLimiter(settings.rate_limit) if settings.rate_limit else None
        self._provider_slots = asyncio.Semaphore(_MAX_PROVIDER_CALLS)

    async def call_provider(self, call: Callable[[OidcProvider], T]) -> T:
        """Bounded, since anyone can trigger a call, and a slow provider would take every thread."""
        async with self._provider_slots:
            return await asyncio.to_thread(lambda: call(self._provider))

    @cached_property
    def _provider(self) -> OidcProvider:
        from muster.api.auth.oidc import OidcProvider  # slow to import, and most servers have none

        if self.oidc is None:
            raise NotFound("this server has no identity provider; sign in with a token")
        return OidcProvider(self.oidc)


async def _auth(request: Request) -> AuthServices:
    auth: AuthServices = request.app.state.auth
    return auth


AuthDep = Annotated[AuthServices, Depends(_auth)]
