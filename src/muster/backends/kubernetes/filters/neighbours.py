"""The pods that have a node, or are about to, indexed by what they keep other pods from."""

from __future__ import annotations

import time
from collections.abc import Collection, Hashable, Iterator, Mapping

import msgspec

from muster.backends.kubernetes.api.objects import Pod
from muster.backends.kubernetes.filters.pod_affinity import PodSelector, selector_of
from muster.backends.kubernetes.view import ClusterView

_FORGET_AFTER = 60.0  # a pod that waits asks again well within this

_Index = dict[Hashable, dict[str, Pod]]


class Neighbours:
    """A pod that is assumed counts from the moment that its node is chosen."""

    def __init__(self, view: ClusterView) -> None:
        self.repelling: dict[tuple[PodSelector, str], dict[str, Pod]] = {}  # with the topology key
        self._view = view
        self._placed: dict[str, Pod] = {}  # by key
        self._assumed: set[str] = set()
        self._holding: _Index = {}  # by host port, claim, node with volumes, and namespace
        self._selected: dict[PodSelector, dict[str, Pod]] = {}
        self._asked_at: dict[PodSelector, float] = {}
        view.on_pod.append(self._pod_changed)

    def with_port(self, number: int, protocol: str) -> Collection[Pod]:
        return self._holding.get((number, protocol), {}).values()

    def with_claim(self, key: str) -> Collection[Pod]:
        return self._holding.get(("claim", key), {}).values()

    def with_volumes_on(self, node: str) -> Collection[Pod]:
        return self._holding.get(("node", node), {}).values()

    def in_namespace(self, name: str) -> Collection[Pod]:
        return self._holding.get(name, {}).values()

    def selected(self, selector: PodSelector) -> Collection[Pod]:
        """Looks through all pods once for a selector, and then follows it while anyone asks."""
        self._asked_at[selector] = time.monotonic()
        if selector not in self._selected or selector.namespace_labels:
            found = (pod for pod in self._placed.values() if selector.has(pod, self.labels_of))
            self._selected[selector] = {pod.key: pod for pod in found}
        return self._selected[selector].values()

    def labels_of(self, namespace: str) -> Mapping[str, str]:
        found = self._view.namespaces.objects.get(namespace)
        return found.metadata.labels if found else {"kubernetes.io/metadata.name": namespace}

    def assume(self, pod: Pod, node: str) -> None:
        if pod.key not in self._placed:
            self._assumed.add(pod.key)
            spec = msgspec.structs.replace(pod.spec, node_name=node)
            self._put(pod.key, msgspec.structs.replace(pod, spec=spec))

    def unassume(self, pod: Pod) -> None:
        if pod.key in self._assumed and self._placed[pod.key].metadata.uid == pod.metadata.uid:
            self._assumed.remove(pod.key)
            self._put(pod.key, None)

    def _pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        if new is not None and new.spec.node_name:
            self._assumed.discard(new.key)
            self._put(new.key, None if new.finished else new)
        elif new is None and old is not None:
            if old.key in self._assumed:
                self.unassume(old)
            else:
                self._put(old.key, None)

    def _put(self, key: str, pod: Pod | None) -> None:
        if before := self._placed.pop(key, None):
            for index, entry in self._entries(before):
                if index.get(entry, {}).pop(key, None) and not index[entry]:
                    del index[entry]
        if pod:
            self._placed[key] = pod
            for index, entry in self._entries(pod):
                index.setdefault(entry, {})[key] = pod
        for selector, members in list(self._selected.items()):
            if time.monotonic() - self._asked_at[selector] > _FORGET_AFTER:
                del self._selected[selector], self._asked_at[selector]
            elif pod and selector.has(pod, self.labels_of):
                members[key] = pod
            else:
                members.pop(key, None)

    def _entries(self, pod: Pod) -> Iterator[tuple[_Index, Hashable]]:
        yield self._holding, pod.metadata.namespace
        for port in pod.host_ports():
            yield self._holding, (port.host_port, port.protocol)
        if pod.spec.volumes:
            yield self._holding, ("node", pod.spec.node_name)
            yield from ((self._holding, ("claim", key)) for key in pod.claims())
        for term in pod.spec.affinity.pod_anti_affinity.required:
            yield self.repelling, (selector_of(term, pod), term.topology_key)  # type: ignore[misc]
