"""Reads a pod template. What Muster has no field for goes into the role's `pod.patch`."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass

from muster.formats.importers import metadata
from muster.formats.importers.assembly import assemble
from muster.formats.importers.pods import container
from muster.formats.importers.pods.placement import placement
from muster.formats.importers.pods.volumes import storage
from muster.formats.parsing.fields import Field, Fields, stated
from muster.model.job.spec import variable_suffix
from muster.model.units import format_duration

_POD_FIELDS = (
    "automountServiceAccountToken", "dnsConfig", "dnsPolicy", "enableServiceLinks", "hostAliases",
    "hostIPC", "hostNetwork", "hostPID", "hostUsers", "os", "overhead", "readinessGates",
    "resourceClaims", "resources", "runtimeClassName", "securityContext", "shareProcessNamespace",
)  # fmt: skip
_CONTAINER_FIELDS = (
    "envFrom", "livenessProbe", "readinessProbe", "securityContext", "startupProbe", "stdin", "tty",
    "volumeDevices", "workingDir",
)  # fmt: skip
_DEFAULTS = {
    "dnsPolicy": "ClusterFirst", "hostIPC": False, "hostNetwork": False, "hostPID": False,
    "terminationMessagePolicy": "File",
}  # fmt: skip
_PROBES = ("livenessProbe", "readinessProbe", "startupProbe")
_OF_CONTROLLERS = re.compile(r"(batch\.kubernetes\.io/)?(controller-uid|job-name)|muster\.dev/.*")
_BEFORE_A_HOST = r"(?:(?<=//)|(?<![\w./-]))"  # in a URL, but not in a path
_AFTER_A_HOST = r"(?:\.[a-z0-9-]+\.svc(?:\.cluster\.local)?)?(?![\w-]|\.\w)"
_NAMED_BY_MUSTER = "Muster names its tasks' hosts, and lists them in MUSTER_HOSTS_<ROLE>"


@dataclass(slots=True)
class Pod:
    role: Fields
    job: Fields  # what the template says of the whole job
    spec: Field
    main: Field

    @property
    def restart_policy(self) -> str:
        return self.spec["restartPolicy"].choice("Always", "OnFailure", "Never")

    def set_variables(self, **variables: object) -> None:
        """Those that the other system's controller adds. The template's own come after them."""
        self.role["env"] = variables | self.role.get("env", {})


def read_pod(
    template: Field,
    main_name: str = "",
    *,
    without: Collection[Field] = (),
    without_volumes: Collection[str] = (),
) -> Pod:
    """`main_name` is the container that is the task, if it is not the first.

    `without` are init containers that Muster does the work of.
    """
    spec = template.required()["spec"].required()
    template.skip("apiVersion", "kind")
    containers = spec["containers"].required().items()
    main = next((each for each in containers if each["name"].text() == main_name), containers[0])
    sidecars = [each for each in containers if each is not main]
    for sidecar in sidecars:
        sidecar.warn(f"runs as a sidecar, so it is stopped when {main['name'].text()} ends")
    skipped = {each.path for each in without}
    inits = [each for each in spec["initContainers"].items() if each.path not in skipped]
    pod = from_parts(template["metadata"], spec, main, inits, sidecars, without_volumes)
    pod.role |= {"image": main["image"].required().text(), "command": container.command(main)}
    return pod


def from_parts(
    marks: Field,
    spec: Field,
    main: Field,
    inits: list[Field],
    sidecars: list[Field],
    without_volumes: Collection[str] = (),
    volumes: Field | None = None,
) -> Pod:
    """All but the image and the command. The parts may lie anywhere, as they do for Spark."""
    job = metadata.scheduling(marks)
    labels = _unread(marks["labels"])
    role, wishes = placement(spec, labels)
    variables = container.variables(main["env"])
    amounts, limits = container.resources(main["resources"])
    volumes = spec["volumes"] if volumes is None else volumes
    mounted = storage(volumes, main, [*inits, *sidecars], without_volumes)
    in_main = _passed_on(main, _CONTAINER_FIELDS) | stated(
        imagePullPolicy=pull_policy(main),
        env=variables.patched,
        resources=stated(limits=limits, claims=main["resources"]["claims"].copy()),
        ports=_ports(main),
        volumeMounts=mounted.mounts,
        lifecycle=stated(postStart=main["lifecycle"]["postStart"].copy()),
    )
    main["lifecycle"]["preStop"].ignore("Muster sends SIGTERM to every process, so use a trap")
    beside = [each.copy() | {"restartPolicy": "Always"} for each in sidecars]
    in_spec = _passed_on(spec, _POD_FIELDS) | stated(
        initContainers=[each.copy() for each in inits] + beside,
        containers=[{"name": "main"} | in_main] if in_main else None,
        volumes=mounted.patched,
    )
    patch = stated(
        metadata=stated(labels=labels, annotations=_unread(marks["annotations"])), spec=in_spec
    )
    spec.skip("serviceAccount")
    account = (spec["serviceAccountName"] or spec["serviceAccount"]).text()
    role["pod"] = stated(
        service_account=None if account == "default" else account,
        pull_secrets=[secret["name"].text() for secret in spec["imagePullSecrets"].items()],
        volumes=mounted.own,
        secrets=variables.secrets,
        shared_memory=mounted.shared_memory,
        patch=patch,
    )
    marks.skip("name", "creationTimestamp")  # a controller names its pods, whatever this says
    main.skip("name", "terminationMessagePath", "terminationMessagePolicy")
    spec.skip("schedulerName")
    job |= metadata.priority(spec["priorityClassName"])
    spec["hostname"].ignore(_NAMED_BY_MUSTER)
    spec["subdomain"].ignore(_NAMED_BY_MUSTER)
    job |= wishes | stated(
        grace=seconds(spec["terminationGracePeriodSeconds"]),
        timeout=seconds(spec["activeDeadlineSeconds"]),
    )
    return Pod(role | {"resources": amounts, "env": variables.plain}, job, spec, main)


def job_with(
    job: Fields, pods: Mapping[str, Pod], hosts: Mapping[str, str] | None = None
) -> Fields:
    """The whole job. `hosts` has, by role, a pattern for the other system's host names.

    Its one group is the index. Where such a name is written out, it becomes that of Muster's task.
    """
    wishes: Fields = {}
    for pod in pods.values():
        for key, value in pod.job.items():
            if wishes.setdefault(key, value) != value:
                pod.spec.warn(
                    f"a job has one `{key}`, so an earlier role's is taken: {wishes[key]}"
                )
        for role, pattern in (hosts or {}).items():
            _rename_hosts(pod, role, pattern)
    return assemble(wishes | stated(**job), {name: pod.role for name, pod in pods.items()})


def seconds(field: Field) -> str | None:
    count = field.whole()
    return None if count is None else field.gives(format_duration(count))


def pull_policy(main: Field, image: str = "") -> str | None:
    """Unless it is Kubernetes' default for the image."""
    last = (image or main["image"].text()).rpartition("/")[2]
    usual = "Always" if last.endswith(":latest") or not {":", "@"} & set(last) else "IfNotPresent"
    policy = main["imagePullPolicy"].choice("Always", "IfNotPresent", "Never")
    return None if policy == usual else policy


