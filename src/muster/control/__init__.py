"""Feeds events to the pure parts, commits their decisions, then has the backend act."""

from muster.control.admission.submit import Submission, Submissions
from muster.control.loop import ControlLoop

__all__ = ["ControlLoop", "Submission", "Submissions"]
