"""The routes of the Batch Processing Gateway. `muster.protocols.gateway` translates."""

from __future__ import annotations

from fastapi import FastAPI

from muster.api.compat.gateway import listing, logs, submissions, uploads
from muster.api.compat.gateway.common import BASE
from muster.api.compat.gateway.errors import ERROR_REPLIES, GatewayErrors


def add_to(app: FastAPI) -> None:
    """After the middleware that signs requests in, so that its refusals are reworded too."""
    for part in (listing, submissions, logs, uploads):
        app.include_router(part.router, prefix=BASE, tags=["gateway"], responses=ERROR_REPLIES)
    app.add_middleware(GatewayErrors)
