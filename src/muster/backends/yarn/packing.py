"""Streams a job's checkpoints out of HDFS as a tar archive."""

from __future__ import annotations

import os
import tarfile
from collections.abc import Iterator

from muster.backends.yarn.webhdfs import WebHdfs
from muster.model.units import MIB
from muster.staging.entries import LINK_SUFFIX, is_bookkeeping

_PIECE = 8 * MIB


def pack(hdfs: WebHdfs, root: str) -> Iterator[bytes]:
    yield from _entries(hdfs, root, "")
    yield bytes(2 * tarfile.BLOCKSIZE)


def _entries(hdfs: WebHdfs, directory: str, prefix: str) -> Iterator[bytes]:
    for name, status in hdfs.listing(directory).items():
        path, entry = (
            f"{directory}/{name}",
            tarfile.TarInfo(prefix + name.removesuffix(LINK_SUFFIX)),
        )
        entry.mtime = status["modificationTime"] // 1000
        if name.endswith(LINK_SUFFIX):
            entry.type, entry.linkname = tarfile.SYMTYPE, os.fsdecode(hdfs.read(path))
            yield entry.tobuf()
        elif is_bookkeeping(name):
            continue
        elif status["type"] == "DIRECTORY":
            yield from _entries(hdfs, path, f"{prefix}{name}/")
        else:
            entry.size, offset = status["length"], 0
            yield entry.tobuf()
            while offset < entry.size:
                if not (piece := hdfs.read(path, offset, min(entry.size - offset, _PIECE))):
                    raise OSError(f"{path} changed while it was read")
                offset += len(piece)
                yield piece
            yield bytes(-entry.size % tarfile.BLOCKSIZE)
