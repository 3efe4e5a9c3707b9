"""A machine that runs tasks."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, Literal

from pydantic import model_validator

from muster.model.backend import LOCAL_BACKEND
from muster.model.base import LabelKey, Spec, Text
from muster.model.resources import Resources

# Labels that the scheduler knows by name.
NODE_LABEL = "node"  # the node's name, unless the node has a label of its own by this key
CLUSTER_LABEL = "cluster"  # likewise, its cluster
NAME_LABEL = "muster.dev/node"  # the node's name, whatever labels it has
ARCH_LABEL = "arch"  # such as amd64 or arm64
GPU_MODEL_LABEL = "gpu_model"  # such as A100


def named_clusters(select: Mapping[str, str | tuple[str, ...]]) -> tuple[str, ...]:
    named = select.get(CLUSTER_LABEL, ())
    return (named,) if isinstance(named, str) else named


@lru_cache(maxsize=4096)
def model_words(model: str) -> str:
    return f" {' '.join(re.findall('[a-z0-9]+', model.lower()))} "


def is_model(label: str, wanted: Iterable[str]) -> bool:
    """By whole words, so `A100` is an NVIDIA-A100-SXM4-40GB, and no A10 or A1000."""
    return any(name == label or model_words(name) in model_words(label) for name in wanted)


class Taint(Spec):
    """Keeps away the jobs that do not tolerate it. `key` and `key=value` are short for it."""

    key: LabelKey
    """What jobs name in `tolerate`."""
    value: Text = ""
    """Jobs may also name `key=value`."""
    effect: Literal["forbid", "avoid"] = "forbid"
    """With `avoid`, other jobs use the node only when no other node has capacity."""

    @model_validator(mode="before")
    @classmethod
    def _expand_text(cls, data: Any) -> Any:
        if not isinstance(data, str):
            return data
        key, _, value = data.partition("=")
        return {"key": key, "value": value}

    def __str__(self) -> str:
        return f"{self.key}={self.value}" if self.value else self.key


@dataclass(frozen=True, slots=True)
class Node:
    name: str
    resources: Resources  # `gpu_memory` is the size of each GPU, not their sum
    labels: Mapping[str, str] = field(default_factory=dict)
    cluster: str = "default"
    cordoned: bool = False  # keeps its tasks and takes no new ones
    ready: bool = True  # false while it is down; it still counts when judging what can ever fit
    taints: tuple[Taint, ...] = ()
    data: tuple[str, ...] = ()  # names of the data sets that it holds
    foreign: Resources = field(default_factory=Resources)  # taken by work that is not Muster's
    broken_gpus: tuple[int, ...] = ()  # by position; `foreign` counts them too
    load: float | None = None  # measured CPU use, from 0 to 1; else its tasks' use is summed
    until: float | None = None  # it is being drained, and takes only jobs that will end by then
    backend: str = LOCAL_BACKEND  # the name of the one that runs its tasks

    def label(self, key: str) -> str | None:
        value = self.name if key == NAME_LABEL else self.labels.get(key)
        if value is None and key in (NODE_LABEL, CLUSTER_LABEL):
            return self.name if key == NODE_LABEL else self.cluster
        return value
