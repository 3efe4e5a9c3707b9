"""The program that each container runs: a zip file for any Python from 3.11 on."""

from __future__ import annotations

import io
import zipfile
from functools import cache
from importlib.resources import files
from pathlib import Path

_MAIN = """\
import sys
from muster.backends.yarn.container.main import main
sys.exit(main())
"""
_PACKAGES = ("", "model/", "backends/", "backends/yarn/")  # without what their own files import
_SOURCES = (
    "model/errors.py", "model/units.py", "staging/*.py", "backends/yarn/container/*.py",
    "backends/yarn/layout.py", "backends/yarn/rest.py", "backends/yarn/webhdfs.py",
)  # fmt: skip


@cache
def bundle() -> bytes:
    own, fsspec = (Path(str(files(package))) for package in ("muster", "fsspec"))
    contents = {"__main__.py": _MAIN.encode()}
    contents |= {f"muster/{package}__init__.py": b"" for package in _PACKAGES}
    for root, pattern in (*((own, each) for each in _SOURCES), (fsspec, "**/*.py")):
        contents |= {str(p.relative_to(root.parent)): p.read_bytes() for p in root.glob(pattern)}
    with zipfile.ZipFile(packed := io.BytesIO(), "w") as archive:
        for name, content in sorted(contents.items()):  # with no dates, so it is always the same
            archive.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED)
    return packed.getvalue()
