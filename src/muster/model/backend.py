"""What the rest of Muster may know of a backend: its name, and what it can do."""

from __future__ import annotations

from dataclasses import dataclass

LOCAL_BACKEND = "local"  # the server's own machine, real or simulated; a cluster's has its name


@dataclass(frozen=True, slots=True, kw_only=True)
class Capabilities:
    places_tasks: bool = False  # it chooses their nodes itself; otherwise Muster does
    shares_directory: bool = False  # tasks run in the directory that they were submitted from
    needs_image: bool = False  # each task runs in a container of its job's image
    own_network: bool = False  # each task has an address of its own, and no loopback in common
    ships_code: bool = False  # tasks run in a snapshot of the submitter's directory
    can_exec: bool = False  # a command can be run beside a task
