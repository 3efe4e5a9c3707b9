"""Keeps peers that listen on every address off this machine's network."""

from __future__ import annotations

import os
import shutil
import sys

_CONFINED = "MUSTER_BENCHMARK_CONFINED"


def can_confine() -> bool:
    return os.geteuid() == 0 and all(map(shutil.which, ("unshare", "ip")))


def confine() -> None:
    """Start this program again in a network namespace of its own, if that can be done."""
    if can_confine() and not os.environ.get(_CONFINED):
        inside = 'ip link set lo up && ip addr add 127.0.0.2/8 dev lo && exec "$@"'
        again = ["unshare", "--net", "sh", "-c", inside, "-", sys.executable, *sys.argv]
        os.execvpe("unshare", again, os.environ | {_CONFINED: "1"})
