"""Indexes the pods that affinity rules select, and serialises placements that interact."""

from __future__ import annotations

import time
from collections.abc import Callable, Collection

from muster.backends.kubernetes.api.objects import Pod
from muster.backends.kubernetes.external.conventions import GroupKey
from muster.backends.kubernetes.external.objects import ExternalPod
from muster.backends.kubernetes.external.pod_affinity import PodSelector, clash
from muster.backends.kubernetes.view import ClusterView

_FORGET_AFTER = 60.0  # a pod that waits asks again well within this


class PodIndex:
    """Looks through all pods once for a selector, and then follows it while anyone asks."""

    def __init__(self, view: ClusterView) -> None:
        self._view = view
        self._members: dict[PodSelector, dict[str, Pod]] = {}
        self._asked_at: dict[PodSelector, float] = {}
        view.on_pod.append(self._pod_changed)

    def placed(self, selector: PodSelector) -> Collection[Pod]:
        self._asked_at[selector] = time.monotonic()
        if selector not in self._members:
            everyone = self._view.pods.objects.items()
            self._members[selector] = {key: pod for key, pod in everyone if _counts(pod, selector)}
        return self._members[selector].values()

    def _pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        for selector, members in list(self._members.items()):
            if time.monotonic() - self._asked_at[selector] > _FORGET_AFTER:
                del self._members[selector], self._asked_at[selector]
            elif new is not None and _counts(new, selector):
                members[new.key] = new
            elif old is not None:
                members.pop(old.key, None)


class PlacementLocks:
    """Of pods in different groups whose rules are about each other, one is placed at a time.

    A lock is released when the watch that `PodIndex` reads shows the pod with its node.
    """

    def __init__(self, view: ClusterView, wake: Callable[[GroupKey], None]) -> None:
        self._view = view
        self._wake = wake
        self._holders: dict[str, tuple[ExternalPod, GroupKey]] = {}  # by uid, as are the next
        self._waiters: dict[str, tuple[ExternalPod, GroupKey]] = {}
        view.on_pod.append(self._pod_changed)

    def acquire(self, pod: ExternalPod, group: GroupKey) -> bool:
        uid, seen = pod.metadata.uid, self._view.pods.objects.get(pod.key)
        if uid in self._holders or (seen and seen.metadata.uid == uid and seen.spec.node_name):
            return True
        if any(key != group and clash(pod, other) for other, key in self._holders.values()):
            self._waiters[uid] = pod, group
            return False
        self._waiters.pop(uid, None)
        self._holders[uid] = pod, group
        return True

    def release(self, uid: str) -> None:
        if held := self._holders.pop(uid, None):
            behind = (key for pod, key in self._waiters.values() if clash(pod, held[0]))
            if group := next(behind, None):
                self._wake(group)

    def forget(self, uid: str) -> None:
        self._waiters.pop(uid, None)
        self.release(uid)

    def _pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        if new is not None and (new.spec.node_name or new.deleting):
            self.forget(new.metadata.uid)


def _counts(pod: Pod, selector: PodSelector) -> bool:
    return bool(pod.spec.node_name) and not pod.finished and selector.has(pod)
