"""Decides which jobs start, on which nodes, and which are preempted. Pure: no I/O or clock."""

from muster.scheduler.decisions import Decision, Evict, Start
from muster.scheduler.scheduler import Scheduler

__all__ = ["Decision", "Evict", "Scheduler", "Start"]
