"""A job and its addresses in; variables and commands out. Pure, with one file per framework."""

from muster.frameworks.base import Framework, Gang
from muster.frameworks.launches import launches, ports_wanted, prepare, resolve_job
from muster.frameworks.registry import framework_of

__all__ = "Framework", "Gang", "framework_of", "launches", "ports_wanted", "prepare", "resolve_job"
