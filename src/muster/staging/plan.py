"""What is to be copied for one task, and where the task finds it."""

from __future__ import annotations

import hashlib
import posixpath
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

if TYPE_CHECKING:
    from muster.model.launch import Launch

VARIABLE = re.compile(r"\$\{(\w+)\}")
_MAX_SAVE_INTERVAL = 30.0


@dataclass(frozen=True, slots=True)
class Copy:
    name: str
    location: str  # a path or a URL
    path: str  # where the task has it; the same as `location` for an input that is used in place


@dataclass(frozen=True, slots=True)
class Plan:
    inputs: tuple[Copy, ...] = ()
    outputs: tuple[Copy, ...] = ()
    checkpoints: Copy | None = None
    save_every: float = _MAX_SAVE_INTERVAL

    @classmethod
    def from_fields(cls, fields: Mapping[str, Any]) -> Self:
        return cls(
            tuple(Copy(**each) for each in fields["inputs"]),
            tuple(Copy(**each) for each in fields["outputs"]),
            fields["checkpoints"] and Copy(**fields["checkpoints"]),
            fields["save_every"],
        )

    @property
    def variables(self) -> dict[str, str]:
        found = {f"MUSTER_INPUT_{copy.name}": copy.path for copy in self.inputs}
        found |= {f"MUSTER_OUTPUT_{copy.name}": copy.path for copy in self.outputs}
        found |= {"MUSTER_CHECKPOINT_DIR": self.checkpoints.path} if self.checkpoints else {}
        return {name.upper().replace("-", "_"): path for name, path in found.items()}


def plan_for(launch: Launch, directory: str, shared: str, own: str) -> Plan:
    """The task runs in `directory`. Its peers use `shared` too, and only it uses `own`."""
    spec = launch.job.spec

    def located(written: str) -> str:
        return resolved(written, launch.env, directory)

    inputs = tuple(
        Copy(name, location, _fetched_to(location, shared))
        for name, location in zip(spec.inputs, map(located, spec.inputs.values()), strict=True)
    )
    outputs = tuple(
        Copy(name, located(written), f"{own}/outputs/{name}")
        for name, written in spec.outputs.items()
    )
    store = spec.checkpoint_store
    checkpoints = Copy("checkpoints", located(store), f"{own}/checkpoints") if store else None
    save_every = min(max(spec.checkpoints or _MAX_SAVE_INTERVAL, 1), _MAX_SAVE_INTERVAL)
    return Plan(inputs, outputs, checkpoints, save_every)


def is_url(location: str) -> bool:
    return "://" in location


def resolved(written: str, variables: Mapping[str, str], directory: str) -> str:
    """A URL or an absolute path. A `${NAME}` that is not in `variables` is left as it is."""
    location = VARIABLE.sub(lambda found: variables.get(found[1], found[0]), written)
    return location if is_url(location) else posixpath.normpath(posixpath.join(directory, location))


def _fetched_to(location: str, shared: str) -> str:
    if not is_url(location):
        return location
    # The last name stays, since programs tell a file's format by it.
    last = posixpath.basename(location.partition("?")[0].rstrip("/"))
    digest = hashlib.sha256(location.encode()).hexdigest()[:12]
    return f"{shared}/{digest}/{last if last.strip('.') else 'data'}"
