"""Node selectors, taints and tolerations: which nodes a task may use, whatever runs on them."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from muster.model.node import GPU_MODEL_LABEL, Node, Taint, is_model
from muster.model.resources import GPU_MEMORY

ANY = "*"
CLUSTER_KEY = "home cluster"  # unlike the label `cluster`, a node cannot override it
Terms = tuple[tuple[str, tuple[str, ...]], ...]  # a label, and the values that match


def terms(labels: Mapping[str, str | tuple[str, ...]]) -> Terms:
    return tuple(
        (key, (values,) if isinstance(values, str) else tuple(sorted(values)))
        for key, values in sorted(labels.items())
        if values != ()
    )


def label_of(node_spec: Node, key: str) -> str | None:
    return node_spec.cluster if key == CLUSTER_KEY else node_spec.label(key)


def has_label(node_spec: Node, key: str, values: tuple[str, ...]) -> bool:
    value = label_of(node_spec, key)
    if value is None:
        return False
    return value in values or ANY in values or (key == GPU_MODEL_LABEL and is_model(value, values))


class Filter(NamedTuple):
    select: Terms = ()
    avoid: Terms = ()
    tolerate: tuple[str, ...] = ()
    data: tuple[str, ...] = ()
    gpu_sizes: tuple[int, ...] | None = None  # the accepted sizes of GPU memory
    avoid_soft_taints: bool = False  # also excludes nodes with a taint whose effect is `avoid`

    def matches(self, node_spec: Node) -> bool:
        return (
            all(has_label(node_spec, key, values) for key, values in self.select)
            and not any(has_label(node_spec, key, values) for key, values in self.avoid)
            and not any(self.is_excluded_by(taint) for taint in node_spec.taints)
            and all(name in node_spec.data for name in self.data)
            and (self.gpu_sizes is None or node_spec.resources.get(GPU_MEMORY) in self.gpu_sizes)
        )

    def is_excluded_by(self, taint: Taint) -> bool:
        if taint.effect == "avoid" and not self.avoid_soft_taints:
            return False
        return not any(name in self.tolerate for name in (ANY, taint.key, str(taint)))

    def narrowed(self, select: Terms) -> Filter:
        return self._replace(select=self.select + select) if select else self
