"""Keeps Python's collector of cycles from walking through a million jobs again and again.

A full collection stops every thread, also the one that renews the lease. So with many jobs it is
never automatic, and the lease is first extended to cover it.
"""

from __future__ import annotations

import gc
import itertools
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from muster.model.errors import MusterError
from muster.model.ha import Fence

_MANY_JOBS = 5000
_FULL_EVERY = 500  # collections of the middle generation
_NEVER = 2**31 - 1
_SECONDS_PER_BLOCK = 1e-6  # some ten times what a full collection takes

_rebuilds = itertools.count()


def collect_seldom(jobs: int = 0) -> None:
    """Most objects live for one iteration, and a job's are freed at its end by their counts alone.

    With many jobs an iteration is large, and a collection would walk all that it has made.
    """
    gc.set_threshold(*((100_000, 2, _NEVER) if jobs > _MANY_JOBS else (20_000, 10, _FULL_EVERY)))


def collect_if_due(fence: Fence) -> None:
    if gc.get_count()[2] > _FULL_EVERY:
        collect(fence)


def collect(fence: Fence) -> None:
    with suppress(MusterError):  # with no database it can wait
        fence.extend(sys.getallocatedblocks() * _SECONDS_PER_BLOCK)
        gc.collect()


@contextmanager
def rebuilding(fence: Fence) -> Iterator[None]:
    """What is made meanwhile goes to the oldest generation, without a walk through the others."""
    if next(_rebuilds):
        collect(fence)  # earlier engines, which would otherwise pile up there
    gc.disable()
    try:
        yield
        gc.freeze()
        gc.unfreeze()
    finally:
        gc.enable()
