"""The only fields that may go unread, since they cannot change what a job computes.

Any other field that no importer reads gets its file refused.
"""

from __future__ import annotations

from fnmatch import fnmatchcase

from muster.model.errors import FieldPath

# By the end of a field's path, without positions in lists. `*` is any text.
_REASONS = {
    "it only describes the object": """
        metadata.labels metadata.labels.* metadata.annotations metadata.annotations.*
        metadata.finalizers metadata.ownerReferences metadata.namespace metadata.name
        metadata.generateName metadata.creationTimestamp metadata.clusterName metadata.description
    """,
    "Muster chooses the nodes by its own preferences": """
        podAffinity.preferredDuringSchedulingIgnoredDuringExecution
        podAntiAffinity.preferredDuringSchedulingIgnoredDuringExecution preference.matchFields
        nodeGroupAffinity.preferredDuringSchedulingIgnoredDuringExecution
        nodeGroupAntiAffinity.preferredDuringSchedulingIgnoredDuringExecution
        nodesortpolicy.resourceweights spec.flavorFungibility spec.topologyName
    """,
    "Muster decides how long a job waits, and what it preempts": """
        tolerations.tolerationSeconds spec.preemptionPolicy spec.priority
        schedulingPolicy.scheduleTimeoutSeconds podGroupPolicy.coscheduling
        spec.preRunningDeadlineSeconds spec.admissionScope preemption.borrowWithinCohort
    """,
    "Muster keeps and removes what is left of a job": """
        spec.ttlSecondsAfterFinished spec.deletionStrategy spec.deletionPolicy
        executor.deleteOnTermination
    """,
    "Muster makes no Service, Ingress or metrics for it": """
        spec.monitoring template.monitoring driver.serviceAnnotations driver.serviceLabels
        spec.driverIngressOptions headGroupSpec.serviceType headGroupSpec.headService
        headGroupSpec.enableIngress headGroupSpec.ingressOptions headServiceAnnotations
    """,
    "Muster starts the tasks, and tells them of each other": """
        driver.podName driver.kubernetesMaster spec.failureRetries spec.retryInterval
        dynamicAllocation.shuffleTrackingEnabled dynamicAllocation.shuffleTrackingTimeout
        elasticPolicy.rdzvPort elasticPolicy.rdzvHost elasticPolicy.rdzvId
        spec.submitterConfig spec.submitterPodTemplate spec.jobId autoscalerOptions
        workerGroupSpecs.idleTimeoutSeconds workerGroupSpecs.scaleStrategy
    """,
    "a running job is not updated in place": """
        spec.rolloutStrategy upgradeStrategy containers.resizePolicy containers.stdinOnce
    """,
    "Kubernetes has no such field, and drops it too": """
        template.spec.priorityClass pod.spec.ActiveDeadlineSeconds
    """,
    "it tunes a part that Muster does not have": """
        data.admissionController.* data.service.* data.log.* data.kubernetes.* data.health.*
        partitions.statedumpfilepath properties.* platformSpecificParameters.am*
        platformSpecificParameters.container* platformSpecificParameters.skipLocalTriedResource
        platformSpecificParameters.samePortAllocation
    """,
}  # fmt: skip


def why_harmless(path: FieldPath) -> str | None:
    name = "".join(f".{step}" for step in path if isinstance(step, str))
    for why, fields in _REASONS.items():
        if any(fnmatchcase(name, f"*.{field}") for field in fields.split()):
            return why
    return None
