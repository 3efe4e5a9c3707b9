"""FrameworkController's Framework, and the description that FrameworkLauncher took before it."""

from muster.formats.importers.launcher.description import read_description
from muster.formats.importers.launcher.framework import read_framework

__all__ = ["read_description", "read_framework"]
