"""Tells a broken node from broken jobs."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

from muster.model.node import Node
from muster.model.state.job import Attempt, Outcome

MAX_FAILURES = 5  # different jobs in a row
_MANY_USERS = 3
_MAX_RECENT = 8  # of each user: the latest attempts on this many nodes
_MEMORY = 3600.0


@dataclass(slots=True)
class _Streak:
    users: dict[str, str] = field(default_factory=dict)  # by job
    longest: float = 0.0  # that any of the failed attempts ran
    last_at: float = 0.0


class NodeHealth:
    """One user's faulty sweep fails on a healthy node too, so a streak alone proves nothing.

    The node is at fault if the jobs are several users', or if the same users' tasks fare better
    on other nodes of its cluster meanwhile. Another cluster has other software, and tells nothing.
    """

    def __init__(self) -> None:
        self._streaks: dict[str, _Streak] = {}
        self._recent: dict[tuple[str, str], dict[str, Attempt]] = {}  # by user and cluster

    def started(self, user: str, cluster: str, attempt: Attempt) -> None:
        latest = self._recent.setdefault((user, cluster), {})
        latest.pop(attempt.node, None)
        latest[attempt.node] = attempt
        if len(latest) > _MAX_RECENT:
            del latest[next(iter(latest))]

    def clear(self, node: str) -> None:
        self._streaks.pop(node, None)

    def failed(self, user: str, cluster: str, attempt: Attempt, now: float) -> bool:
        """Whether the attempt's node should now be quarantined."""
        streak = self._streaks.get(attempt.node)
        if streak is None or now - streak.last_at > _MEMORY:
            streak = self._streaks[attempt.node] = _Streak()
        streak.users[attempt.job], streak.last_at = user, now
        streak.longest = max(streak.longest, attempt.length(now))
        if len(streak.users) > MAX_FAILURES:
            del streak.users[next(iter(streak.users))]
        if len(streak.users) < MAX_FAILURES:
            return False
        users = set(streak.users.values())
        return len(users) >= _MANY_USERS or any(
            node != attempt.node and _fares_better(other, streak, now)
            for each in users
            for node, other in self._recent.get((each, cluster), {}).items()
        )


def may_be_at_fault(nodes: Mapping[str, Node], attempt: Attempt) -> bool:
    """Whether the attempt's node, though it looks healthy, may have caused this end."""
    node = nodes.get(attempt.node)
    failed = attempt.outcome in (Outcome.FAILED, Outcome.LOST) and not attempt.lost_peer
    return failed and attempt.stop_cause is None and node is not None and node.ready


def _fares_better(attempt: Attempt, streak: _Streak, now: float) -> bool:
    if attempt.outcome is None:
        return attempt.length(now) > 2 * streak.longest
    return attempt.outcome is Outcome.SUCCEEDED and now - (attempt.ended_at or 0) < _MEMORY
