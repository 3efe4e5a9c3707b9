"""Keeps values out of the job specs that replies show, and handles a spec that is sent back."""

from __future__ import annotations

from collections.abc import Callable, Mapping

from muster.model.errors import FieldPath, Refused
from muster.model.job.credentials import is_credential
from muster.model.job.resolved import ResolvedJob
from muster.model.job.workflow import each_job

HIDDEN = "***"


def redacted(job: ResolvedJob, *, for_owner: bool) -> ResolvedJob:
    """Nobody sees `hidden_env`. Only the owner sees `alerts`, and a credential in `env`."""
    if job.jobs:
        return job.replace(jobs=tuple(redacted(part, for_owner=for_owner) for part in job.jobs))
    if not for_owner:
        envs = (job.env, *(role.env for role in job.roles.values()))
        found = (name for env in envs for name, text in env.items() if is_credential(name, text))
        names = tuple(dict.fromkeys((*job.hidden_env, *found)))
        job = job.replace(hidden_env=names, alerts=job.alerts and HIDDEN)
    return _with_hidden_values(job, lambda *_: HIDDEN)


def restored(job: ResolvedJob, current: ResolvedJob | None = None) -> ResolvedJob:
    """Takes the values that a reply left out from the `current` revision, or raises Refused."""

    def restore(role: str | None, name: str, value: str) -> str:
        if value != HIDDEN:
            return value
        owner = current.roles.get(role) if current and role else current
        if owner and name in owner.env:
            return owner.env[name]
        at: FieldPath = ("roles", role) if role else ()
        fix = f"give its value, or copy it from your shell with --env {name}"
        raise Refused.at((*at, "env", name), f"was hidden in the job that this came from; {fix}")

    if not any(part.hidden_env for part in job.parts):
        return job
    parts = each_job(job, lambda part: _with_hidden_values(part, restore))
    return job.replace(jobs=tuple(parts)) if job.jobs else parts[0]


def _with_hidden_values(
    job: ResolvedJob, change: Callable[[str | None, str, str], str]
) -> ResolvedJob:
    """`change` gets the role, if the variable is a role's, its name and its value."""
    if not (hidden := frozenset(job.hidden_env)):
        return job

    def changed(role: str | None, env: Mapping[str, str]) -> dict[str, str]:
        return {k: change(role, k, v) if k in hidden else v for k, v in env.items()}

    roles = {name: role.replace(env=changed(name, role.env)) for name, role in job.roles.items()}
    return job.replace(env=changed(None, job.env), roles=roles)
