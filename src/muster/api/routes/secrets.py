"""The routes for the caller's secrets. Values go in, and never come out."""

from __future__ import annotations

from asyncio import to_thread
from typing import Annotated, Any

from fastapi import APIRouter, Body

from muster.api.auth import audit_middleware
from muster.api.auth.authorization import SignedIn
from muster.api.context import ContextDep
from muster.api.requests import StrictRoute
from muster.model.errors import InvalidInput
from muster.model.secrets import SecretInfo

router = APIRouter(prefix="/secrets", tags=["secrets"], route_class=StrictRoute)

_FIELDS = ("name", "value")
_SCHEMA: dict[str, Any] = {
    "type": "object",
    "properties": {"name": {"type": "string"}, "value": {"type": "string", "writeOnly": True}},
    "required": list(_FIELDS),
}


@router.get("")
async def list_secrets(context: ContextDep, caller: SignedIn) -> list[SecretInfo]:
    """The names of the caller's secrets."""
    return await to_thread(context.backends.services.secrets.listed, caller.user)


@router.put("")
async def put_secret(
    context: ContextDep,
    caller: SignedIn,
    secret: Annotated[Any, Body(json_schema_extra=_SCHEMA)] = None,
) -> SecretInfo:
    """Add a secret, or replace the one with this name."""
    # Checked here and not by a model, whose errors would quote what was sent.
    fields = secret if isinstance(secret, dict) else {}
    if fields.keys() != set(_FIELDS) or not all(isinstance(v, str) for v in fields.values()):
        raise InvalidInput.at((), "send the fields `name` and `value`, both as text")
    put = context.backends.services.secrets.put
    stored = await to_thread(put, caller.user, fields["name"], fields["value"])
    audit_middleware.annotate(stored.name)
    return stored


@router.delete("/{name}", status_code=204)
async def remove_secret(name: str, context: ContextDep, caller: SignedIn) -> None:
    """Delete a secret. Running tasks keep the value that they started with."""
    await to_thread(context.backends.services.secrets.remove, caller.user, name)
