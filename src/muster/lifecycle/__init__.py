"""The job state machine. Pure: it takes what happened and the time, and records what follows."""

from muster.lifecycle.state_machine import Lifecycle
from muster.lifecycle.transitions import Changes

__all__ = ["Changes", "Lifecycle"]
