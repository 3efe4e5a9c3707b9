"""A pod template, as a role of a Muster job."""

from muster.formats.importers.pods import downward
from muster.formats.importers.pods.template import Pod, job_with, read_pod

__all__ = ["Pod", "downward", "job_with", "read_pod"]
