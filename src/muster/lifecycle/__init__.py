"""The job state machine. Pure: it takes what happened and the time, and records what follows."""

from muster.lifecycle.changes import Changes
from muster.lifecycle.state_machine import Lifecycle

__all__ = ["Changes", "Lifecycle"]
