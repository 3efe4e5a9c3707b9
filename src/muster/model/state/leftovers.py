"""How an attempt's message tells of processes that were still running when its command ended."""

from __future__ import annotations

import re
from collections.abc import Sequence

from muster.model.units import counted

_MAX_NAMES = 3
_NOTE = re.compile(r" \((left [0-9,]+ background process(?:es)? to be killed: [^()]*)\)")


def with_note(message: str, names: Sequence[str]) -> str:
    """`names` has one for each process."""
    if not names:
        return message
    shown = sorted({re.sub(r"[^\w.+-]", "?", name[:32]) for name in names})
    listed = ", ".join(shown[:_MAX_NAMES]) + ", ..." * (len(shown) > _MAX_NAMES)
    processes = counted(len(names), "background process", "background processes")
    return f"{message} (left {processes} to be killed: {listed})"


def note_in(message: str) -> str | None:
    found = _NOTE.search(message)
    return found[1] if found else None
