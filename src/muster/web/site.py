"""Serves the web UI. Static paths include a content hash, so browsers can cache them forever."""

from __future__ import annotations

import hashlib
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from fastapi import APIRouter, Response
from fastapi.responses import RedirectResponse

router = APIRouter(include_in_schema=False)

_STATIC = Path(__file__).with_name("static")
_TYPES = {".js": "text/javascript", ".css": "text/css", ".svg": "image/svg+xml"}
# With Trusted Types required and no policy allowed, a script cannot turn text into markup.
_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'; trusted-types 'none'"
)
_HEADERS = {
    "Content-Security-Policy": _POLICY,
    "Cross-Origin-Opener-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-cache",
}
_CACHE_FOREVER = {"Cache-Control": "public, max-age=31536000, immutable"}


@dataclass(frozen=True, slots=True)
class _Site:
    version: str
    files: dict[str, bytes]
    page: str


@router.get("/")
@router.get("/ui")
async def go_to_ui() -> Response:
    return RedirectResponse("/ui/jobs")


@router.get("/ui/static/{version}/{name:path}")
async def get_ui_file(version: str, name: str) -> Response:
    site = _site()
    if name not in site.files:
        return Response("no such file", 404, _HEADERS, "text/plain")
    # During an upgrade, a page of one replica may ask another for its files.
    headers = _HEADERS | _CACHE_FOREVER if version == site.version else _HEADERS
    return Response(site.files[name], 200, headers, _TYPES[Path(name).suffix])


@router.get("/ui/{view:path}")
async def get_ui_page(view: str) -> Response:
    """Every view is the same page, whose script reads the address."""
    return Response(_site().page, 200, _HEADERS, "text/html")


@cache
def _site() -> _Site:
    paths = sorted(path for path in _STATIC.rglob("*") if path.suffix in _TYPES)
    files = {path.relative_to(_STATIC).as_posix(): path.read_bytes() for path in paths}
    files["all.css"] = b"\n".join(files[name] for name in files if name.endswith(".css"))
    version = hashlib.sha256(b"\0".join(files.values())).hexdigest()[:12]
    base = f"/ui/static/{version}"
    # Or the browser would learn of each layer of imports only from the one before.
    preloads = (f'<link rel="modulepreload" href="{base}/{n}">' for n in files if n.endswith(".js"))
    page = (_STATIC / "index.html").read_text()
    return _Site(version, files, page.format(base=base, preloads="\n".join(preloads)))
