"""A job's code as one file: a line of JSON with names and sizes, and then the contents.

Every submission writes one and every start reads one, which with tar would take ten times as long.
"""

from __future__ import annotations

import json
import os
from pathlib import Path
from typing import BinaryIO

from muster.local_code.languages import SUFFIXES
from muster.local_code.search import Code
from muster.model.job.code_limits import MAX_SNAPSHOT_SIZE

_GZIP = b"\x1f\x8b"


def pack(code: Code) -> bytes:
    """The same files give the same bytes, so they are uploaded once."""
    files = dict(sorted(code.files.items()))
    sizes = {path: len(content) for path, content in files.items()}
    header = {"directory": code.directory, "partial": code.is_partial, "files": sizes}
    return b"".join([json.dumps(header).encode(), b"\n", *files.values()])


def is_for_pods(file: BinaryIO) -> bool:
    start = file.read(2)
    file.seek(0)
    return start == _GZIP


def unpack(file: BinaryIO, directory: str) -> Code:
    """Or raise ValueError. A workflow that also has pods brings their snapshot of `directory`."""
    try:
        code = _from_tar(file, directory) if is_for_pods(file) else _from_own(file)
        if all(path == os.path.normpath(path) and path[0] == "/" for path in code.files):
            return code
    except (ValueError, LookupError, TypeError, AttributeError, EOFError, RecursionError):
        pass
    raise ValueError("the snapshot of its code is damaged; submit it again")


def _from_own(file: BinaryIO) -> Code:
    header = json.loads(file.readline())
    code = Code(header["directory"], is_partial=header["partial"])
    for path, size in header["files"].items():
        code.files[path] = content = file.read(min(size, MAX_SNAPSHOT_SIZE))
        if len(content) != size:
            raise EOFError
    return code


def _from_tar(file: BinaryIO, directory: str) -> Code:
    import gzip
    import io
    import tarfile
    import zlib

    code = Code(directory)
    try:
        unzipped = gzip.GzipFile(fileobj=file).read(2 * MAX_SNAPSHOT_SIZE)
        with tarfile.open(fileobj=io.BytesIO(unzipped), mode="r:") as tar:
            for entry in tar:
                content = unzipped[entry.offset_data : entry.offset_data + entry.size]
                is_script = entry.mode & 0o100 and content.startswith(b"#!")
                if entry.isfile() and (is_script or entry.name.endswith(SUFFIXES)):
                    code.files[str(Path(directory, entry.name))] = content
    except (tarfile.TarError, gzip.BadGzipFile, zlib.error) as error:
        raise ValueError from error
    return code
