"""Gives errors the gateway's shape, wherever they were raised."""

from __future__ import annotations

import json
from dataclasses import asdict, dataclass
from typing import Any

from starlette.datastructures import Headers
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

BASE = "/skatev2"


@dataclass(frozen=True, slots=True)
class GatewayError:
    code: int | str  # text only for 401
    message: str


ERROR_REPLIES: dict[int | str, dict[str, Any]] = {
    kind: {"model": GatewayError} for kind in ("4XX", "5XX")
}


class GatewayErrors:
    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if not scope.get("path", "").startswith(f"{BASE}/"):
            await self._app(scope, receive, send)
            return
        head: Message = {}

        async def reworded(message: Message) -> None:
            if message["type"] == "http.response.start" and message["status"] >= 400:
                head.update(message)
            elif head:  # an error's body comes in one piece
                await _reply(head, message["body"])(scope, receive, send)
            else:
                await send(message)

        await self._app(scope, receive, reworded)


def _reply(head: Message, body: bytes) -> Response:
    status = 400 if head["status"] == 422 else head["status"]
    headers = {k: v for k, v in Headers(raw=head["headers"]).items() if k != "content-length"}
    error = GatewayError(status, json.loads(body)["message"])
    if status == 401:
        error = GatewayError("401", "HTTP 401 Unauthorized. Send a Muster token as the password.")
        headers["www-authenticate"] = 'Basic realm="bpg"'
    return Response(json.dumps(asdict(error)), status, headers)
