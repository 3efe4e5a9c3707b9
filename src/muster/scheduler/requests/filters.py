"""Which nodes a task may use, whatever runs on them."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from muster.model.node import Node, Taint
from muster.model.resources import GPU_MEMORY

ANY = "*"
HOME = "home cluster"  # unlike the label `cluster`, a node cannot give it another value
Terms = tuple[tuple[str, tuple[str, ...]], ...]  # a label, and the values that match


def terms(labels: Mapping[str, str | tuple[str, ...]]) -> Terms:
    return tuple(
        (key, (values,) if isinstance(values, str) else tuple(sorted(values)))
        for key, values in sorted(labels.items())
        if values != ()
    )


def label_of(node: Node, key: str) -> str | None:
    return node.cluster if key == HOME else node.label(key)


def has_label(node: Node, key: str, values: tuple[str, ...]) -> bool:
    value = label_of(node, key)
    return value is not None and (value in values or ANY in values)


class Filter(NamedTuple):
    select: Terms = ()
    avoid: Terms = ()
    tolerate: tuple[str, ...] = ()
    data: tuple[str, ...] = ()
    gpu_sizes: tuple[int, ...] | None = None  # the memory that each GPU may have
    choosy: bool = False  # also keeps off the nodes whose taints only say `avoid`

    @classmethod
    def selecting(cls, labels: Mapping[str, str | tuple[str, ...]]) -> Filter:
        """By labels alone, whatever the taints."""
        return cls(terms(labels), tolerate=(ANY,))

    def matches(self, node: Node) -> bool:
        return (
            all(has_label(node, key, values) for key, values in self.select)
            and not any(has_label(node, key, values) for key, values in self.avoid)
            and not any(self.is_repelled_by(taint) for taint in node.taints)
            and all(name in node.data for name in self.data)
            and (self.gpu_sizes is None or node.resources.get(GPU_MEMORY) in self.gpu_sizes)
        )

    def is_repelled_by(self, taint: Taint) -> bool:
        if taint.effect == "avoid" and not self.choosy:
            return False
        return not any(name in self.tolerate for name in (ANY, taint.key, str(taint)))

    def narrowed(self, select: Terms) -> Filter:
        return self._replace(select=self.select + select) if select else self
