"""One deadline for each job or node, and which is due first."""

from __future__ import annotations

import heapq


class Timers:
    def __init__(self) -> None:
        self._deadlines: dict[str, float] = {}
        self._heap: list[tuple[float, str]] = []  # may hold deadlines that were since replaced

    def set(self, key: str, deadline: float | None) -> None:
        if deadline is None:
            self._deadlines.pop(key, None)
        elif self._deadlines.get(key) != deadline:
            self._deadlines[key] = deadline
            heapq.heappush(self._heap, (deadline, key))
            if len(self._heap) > 2 * len(self._deadlines) + 64:
                self._heap = sorted((at, key) for key, at in self._deadlines.items())

    def next(self) -> float | None:
        while self._heap:
            deadline, key = self._heap[0]
            if self._deadlines.get(key) == deadline:
                return deadline
            heapq.heappop(self._heap)
        return None

    def pop_due(self, now: float) -> str | None:
        deadline = self.next()
        if deadline is None or deadline > now:
            return None
        _, key = heapq.heappop(self._heap)
        del self._deadlines[key]
        return key


def earliest(*moments: float | None) -> float | None:
    first = None
    for at in moments:  # far quicker than `min`, and this runs for every report
        if at is not None and (first is None or at < first):
            first = at
    return first
