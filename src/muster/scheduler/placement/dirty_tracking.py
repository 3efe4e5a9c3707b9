"""What follows from many hosts is brought up to date lazily, one changed host at a time."""

from __future__ import annotations

from muster.scheduler.state.nodes import NodeState
from muster.scheduler.state.resource_vector import ResourceVector


class Watcher:
    """Each host that it follows is either in `stale`, or has `stale` among its watchers."""

    def __init__(self) -> None:
        self.stale: dict[NodeState, None] = {}

    def forget(self, host: NodeState) -> None:
        self.stale.pop(host, None)
        host.watchers = [watcher for watcher in host.watchers if watcher is not self.stale]
        self._drop(host)

    def _changed(self) -> list[NodeState]:
        """The hosts that are new to it, or have changed since the last call."""
        stale, changed = self.stale, [*self.stale]
        stale.clear()
        for host in changed:
            host.watchers.append(stale)
        return changed

    def _drop(self, host: NodeState) -> None:
        raise NotImplementedError


class IdleCapacity(Watcher):
    def __init__(self) -> None:
        super().__init__()
        self._counted: dict[NodeState, ResourceVector] = {}
        self._total: ResourceVector = 0

    def total(self) -> ResourceVector:
        for host in self._changed() if self.stale else ():
            idle = host.free + host.hidden
            self._total += idle - self._counted.get(host, 0)
            self._counted[host] = idle
        return self._total

    def _drop(self, host: NodeState) -> None:
        self._total -= self._counted.pop(host, 0)
