"""Where an uploaded file goes."""

from __future__ import annotations

import re
from urllib.parse import quote

from muster.model.errors import InvalidInput, quoted
from muster.protocols.gateway.settings import GatewaySettings

_NAME = re.compile(r"(?!\.\.?$)[A-Za-z0-9._+=@()-]{1,200}")
_MAX_DEPTH = 16


def upload_directory(settings: GatewaySettings, user: str, folder: str, name: str) -> str:
    """Each user has a prefix, so that nobody can replace code that another is about to run."""
    parts = [part for part in folder.split("/") if part]
    if len(parts) > _MAX_DEPTH:
        raise InvalidInput.at(("folder",), f"may be at most {_MAX_DEPTH} deep")
    for field, part in (("name", name), *(("folder", part) for part in parts)):
        if not _NAME.fullmatch(part):
            problem = f"{quoted(part)} is not allowed; use letters, digits and . _ - + = @ ( )"
            raise InvalidInput.at((field,), problem)
    bucket = settings.s3Bucket.rstrip("/")
    root = bucket if "://" in bucket or bucket.startswith("/") else f"s3a://{bucket}"
    own = quote(user, safe="@").replace("%", "=")  # Spark would decode a '%'
    own = own if own.strip(".") else own.replace(".", "=2E")
    return "/".join(filter(None, [root, settings.s3Folder.strip("/"), own, *parts]))