def _rename_hosts(pod: Pod, role: str, pattern: str) -> None:
    whole = re.compile(_BEFORE_A_HOST + pattern + _AFTER_A_HOST)
    reference = rf"$(MUSTER_HOSTS_{variable_suffix(role)}[\1])"

    def renamed(text: object) -> object:
        found = isinstance(text, str) and whole.search(text)
        return pod.main.gives(whole.sub(reference, str(text))) if found else text

    if "command" in pod.role:
        pod.role["command"] = list(map(renamed, pod.role["command"]))
    pod.role["env"] = {name: renamed(value) for name, value in pod.role["env"].items()}


def _passed_on(owner: Field, keys: Collection[str]) -> Fields:
    written = {key: owner[key].copy() for key in keys if owner[key]}
    return {key: value for key, value in written.items() if value != _DEFAULTS.get(key)}


def _unread(marks: Field) -> Fields:
    unread = {k: v for k, v in marks.entries().items() if v.path not in marks.reader.used}
    marks.skip()
    return {
        key: value.words() for key, value in unread.items() if not _OF_CONTROLLERS.fullmatch(key)
    }


def _ports(main: Field) -> list[Fields] | None:
    """Every port of a pod can be reached, so only one that something refers to needs declaring."""
    ports = main["ports"]
    needed = any(main[probe] for probe in _PROBES) or any(p["hostPort"] for p in ports.items())
    declared: list[Fields] = ports.copy()
    return declared if needed else None
