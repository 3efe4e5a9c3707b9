"""Keeps each namespace's rules up to date."""

from __future__ import annotations

from functools import partial

from muster.backends.kubernetes.api.objects import Unstructured
from muster.backends.kubernetes.pods.namespace_rules import NamespaceRules
from muster.backends.kubernetes.view import ClusterView


class Namespaces:
    def __init__(self, view: ClusterView) -> None:
        self._view = view
        self._objects: dict[tuple[str, str], dict[str, Unstructured]] = {}  # by kind and namespace
        for kind in ("limitranges", "resourcequotas"):
            view.watch(f"/api/v1/{kind}", Unstructured, partial(self._put, kind), optional=True)

    def rules(self, name: str) -> NamespaceRules:
        """May be called from any thread."""
        ranges, quotas = (
            tuple(self._objects.get((kind, name), {}).values())
            for kind in ("limitranges", "resourcequotas")
        )
        return NamespaceRules.of(name, self._view.namespaces.objects.get(name), ranges, quotas)

    def has_quota(self, name: str) -> bool:
        return ("resourcequotas", name) in self._objects

    def _put(self, kind: str, old: Unstructured | None, new: Unstructured | None) -> None:
        changed = new or old
        assert changed is not None
        entry = kind, changed.metadata.namespace
        others = {k: each for k, each in self._objects.get(entry, {}).items() if k != changed.key}
        if now := others | ({new.key: new} if new else {}):
            self._objects[entry] = now  # replaced, for the sake of other threads
        else:
            del self._objects[entry]
