"""Which cluster a job goes to, where several could run it. The scheduler sees only labels."""

from __future__ import annotations

from collections.abc import Collection, Iterable

from muster.model.cluster import CHECKPOINTS_LABEL, ClusterSpec
from muster.model.job.resolved import ResolvedJob
from muster.model.node import CLUSTER_LABEL


class WeightedRoundRobin:
    """Alternates among clusters by weight, evenly mixed: 2 to 1 gives a, b, a, a, b, a."""

    def __init__(self) -> None:
        self._credit: dict[str, float] = {}

    def assign(self, spec: ResolvedJob, clusters: Iterable[ClusterSpec]) -> ResolvedJob:
        """A preference only: a job starts elsewhere if its cluster is full."""
        allowed = [cluster for cluster in clusters if _may_use(spec, cluster)]
        has_preferences = any(part.prefer or part.data for part in (spec, *spec.roles.values()))
        if len(allowed) < 2 or has_preferences:
            return spec
        for cluster in allowed:
            self._credit[cluster.name] = self._credit.get(cluster.name, 0) + cluster.weight
        chosen = max((cluster.name for cluster in allowed), key=self._credit.__getitem__)
        self._credit[chosen] -= sum(cluster.weight for cluster in allowed)
        return spec.replace(prefer={CLUSTER_LABEL: chosen})


def tied_to_checkpoints(spec: ResolvedJob, cluster: ClusterSpec) -> ResolvedJob | None:
    """For a job that has started on this cluster, unless it needs no change."""
    is_tied = spec.select.get(CHECKPOINTS_LABEL, "*") != "*"
    if spec.checkpoints is None or cluster.storage is None or is_tied:
        return None
    return spec.replace(select=spec.select | {CHECKPOINTS_LABEL: cluster.storage})


def untied(spec: ResolvedJob, storages: Collection[str | None]) -> ResolvedJob | None:
    """For a job whose checkpoints are on none of the storages that are left."""
    wanted = spec.select.get(CHECKPOINTS_LABEL)
    if not isinstance(wanted, str) or wanted in storages or (wanted == "*" and any(storages)):
        return None
    select = {key: value for key, value in spec.select.items() if key != CHECKPOINTS_LABEL}
    return spec.replace(select=select)


def _may_use(spec: ResolvedJob, cluster: ClusterSpec) -> bool:
    """As far as the labels of the cluster as a whole tell."""
    for key, value in (cluster.labels | {CLUSTER_LABEL: cluster.name}).items():
        if key in spec.select and not _matches(value, spec.select[key]):
            return False
        if key in spec.avoid and _matches(value, spec.avoid[key]):
            return False
    takes_jobs = not (cluster.drained or cluster.on_demand)
    return takes_jobs and bool(cluster.storage or CHECKPOINTS_LABEL not in spec.select)


def _matches(value: str, wanted: str | tuple[str, ...]) -> bool:
    return not {value, "*"}.isdisjoint([wanted] if isinstance(wanted, str) else wanted)
