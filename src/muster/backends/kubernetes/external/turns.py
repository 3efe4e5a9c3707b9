"""Of pods in different groups whose rules are about each other, one is queued at a time.

That spares the scheduler placements which the check before the binding would refuse.
"""

from __future__ import annotations

import asyncio
from collections.abc import Callable

from muster.backends.kubernetes.external.conventions import GroupKey
from muster.backends.kubernetes.external.objects import ExternalPod
from muster.backends.kubernetes.filters.pod_affinity import LabelsOf, clash

_LONGEST_TURN = 0.5  # a pod that has no node by then waits for something else


class Turns:
    def __init__(self, labels_of: LabelsOf, wake: Callable[[GroupKey], None]) -> None:
        self._labels_of = labels_of
        self._wake = wake
        self._holders: dict[str, tuple[ExternalPod, GroupKey]] = {}  # by uid, as are the next
        self._waiters: dict[str, tuple[ExternalPod, GroupKey]] = {}

    def take(self, pod: ExternalPod, group: GroupKey) -> bool:
        uid, others = pod.metadata.uid, self._holders.values()
        if any(key != group and clash(pod, other, self._labels_of) for other, key in others):
            self._waiters[uid] = pod, group
            return False
        self._waiters.pop(uid, None)
        self._holders[uid] = pod, group
        asyncio.get_running_loop().call_later(_LONGEST_TURN, self.end, uid)
        return True

    def end(self, uid: str) -> None:
        if held := self._holders.pop(uid, None):
            waiting = self._waiters.values()
            behind = (key for pod, key in waiting if clash(pod, held[0], self._labels_of))
            if group := next(behind, None):
                self._wake(group)

    def forget(self, uid: str) -> None:
        self._waiters.pop(uid, None)
        self.end(uid)
