"""All that a server has for letting people in."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING, Annotated, TypeVar

from fastapi import Depends, Request

from muster.api.auth.audit_middleware import Recorder
from muster.api.auth.authenticator import Authenticator
from muster.api.auth.rate_limit import RateLimiter
from muster.model.auth.settings import AccessSettings
from muster.model.errors import NotFound
from muster.model.state.job import Submitter
from muster.store import Store

if TYPE_CHECKING:
    from muster.api.auth.oidc import Provider

T = TypeVar("T")

_SIGN_INS_AT_ONCE = 2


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
        self.gate = Authenticator(store, token, operator, private=private, alone=alone)
        self.recorder = Recorder(store.audit, settings.audit_retention)
        self.throttle = RateLimiter(settings.rate_limit) if settings.rate_limit else None
        self._sign_ins = asyncio.Semaphore(_SIGN_INS_AT_ONCE)

    async def ask_provider(self, question: Callable[[Provider], T]) -> T:
        """Anyone can make us ask, and a slow provider must not take every thread."""
        async with self._sign_ins:
            return await asyncio.to_thread(lambda: question(self._provider))

    @cached_property
    def _provider(self) -> Provider:
        from muster.api.auth.oidc import Provider  # slow to import, and most servers have none

        if self.oidc is None:
            raise NotFound("this server has no identity provider; sign in with a token")
        return Provider(self.oidc)


async def _auth(request: Request) -> AuthServices:
    auth: AuthServices = request.app.state.auth
    return auth


AuthDep = Annotated[AuthServices, Depends(_auth)]
