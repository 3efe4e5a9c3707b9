"""A job file, for the SDK."""

from __future__ import annotations

import os
import warnings

from muster.formats.files import read
from muster.model.job.spec import JobSpec


def read_job(path: str | os.PathLike[str]) -> JobSpec:
    """Read a job or a workflow, or raise InvalidInput with the line, field and fix.

    Another system's file is converted, with a Python warning for what cannot be honoured.
    """
    parsed = read(os.fspath(path))
    document = parsed.only_job()
    for warning in parsed.warnings:
        warnings.warn(str(warning), stacklevel=2)
    with document.locating():
        return JobSpec.parse(document.data)
