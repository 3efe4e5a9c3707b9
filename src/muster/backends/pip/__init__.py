"""Gives a command the packages that its job asks for."""

from __future__ import annotations

import json
from functools import cache
from importlib.resources import files

from muster.model.launch import Launch


def with_packages(launch: Launch, cache_dir: str, cause_file: str) -> tuple[str, ...]:
    """The command, behind the script that builds or finds its environment. Paths are the task's."""
    spec = launch.job.spec
    if not spec.pip:
        return launch.argv
    image = spec.roles[launch.attempt.role].image or spec.image
    wanted = {"requirements": spec.pip, "image": image, "cache": cache_dir}
    return "python3", "-I", "-c", _script(), json.dumps(wanted), cause_file, *launch.argv


@cache
def _script() -> str:
    return (files(__package__) / "enter.py").read_text()
