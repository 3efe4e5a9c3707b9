"""The pages that a browser sees while it signs in."""

from __future__ import annotations

import secrets
from html import escape

from fastapi.responses import HTMLResponse

_STYLE = (
    ":root{color-scheme:light dark}"
    "body{font:1rem/1.5 system-ui,sans-serif;max-width:36rem;margin:20vh auto;padding:0 1rem}"
    "code{display:block;padding:1rem;border:1px solid;overflow-wrap:anywhere;user-select:all}"
)
_STORE_AND_REDIRECT = (
    "const {half, next} = document.querySelector('main').dataset;"
    "localStorage.setItem('muster.session', half); location.replace(next);"
)


def problem(message: str, status: int) -> HTMLResponse:
    body = f'<main><h1>Not signed in</h1><p>{escape(message)}</p><a href="/">Muster</a></main>'
    return _page(body, status)


def code_to_paste(user: str, code: str) -> HTMLResponse:
    return _page(
        f"<main><h1>Sign in as {escape(user)}</h1><p>Paste this code where you ran "
        f"<kbd>muster login</kbd>. Give it to nobody else.</p><code>{escape(code)}</code></main>"
    )


def store_session(half: str, next_path: str) -> HTMLResponse:
    """Puts a session's header half in localStorage, which only this origin can read."""
    data = f'data-half="{escape(half)}" data-next="{escape(next_path)}"'
    return _page(f"<main {data}><noscript>Muster needs JavaScript.</noscript></main>", script=True)


def _page(body: str, status: int = 200, *, script: bool = False) -> HTMLResponse:
    nonce = secrets.token_hex(16)
    html = (
        '<!doctype html><html lang="en"><meta charset="utf-8"><title>Muster</title>'
        '<meta name="viewport" content="width=device-width"><link rel="icon" href="data:,">'
        f'<style nonce="{nonce}">{_STYLE}</style>{body}'
    ) + (f'<script nonce="{nonce}">{_STORE_AND_REDIRECT}</script>' if script else "")
    policy = f"default-src 'nonce-{nonce}'; img-src data:; frame-ancestors 'none'"
    headers = {
        "Content-Security-Policy": policy,
        "Cache-Control": "no-store",
        "Referrer-Policy": "no-referrer",
    }
    return HTMLResponse(html, status, headers)
