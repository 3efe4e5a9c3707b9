"""What is to be copied for one task, and where the task finds it."""

from __future__ import annotations

import hashlib
import posixpath
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Self

from muster.staging.entries import BOOKKEEPING

if TYPE_CHECKING:
    from muster.model.launch import Launch

VARIABLE = re.compile(r"\$\{(\w+)\}")
_MAX_SAVE_INTERVAL = 30.0
_PULL_INTERVAL = 2.0


@dataclass(frozen=True, slots=True)
class Copy:
    name: str
    location: str  # a path or a URL
    path: str  # where the task has it; the same as `location` for an input that is used in place


@dataclass(frozen=True, slots=True)
class Identity:
    job: str
    run: int
    task: str
    number: int
    gang: dict[str, int]  # each role's minimum; empty if no other task keeps the same ledger


@dataclass(frozen=True, slots=True)
class Siblings:
    """Other members store their outputs at the same location. See `OutputSharing`."""

    folder: str
    since: float
    marks: list[str]


@dataclass(frozen=True, slots=True)
class Plan:
    """A stager of the last release reads the first four fields, and passes over the rest."""

    inputs: tuple[Copy, ...] = ()
    outputs: tuple[Copy, ...] = ()
    checkpoints: Copy | None = None
    save_every: float = _MAX_SAVE_INTERVAL
    who: Identity = field(default_factory=lambda: Identity("job", 1, "task", 1, {}))
    ledger: str = ""  # a location
    fences: bool = False  # an earlier attempt may still be running
    kept: str = ""  # a directory that outlives the task, and that its peers see too
    mirrors: dict[str, str] = field(default_factory=dict)  # where unfinished outputs are, by name
    lead: str = ""  # the task whose checkpoints the others fetch, if they share no directory
    siblings: Siblings | None = None
    shared_outputs: tuple[str, ...] = ()

    @classmethod
    def from_fields(cls, fields: Mapping[str, Any]) -> Self:
        nested: dict[str, Any] = {
            "inputs": tuple(Copy(**each) for each in fields["inputs"]),
            "outputs": tuple(Copy(**each) for each in fields["outputs"]),
            "checkpoints": fields["checkpoints"] and Copy(**fields["checkpoints"]),
            "siblings": (siblings := fields.get("siblings")) and Siblings(**siblings),
        }
        if "who" in fields:
            nested["who"] = Identity(**fields["who"])
        elif written := [*nested["outputs"], *filter(None, [nested["checkpoints"]])]:
            nested["ledger"] = f"{written[0].path}.attempts"  # the last release's server made it
        return cls(**{**fields, **nested})

    @property
    def ask_every(self) -> float:
        return min(self.save_every, _PULL_INTERVAL) if self.lead else self.save_every

    @property
    def variables(self) -> dict[str, str]:
        found = {f"MUSTER_INPUT_{copy.name}": copy.path for copy in self.inputs}
        found |= {f"MUSTER_OUTPUT_{copy.name}": copy.path for copy in self.outputs}
        found |= {"MUSTER_CHECKPOINT_DIR": self.checkpoints.path} if self.checkpoints else {}
        return {name.upper().replace("-", "_"): path for name, path in found.items()}


def plan_for(
    launch: Launch, directory: str, shared: str, own: str, kept: str, *, in_pod: bool
) -> Plan:
    """The task runs in `directory`, and only it uses `own`. Inputs are fetched to `shared`.

    `kept`, unless it is empty, outlives the task and is seen by its peers.
    """
    spec, attempt = launch.job.spec, launch.attempt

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
    plan = Plan(inputs, outputs, fences=in_pod, kept=kept)
    if not (spec.outputs or spec.checkpoint_store):
        return plan
    # Unfinished outputs go with the store, so that a new job that resumes from it has them too.
    written = spec.checkpoint_store or next(iter(spec.outputs.values()))
    is_common = spec.max_tasks > 1 and not _varies_by_task(written, launch)
    if spec.checkpoint_store:
        store = located(spec.checkpoint_store)
        path = f"{kept}/run-{attempt.run if in_pod else 'now'}" if kept and is_common else own
        plan = replace(
            plan,
            checkpoints=Copy("checkpoints", store, f"{path}/checkpoints"),
            save_every=min(max(spec.checkpoints or _MAX_SAVE_INTERVAL, 1), _MAX_SAVE_INTERVAL),
            ledger=_within(store, "attempts"),
            mirrors={c.name: _within(store, "outputs", c.name, attempt.task) for c in outputs},
            lead=f"{next(iter(spec.roles))}-0" if is_common and not kept else "",
        )
    elif in_pod:
        job = launch.job.id
        plan = replace(
            plan,
            ledger=f"{kept}/attempts" if kept else _within(outputs[0].location, job, "attempts"),
            mirrors={c.name: _within(c.location, job, c.name, attempt.task) for c in outputs},
        )
    else:
        plan = replace(plan, ledger=f"{kept}/attempts")
    has_peers = is_common or (spec.max_tasks > 1 and plan.ledger == f"{kept}/attempts")
    gang = {name: role.replicas.min for name, role in spec.roles.items()} if has_peers else {}
    plan = replace(plan, who=Identity(attempt.job, attempt.run, attempt.task, attempt.number, gang))
    if sharing := spec.output_sharing:
        siblings = Siblings(sharing.folder, sharing.since, [*sharing.marks])
        plan = replace(plan, siblings=siblings, shared_outputs=sharing.outputs)
    return plan


def _within(location: str, *names: str) -> str:
    return posixpath.join(location, BOOKKEEPING, *names)


def _varies_by_task(written: str, launch: Launch) -> bool:
    spec = launch.job.spec
    common = {*spec.env, "MUSTER_JOB", "MUSTER_JOB_NAME"}
    common.difference_update(name for role in spec.roles.values() for name in role.env)
    return not common.issuperset(VARIABLE.findall(written))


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
