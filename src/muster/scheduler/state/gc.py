"""Drops the shapes, gangs, accounts and pools that no job uses any more."""

from __future__ import annotations

from muster.scheduler.state.state import SchedulerState

_MIN_CLUTTER = 2000
_TURNS = 16  # between looks


class GarbageCollector:
    """It waits until there is twice as much as the last time, so its cost for each job is fixed."""

    def __init__(self, state: SchedulerState) -> None:
        self._state = state
        self._clutter = _MIN_CLUTTER
        self._turns = 0

    def run_if_due(self, now: float) -> None:
        self._turns += 1
        if self._turns % _TURNS or self._cached() <= self._clutter:
            return
        state = self._state
        state.backlog.refresh(now)
        state.shapes.prune()
        state.tree.prune()
        state.past.prune(now)
        gangs = {shape.form.gang for shape in state.shapes.known.values()}
        state.catalog.keep(gangs)
        parts = [part for gang in gangs for part in gang.parts]
        filters = {option.filter for part in parts for option in part.options}
        state.cluster.keep_pools(filters | {part.filter for part in parts})
        self._clutter = max(2 * self._cached(), _MIN_CLUTTER)

    def _cached(self) -> int:
        state = self._state
        return len(state.shapes.known) + len(state.catalog.gangs) + len(state.tree.members)
