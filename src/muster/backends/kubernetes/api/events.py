"""Events, which `kubectl describe` shows."""

from __future__ import annotations

import logging
import uuid
from datetime import UTC, datetime

from muster.backends.kubernetes.api.client import Client
from muster.backends.kubernetes.api.errors import ApiError
from muster.backends.kubernetes.api.objects import Object

_WARNINGS = ("FailedScheduling", "Failed", "Refused")

logger = logging.getLogger(__name__)


def now() -> str:
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


async def post_event(
    client: Client, about: Object, reason: str, message: str, kind: tuple[str, str] = ("v1", "Pod")
) -> None:
    """`kind` is the API version and the kind of the object."""
    meta = about.metadata
    subject = {"name": meta.name, "namespace": meta.namespace, "uid": meta.uid}
    event = {
        "metadata": {"name": f"{meta.name[:200].rstrip('.-')}.{uuid.uuid4().hex[:16]}"},
        "involvedObject": {"apiVersion": kind[0], "kind": kind[1], **subject},
        "type": "Warning" if reason in _WARNINGS else "Normal",
        "reason": reason,
        "message": message[:1024],
        "source": {"component": "muster"},
        "firstTimestamp": now(),
        "lastTimestamp": now(),
        "count": 1,
    }
    try:
        await client.call("POST", f"/api/v1/namespaces/{meta.namespace or 'default'}/events", event)
    except ApiError as error:  # work must not wait for the sake of its explanation
        logger.debug("cannot post an event on %s: %s", about.key, error)
