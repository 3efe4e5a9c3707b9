"""Puts code in a cluster's object storage, so that it need not pass through the API server."""

from __future__ import annotations

import asyncio
import hashlib
import logging
import threading
import time
from concurrent.futures import Future
from pathlib import Path
from typing import BinaryIO

from muster.backends.kubernetes.pods.init_containers import CodeLink

_LINK_LIFE = 2 * 3600  # well past the longest that a pod may take to start
_REUSE_FOR = 300.0  # then it is looked for again, since the bucket's own rules may have removed it
_SIGNING = {"signature_version": "s3v4"}  # for links, botocore still defaults to a retired kind
_TIMEOUT = 30.0
_SLOWEST_RATE = 1_000_000  # bytes a second

logger = logging.getLogger(__name__)


class CodeUploads:
    """Lives on the cluster's event loop. The pods of a job or an array share one upload."""

    def __init__(self) -> None:
        self._links: dict[tuple[str, Path], tuple[float, asyncio.Task[CodeLink | str]]] = {}

    async def link(self, store: str, code: Path) -> CodeLink | str:
        """Where a pod can fetch this snapshot, or else why it cannot."""
        now = time.monotonic()
        while self._links and self._links[oldest := next(iter(self._links))][0] < now:
            del self._links[oldest]
        if (store, code) not in self._links:
            self._links[store, code] = now + _REUSE_FOR, asyncio.create_task(_upload(store, code))
        return await asyncio.shield(self._links[store, code][1])


async def _upload(store: str, code: Path) -> CodeLink | str:
    try:
        return await _in_background(store, code)
    except Exception as error:  # the API server can still carry it
        problem = str(error) or f"cannot put code in {store}: it did not answer in time"
        logger.warning("%s", problem)
        return problem


async def _in_background(store: str, code: Path) -> CodeLink:
    """On a thread that nothing joins, so that storage which hangs cannot hold up a shutdown."""
    done: Future[CodeLink] = Future()
    done.set_running_or_notify_cancel()

    def work() -> None:
        try:
            with code.open("rb") as file:
                done.set_result(put(store, file))
        except Exception as error:
            done.set_exception(error)

    patience = _TIMEOUT + code.stat().st_size / _SLOWEST_RATE
    threading.Thread(target=work, name="code-upload", daemon=True).start()
    return await asyncio.wait_for(asyncio.wrap_future(done), patience)


def put(store: str, snapshot: BinaryIO) -> CodeLink:
    """Uploads it unless it is there. Raises StorageError."""
    from muster.staging.storage import Location, storage_errors  # fsspec is slow to import

    digest = hashlib.file_digest(snapshot, "sha256").hexdigest()  # type: ignore[call-overload]
    size = snapshot.tell()
    with storage_errors(f"put code in {store}"):
        place = Location(f"{store.rstrip('/')}/{digest}.tgz", config_kwargs=_SIGNING)
        try:
            is_there = place.sizes() == {"": size}
        except (FileNotFoundError, PermissionError):  # S3 says the second to who may not list
            is_there = False
        if not is_there:
            snapshot.seek(0)
            place.store("", snapshot, lambda _: None)
        return CodeLink(place.signed_url(_LINK_LIFE), digest)
