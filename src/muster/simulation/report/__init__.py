"""Shows a simulation's results: as data, as tables for a terminal and as a page."""

from muster.simulation.report.data import Run
from muster.simulation.report.data import Study

__all__ = ["Run", "Study"]
