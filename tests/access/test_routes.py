"""No route lacks a check."""

from fastapi.routing import iter_route_contexts

from muster.api import create_app
from muster.api.auth.authorization import SignedIn
from muster.api.auth.middleware import PROBES, is_public
from tests.support.routes import CHECKS, JOB_CHECKS, application, operations

# All that is not in the document. Only the document itself needs a token.
UNLISTED = {
    "/v1/openapi.json",
    *PROBES,
    *("/", "/ui", "/ui/{view}", "/ui/static/{version}/{name}"),
    *(f"/auth/{step}" for step in ("options", "token", "login", "callback", "enter")),
}


def unchecked(app):
    """A route about a job needs a check on that job, and none may lie where no token is asked."""
    return [
        f"{route.method} {route.path}"
        for route in operations(app)
        if is_public(route.path)
        or not route.checks & (JOB_CHECKS if "{job}" in route.path else CHECKS)
    ]


def test_every_route_in_the_document_has_a_check():
    assert unchecked(application()) == [], "take a parameter from muster.api.auth.authorization"


def test_no_other_route_hides_from_the_document():
    paths = {route.path_format for route in iter_route_contexts(application().routes)}

    assert paths - {route.path for route in operations()} == UNLISTED


def test_a_route_without_a_check_would_be_found():
    app = create_app(None, None, probed=True)

    @app.get("/v1/forgotten")
    def forgotten(): ...

    @app.get("/v1/jobs/{job}/too-weak")
    def too_weak(job: str, _: SignedIn): ...

    assert unchecked(app) == ["GET /v1/forgotten", "GET /v1/jobs/{job}/too-weak"]
