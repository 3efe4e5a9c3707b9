"""Checks what a job asks of its pods against its queue's policy."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from fnmatch import fnmatchcase
from pathlib import PurePosixPath
from typing import Any

from muster.backends.kubernetes.pods import names
from muster.backends.kubernetes.pods.patching import Manifest
from muster.backends.kubernetes.pods.user_spec import network_of, user_parts
from muster.model.errors import Refused, quoted
from muster.model.job.pod import PodPolicy
from muster.model.job.resolved import ResolvedJob

# Whatever is not listed in this file needs `privileged`, so a field that is new in Kubernetes is
# safe by default.
_PLAIN_POD_FIELDS = frozenset({
    "affinity", "automountServiceAccountToken", "containers", "dnsConfig", "enableServiceLinks",
    "hostAliases",
    "hostUsers", "imagePullSecrets", "initContainers", "os", "overhead", "priorityClassName",
    "readinessGates", "resourceClaims", "resources", "runtimeClassName", "securityContext",
    "serviceAccount", "serviceAccountName", "shareProcessNamespace", "volumes",
})  # fmt: skip
_PLAIN_SECURITY_FIELDS = frozenset({
    "allowPrivilegeEscalation", "capabilities", "fsGroup", "fsGroupChangePolicy",
    "readOnlyRootFilesystem", "runAsGroup", "runAsNonRoot", "runAsUser", "supplementalGroups",
    "supplementalGroupsPolicy",
})  # fmt: skip
_PLAIN_VOLUME_FIELDS = frozenset({
    "name", "configMap", "downwardAPI", "emptyDir", "ephemeral", "hostPath", "image",
    "persistentVolumeClaim", "projected", "secret",
})  # fmt: skip
_MAPS = frozenset({
    "annotations", "labels", "limits", "matchLabels", "options", "overhead", "requests",
    "userAnnotations", "volumeAttributes",
})  # fmt: skip

# Not even a privileged queue's jobs set these, since Muster's bookkeeping depends on them.
_INSTEAD = {
    "activeDeadlineSeconds": "use `timeout`",
    "hostname": "tasks are named by role and index",
    "nodeName": "use `select`",
    "nodeSelector": "use `select`",
    "restartPolicy": "use `retries`",
    "schedulerName": "Muster places the pod",
    "schedulingGates": "use `after`",
    "subdomain": "tasks are named by role and index",
    "terminationGracePeriodSeconds": "use `grace`",
    "tolerations": "use `tolerate`",
    "topologySpreadConstraints": "use `max_per`",
}
_INSTEAD_IN_MAIN = {
    "args": "use `command`",
    "command": "use `command`",
    "restartPolicy": "use `retries`",
    "terminationMessagePath": "write to /dev/termination-log",
}
_NAMED = {"service_accounts": "service account", "secrets": "secret", "claims": "claim"}
_NAMED |= {"capabilities": "capability", "priority_classes": "priority class"}

_Need = tuple[str, str]  # a field of PodPolicy, and what is wanted of it


def namespace_for(spec: ResolvedJob, policy: PodPolicy, default: str) -> str:
    return (spec.pod and spec.pod.namespace) or policy.namespace or default


def may_use_namespace(policy: PodPolicy, namespace: str, default: str) -> bool:
    return namespace == (policy.namespace or default) or _listed(namespace, policy.namespaces)


def check(spec: ResolvedJob, queue: str, policy: PodPolicy, default_namespace: str) -> None:
    """Raise InvalidInput for the first thing that the job may not have."""

    def denial(what: str, field: str) -> str:
        return f"queue {queue} may not use {what}; an operator can allow it in `pods.{field}`"

    namespace = namespace_for(spec, policy, default_namespace)
    if not may_use_namespace(policy, namespace, default_namespace):
        raise Refused.at(("pod", "namespace"), denial(f"namespace {namespace}", "namespaces"))
    for role in spec.roles:
        if network := network_of(spec, role):
            for wanted in (*network.rdma, *network.attach, *(["host"] if network.host else [])):
                if not (policy.privileged or _listed(wanted, policy.networks)):
                    raise Refused.at(("pod", "network"), denial(quoted(wanted), "networks"))
        for at, part in user_parts(spec, role):
            if reserved := next(_reserved(part), None):
                raise Refused.at(at, reserved)
            for field, wanted in _needs(part):
                if not _allowed(policy, field, wanted):
                    noun = _NAMED.get(field, "the node's directory")
                    what = wanted if field == "privileged" else f"{noun} {quoted(wanted)}"
                    raise Refused.at(at, denial(what, field))


def _allowed(policy: PodPolicy, field: str, wanted: str) -> bool:
    if policy.privileged and field in ("privileged", "host_paths", "capabilities"):
        return True
    if field == "host_paths":
        path = PurePosixPath(wanted)
        return ".." not in path.parts and any(map(path.is_relative_to, policy.host_paths))
    return field != "privileged" and _listed(wanted, getattr(policy, field))


def _listed(name: str, patterns: Iterable[str]) -> bool:
    return any(fnmatchcase(name, pattern) for pattern in patterns)


def _reserved(part: Manifest) -> Iterator[str]:
    metadata, spec = part.get("metadata", {}), part.get("spec", {})
    fixed = (part.keys() - {"metadata", "spec"}) | (metadata.keys() - {"labels", "annotations"})
    for field in sorted(fixed):
        yield f"`{field}` is set by Muster; a patch has `spec`, labels and annotations"
    for key in (*metadata.get("labels", ()), *metadata.get("annotations", ())):
        if key.startswith(names.PREFIX):
            yield f"{quoted(key)} is set by Muster"
    for field in sorted(spec.keys() & _INSTEAD):
        yield f"`{field}` is set by Muster; {_INSTEAD[field]}"
    if "nodeAffinity" in spec.get("affinity", {}):
        yield "`nodeAffinity` is set by Muster; use `select` or `avoid`"
    for container in spec.get("containers", ()):
        if container.get("name") != names.MAIN:
            yield (
                f"the only container is `{names.MAIN}`, since another would keep the pod from "
                "ending; add a sidecar to `initContainers`, with `restartPolicy: Always`"
            )
        for field in sorted(container.keys() & _INSTEAD_IN_MAIN):
            yield f"`{field}` is set by Muster; {_INSTEAD_IN_MAIN[field]}"
    for field, value in _walk(spec):
        if field in ("volumes", "volumeMounts", "volumeDevices", "initContainers"):
            for item in value:
                if item.get("name", "").startswith("muster"):
                    yield f"{quoted(item['name'])}: names that start with `muster` are Muster's"


def _needs(part: Manifest) -> Iterator[_Need]:
    spec = part.get("spec", {})
    yield from _unusual(spec, _PLAIN_POD_FIELDS, "`{}`")
    for key in part.get("metadata", {}).get("annotations", ()):
        if "security." in key.partition("/")[0] or key.startswith("k8s.v1.cni.cncf.io/"):
            yield "privileged", f"the annotation {key}"
    for field in ("serviceAccount", "serviceAccountName"):
        if field in spec:
            yield "service_accounts", spec[field]
    if spec.get("automountServiceAccountToken"):
        yield "service_accounts", spec.get("serviceAccountName", "default")
    for field, value in _walk(spec):
        yield from _needs_of(field, value, spec)


def _needs_of(field: str, value: Any, spec: Manifest) -> Iterator[_Need]:
    match field:
        case "volumes":
            for volume in value:
                yield from _unusual(volume, _PLAIN_VOLUME_FIELDS, "a volume of the kind `{}`")
        case "securityContext":
            confined = {"type": "RuntimeDefault"}
            loosened = {name: setting for name, setting in value.items() if setting != confined}
            yield from _unusual(loosened, _PLAIN_SECURITY_FIELDS, "`securityContext.{}`")
        case "capabilities":
            yield from (("capabilities", name) for name in value.get("add", ()))
        case "hostPath":
            yield "host_paths", value.get("path", "")
        case "hostPort" if value:
            yield "privileged", "a `hostPort`"
        case "httpGet" | "tcpSocket" if value.get("host"):
            yield "privileged", "a probe or hook that calls another host"
        case "persistentVolumeClaim":
            yield "claims", value.get("claimName", "")
        case "dataSource" | "dataSourceRef":
            yield "claims", value.get("name", "")
        case "namespaces" | "namespaceSelector":  # it could keep other teams' pods off its nodes
            yield "privileged", "an affinity to pods of other namespaces"
        case "volumeName":
            yield "privileged", "a volume by its `volumeName`"
        case "secret" | "secretRef" | "secretKeyRef":
            yield "secrets", value.get("secretName") or value.get("name", "")
        case "imagePullSecrets":
            yield from (("secrets", secret.get("name", "")) for secret in value)
        case "serviceAccountToken" | "podCertificate":
            yield "service_accounts", spec.get("serviceAccountName", "default")
        case "priorityClassName":
            yield "priority_classes", value


def _unusual(fields: Manifest, plain: frozenset[str], wording: str) -> Iterator[_Need]:
    for name, value in fields.items():
        if name not in plain and value is not False:
            yield "privileged", wording.format(name)


def _walk(value: Any) -> Iterator[tuple[str, Any]]:
    """Every field at any depth, but not the keys of maps, which people choose."""
    if isinstance(value, list):
        for item in value:
            yield from _walk(item)
    elif isinstance(value, dict):
        for field, inner in value.items():
            yield field, inner
            if field not in _MAPS:
                yield from _walk(inner)
