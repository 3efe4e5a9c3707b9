"""Builds the FastAPI application from its routes and middleware."""

from __future__ import annotations

from fastapi import FastAPI

from muster._version import __version__
from muster.api.auth import login
from muster.api.auth.audit_middleware import AuditMiddleware
from muster.api.auth.middleware import AuthMiddleware
from muster.api.auth.services import AuthServices
from muster.api.compat import gateway, tes
from muster.api.compat.gateway_errors import GatewayErrors
from muster.api.context import Context
from muster.api.errors import ERROR_REPLIES, handle_errors
from muster.api.routes import (
    access,
    clusters,
    exec,
    job_actions,
    job_files,
    jobs,
    links,
    logs,
    metrics,
    nodes,
    queues,
    secrets,
    server,
    services,
    studies,
    usage,
    workflows,
)
from muster.web import site


def create_app(context: Context, auth: AuthServices, *, probed: bool) -> FastAPI:
    """With `probed`, the liveness and readiness probes need no token."""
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
    job_routes = jobs, logs, studies, job_actions, job_files, exec, links, workflows, services
    for module in (*job_routes, queues, nodes, clusters, usage, secrets, access, server):
        app.include_router(module.router, prefix="/v1", responses=ERROR_REPLIES)
    app.include_router(metrics.router, responses=ERROR_REPLIES)
    app.include_router(tes.router, responses=ERROR_REPLIES)
    app.include_router(gateway.router)
    app.include_router(server.probes)
    app.include_router(login.router)
    app.include_router(site.router)
    app.add_middleware(AuditMiddleware, auth=auth)
    app.add_middleware(AuthMiddleware, auth=auth, probed=probed)
    app.add_middleware(GatewayErrors)  # outside authentication, so that it rewords a 401 too
    app.add_middleware(metrics.MetricsMiddleware)
    handle_errors(app)
    return app
