"""Remembers the secrets that a pod was given, so that any server can keep them out of its log."""

from __future__ import annotations

import json
from collections.abc import Iterable
from pathlib import Path

from muster.home import write_private
from muster.model.secrets import Mask

_FILE = "secrets"  # in the attempt's directory, until its end has been stored


def remember(attempt_dir: Path, values: Iterable[str]) -> None:
    attempt_dir.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    attempt_dir.mkdir(mode=0o700, exist_ok=True)
    write_private(attempt_dir / _FILE, json.dumps(list(values)).encode())


def knows(attempt_dir: Path) -> bool:
    return (attempt_dir / _FILE).exists()


def mask_of(attempt_dir: Path) -> Mask:
    try:
        return Mask(json.loads((attempt_dir / _FILE).read_bytes()))
    except FileNotFoundError:
        return Mask(())


def forget(attempt_dir: Path) -> None:
    (attempt_dir / _FILE).unlink(missing_ok=True)
