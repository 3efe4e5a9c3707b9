"""Keeps Python's collector of cycles from walking through a million jobs again and again."""

from __future__ import annotations

import gc
import itertools
from collections.abc import Iterator
from contextlib import contextmanager

_MANY_JOBS = 5000

_rebuilds = itertools.count()


def collect_seldom(jobs: int = 0) -> None:
    """Most objects live for one iteration, and a job's are freed at its end by their counts alone.

    With many jobs an iteration is large, and a collection would walk all that it has made.
    """
    gc.set_threshold(*((100_000, 2, 500) if jobs > _MANY_JOBS else (20_000, 10, 500)))


@contextmanager
def rebuilding() -> Iterator[None]:
    """What is made meanwhile goes to the oldest generation, without a walk through the others."""
    if next(_rebuilds):
        gc.collect()  # earlier engines, which would otherwise pile up there
    gc.disable()
    try:
        yield
        gc.freeze()
        gc.unfreeze()
    finally:
        gc.enable()
