"""Puts the application together."""

from __future__ import annotations

from fastapi import FastAPI

from muster._version import __version__
from muster.api.auth import login
from muster.api.auth.audit_middleware import AuditMiddleware
from muster.api.auth.middleware import AuthMiddleware
from muster.api.auth.services import AuthServices
from muster.api.compat import gateway, tes
from muster.api.context import Context
from muster.api.errors import ERROR_REPLIES, handle_errors
from muster.api.routes import (
    audit,
    batches,
    best_time,
    clusters,
    exec,
    health,
    job_actions,
    job_files,
    jobs,
    links,
    metrics,
    occupancy,
    overview,
    queues,
    secrets,
    services,
    states,
    tokens,
    usage,
    usage_overview,
    workflows,
)
from muster.web import site


def create_app(context: Context, auth: AuthServices, *, probed: bool) -> FastAPI:
    """If `probed`, its health can be asked for without a token."""
    app = FastAPI(
        title="Muster",
        summary="Queue, schedule and run batch and distributed AI jobs.",
        version=__version__,
        openapi_url="/v1/openapi.json",
        docs_url=None,  # these pages load scripts from other sites
        redoc_url=None,
        separate_input_output_schemas=False,
        generate_unique_id_function=lambda route: route.name,
    )
    app.state.context, app.state.auth = context, auth
    for part in (
        jobs,
        batches,
        states,
        job_actions,
        exec,
        links,
        overview,
        clusters,
        workflows,
        secrets,
        services,
        tokens,
        audit,
        usage,
        job_files,
        queues,
        occupancy,
        best_time,
        usage_overview,
    ):
        app.include_router(part.router, prefix="/v1", responses=ERROR_REPLIES)
    app.include_router(health.router, prefix="/v1", responses=ERROR_REPLIES)
    app.include_router(metrics.router, responses=ERROR_REPLIES)
    app.include_router(tes.router, responses=ERROR_REPLIES)
    app.include_router(health.probes)
    app.include_router(login.router)
    app.include_router(site.router)
    app.add_middleware(AuditMiddleware, auth=auth)
    app.add_middleware(AuthMiddleware, auth=auth, probed=probed)
    gateway.add_to(app)
    app.add_middleware(metrics.Metered)
    handle_errors(app)
    return app
