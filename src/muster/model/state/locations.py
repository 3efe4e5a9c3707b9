"""Keeps the members of an array or a workflow from using each other's checkpoints and outputs."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping

from muster.model.job.data import within
from muster.model.job.resolved import OutputSharing, ResolvedArray, ResolvedJob

_OWN_VARIABLES = ("${MUSTER_JOB}", "${MUSTER_ARRAY_INDEX}")
_MAX_FOLDER_LENGTH = 120


def for_array_member(
    spec: ResolvedJob, array: ResolvedArray, index: int, since: float
) -> ResolvedJob:
    if not any(part.outputs or part.checkpoint_store for part in spec.parts):
        return spec
    values, varying = array.values(index), _varying(array)
    spelt = "".join(f"_{name}={value}" for name, value in values.items())
    folder = re.sub(r"[^\w.=+-]", "-", f"{index}{spelt}", flags=re.ASCII)[:_MAX_FOLDER_LENGTH]
    marks = (str(index), *(values[name] for name in varying if values.get(name))) if values else ()
    named_apart = ("${MUSTER_JOB_NAME}",) * (not spec.jobs)

    def is_shared(location: str) -> bool:
        by_values = varying and all(f"${{{name}}}" in location for name in varying)
        return not (by_values or any(each in location for each in (*_OWN_VARIABLES, *named_apart)))

    def apart(part: ResolvedJob) -> ResolvedJob:
        if (store := part.checkpoint_store) and is_shared(store):
            part = part.replace(checkpoint_store=within(store, folder))
        if shared := tuple(name for name, location in part.outputs.items() if is_shared(location)):
            part = part.replace(output_sharing=OutputSharing(shared, folder, since, marks))
        return part

    return spec.replace(jobs=tuple(map(apart, spec.jobs))) if spec.jobs else apart(spec)


def for_workflow_job(spec: ResolvedJob, jobs: Collection[ResolvedJob], since: float) -> ResolvedJob:
    """A job may replace the files of one that it runs after."""
    if not spec.outputs or spec.output_sharing:
        return spec
    before = {name for _, _, name in spec.dependencies()}
    theirs: Mapping[bool, set[str]] = {False: set(), True: set()}
    for other in jobs:
        if other.name != spec.name:
            theirs[other.name in before].update(other.outputs.values())
    contested = theirs[False] - theirs[True]
    shared = tuple(name for name, location in spec.outputs.items() if location in contested)
    return spec.replace(output_sharing=OutputSharing(shared, spec.name, since)) if shared else spec


def _varying(array: ResolvedArray) -> list[str]:
    if array.list:  # any of them may, and this is asked for every member
        return [*{**array.list[0], **array.list[-1]}]
    return [name for name, options in (array.grid or {}).items() if len(options) > 1]
