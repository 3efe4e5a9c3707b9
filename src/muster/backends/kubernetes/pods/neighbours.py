"""Steers a job by the required affinity in its patch, which is about pods that are not Muster's.

It goes by where those pods are at submission. kube-scheduler checks the rule again at the start.
"""

from __future__ import annotations

from collections.abc import Sequence

import msgspec

from muster.backends.kubernetes.external import pod_affinity
from muster.backends.kubernetes.external.objects import ExternalPod
from muster.backends.kubernetes.pods.patching import merged
from muster.backends.kubernetes.pods.user_spec import user_parts
from muster.backends.kubernetes.view import ClusterView
from muster.model.errors import Refused
from muster.model.job.pod_patch import at, patches
from muster.model.job.resolved import Labels, ResolvedJob


def with_bounds(spec: ResolvedJob, views: Sequence[ClusterView]) -> ResolvedJob:
    for name, role in spec.roles.items():
        if any(at(patch, "spec", "affinity") for patch in patches(spec, name)):
            bounds = _bounds(spec, name, views)
            select, avoid = _labels(bounds.only), _labels(bounds.never)
            for key in avoid.keys() & role.avoid.keys():
                stated = role.avoid[key]
                avoid[key] = (*{*avoid[key], *([stated] if isinstance(stated, str) else stated)},)
            spec = spec.with_role(name, select=select | role.select, avoid=role.avoid | avoid)
    return spec


def _bounds(spec: ResolvedJob, role: str, views: Sequence[ClusterView]) -> pod_affinity.Bounds:
    stated = merged({}, *(part for _, part in user_parts(spec, role)))
    namespace = (spec.pod and spec.pod.namespace) or views[0].spec.namespace
    metadata = {
        "name": role,
        "namespace": namespace,
        "labels": at(stated, "metadata", "labels") or {},
    }
    pods = [pod for view in views for pod in [*view.pods.objects.values()] if not pod.finished]
    nodes = {name: node for view in views for name, node in {**view.nodes.objects}.items()}
    try:
        pod = msgspec.convert(
            {"metadata": metadata, "spec": {"affinity": stated["spec"]["affinity"]}}, ExternalPod
        )
        return pod_affinity.bounds(pod, lambda selector: [*filter(selector.has, pods)], nodes)
    except (Refused, msgspec.ValidationError) as error:
        problem = f"its affinity cannot be met now: it {error}"
        raise Refused.at(("roles", role, "pod", "patch"), problem) from None


def _labels(rules: Sequence[tuple[str, frozenset[str]]]) -> Labels:
    return {key: tuple(sorted(values)) for key, values in rules if values}
