"""Translates amounts between Muster's names and a cluster's, which differ for GPUs."""

from __future__ import annotations

from collections.abc import Mapping

from muster.backends.kubernetes.nodes.pod_requests import Amounts
from muster.model.cluster import ClusterSpec
from muster.model.resources import GPU, GPU_MEMORY, wants_share
from muster.model.units import MIB, MILLI

SHARING_LABEL = "gpu_sharing"  # on nodes whose GPUs can be shared: the plugin's name
DYNAMIC_LABEL = "gpu_driver"  # on nodes whose GPUs must be claimed from that driver
HAMI_SCHEDULER = "hami-scheduler"
HAMI_CORES = "nvidia.com/gpucores"
HAMI_MEMORY = "nvidia.com/gpumem"
HAMI_MEMORY_SHARE = "nvidia.com/gpumem-percentage"

HAMI_PACKING = "hami.io/gpu-scheduler-policy", "binpack"  # as Muster counts; its default spreads

SLICE_SUFFIX = ".shared"  # NVIDIA's plugin, with `renameByDefault`


def is_mig(resource: str) -> bool:
    return resource.startswith("nvidia.com/mig-")


def uses_hami(cluster: ClusterSpec) -> bool:
    return cluster.gpu_sharing is not None and cluster.gpu_sharing.plugin == "hami"


def sharing_plugin(cluster: ClusterSpec, allocatable: Mapping[str, int]) -> str | None:
    """What shares the GPUs of a node that offers these amounts."""
    if cluster.gpu_sharing is None:
        return None
    resource = cluster.gpu_resource + ("" if uses_hami(cluster) else SLICE_SUFFIX)
    return cluster.gpu_sharing.plugin if allocatable.get(resource) else None


def to_kubernetes(cluster: ClusterSpec, resources: Mapping[str, int]) -> Amounts:
    """What a container must ask for."""
    result = {name: n for name, n in resources.items() if n and name not in (GPU, GPU_MEMORY)}
    gpu, share = resources.get(GPU, 0), wants_share(resources)
    if share and cluster.gpu_sharing and not uses_hami(cluster):
        result[cluster.gpu_resource + SLICE_SUFFIX] = 1
    elif gpu or share:
        result[cluster.gpu_resource] = max(gpu // MILLI, 1)
        if uses_hami(cluster) and gpu:
            result[HAMI_CORES] = result[HAMI_MEMORY_SHARE] = max(min(gpu, MILLI) // 10, 1)
        elif uses_hami(cluster):
            result[HAMI_MEMORY] = -(-resources[GPU_MEMORY] // MIB)
    return result


def node_offer(cluster: ClusterSpec, allocatable: Mapping[str, int]) -> Amounts:
    result = {name: amount for name, amount in allocatable.items() if amount}
    slices = cluster.gpu_sharing.slices if cluster.gpu_sharing else 1
    gpus = result.pop(cluster.gpu_resource, 0) // (slices if uses_hami(cluster) else 1)
    if cluster.gpu_sharing:
        gpus += result.pop(cluster.gpu_resource + SLICE_SUFFIX, 0) // slices
    return result | {GPU: gpus * MILLI} if gpus else result


def from_kubernetes(cluster: ClusterSpec, request: Mapping[str, int]) -> Amounts:
    """What a pod's request takes, in Muster's terms."""
    result = {name: amount for name, amount in request.items() if amount}
    gpu = result.pop(cluster.gpu_resource, 0) * MILLI
    if uses_hami(cluster):
        percent = max(result.pop(HAMI_CORES, 0), result.pop(HAMI_MEMORY_SHARE, 0))
        result.pop(HAMI_MEMORY, None)
        gpu = gpu * min(percent or 100, 100) // 100
    elif cluster.gpu_sharing:
        slices = result.pop(cluster.gpu_resource + SLICE_SUFFIX, 0)
        gpu += slices * MILLI // cluster.gpu_sharing.slices
    return result | {GPU: gpu} if gpu else result
