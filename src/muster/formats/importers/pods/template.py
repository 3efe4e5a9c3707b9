"""Reads a pod template. What Muster has no field for goes into the role's `pod.patch`."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass

from muster.formats.importers import metadata
from muster.formats.importers.assembly import assemble
from muster.formats.importers.pods import affinity, container, downward
from muster.formats.importers.pods.placement import placement
from muster.formats.parsing.fields import Field, Fields, compact
from muster.model.job.dialects import expand
from muster.model.job.spec import variable_suffix
from muster.model.units import format_duration, parse_duration

_POD_FIELDS = (
    "automountServiceAccountToken", "dnsConfig", "dnsPolicy", "enableServiceLinks", "hostAliases",
    "hostIPC", "hostNetwork", "hostPID", "hostUsers", "os", "overhead", "readinessGates",
    "resourceClaims", "resources", "runtimeClassName", "securityContext", "shareProcessNamespace",
)  # fmt: skip
_CONTAINER_FIELDS = (
    "envFrom", "lifecycle", "livenessProbe", "readinessProbe", "securityContext", "startupProbe",
    "stdin", "tty", "volumeDevices", "workingDir",
)  # fmt: skip
_DEFAULTS = {"dnsPolicy": "ClusterFirst", "hostIPC": False, "hostNetwork": False, "hostPID": False}
_GRACE = "30s"
_PROBES = ("livenessProbe", "readinessProbe", "startupProbe")
_CONTROLLER_LABELS = re.compile(
    r"(batch\.kubernetes\.io/)?(controller-uid|job-name)|muster\.dev/.*"
)
_SHELL_WORD = re.compile(r"(?:[\w./$-]|\{\w+\})+")
_SHELL_VARIABLE = re.compile(r"\$\$?(?:\{(\w+)\}|(\w+))")
_BEFORE_A_HOST = r"(?:(?<=//)|(?<![\w./-]))"  # in a URL, but not in a path
_AFTER_A_HOST = r"(?:\.[a-z0-9-]+\.svc(?:\.cluster\.local)?)?(?![\w-]|\.\w)"
_NAMED_BY_MUSTER = "Muster names its tasks' hosts, and lists them in MUSTER_HOSTS_<ROLE>"


@dataclass(slots=True)
class Pod:
    role: Fields
    job: Fields  # what the template says of the whole job
    spec: Field
    main: Field
    labels: Fields

    @property
    def restart_policy(self) -> str:
        return self.spec["restartPolicy"].choice("Always", "OnFailure", "Never")

    def add_env(self, **env: object) -> None:
        """Add what the other system's controller sets. The template's own `env` overrides it."""
        self.role["env"] = env | self.role.get("env", {})


def read_pod(
    template: Field,
    main_name: str = "",
    *,
    without: Collection[Field] = (),
    without_volumes: Collection[str] = (),
    known: Mapping[str, str | None] = downward.USUAL,
) -> Pod:
    """`main_name` is the container that is the task, if it is not the first.

    `without` lists init containers to drop, because Muster does their work.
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
    pod = from_parts(
        template["metadata"], spec, main, inits, sidecars, without_volumes, known=known
    )
    pod.job.setdefault("grace", _GRACE)
    pod.role |= {"image": main["image"].required().text(), "command": container.command(main)}
    return pod


def from_parts(
    object_meta: Field,
    spec: Field,
    main: Field,
    inits: list[Field],
    sidecars: list[Field],
    without_volumes: Collection[str] = (),
    volumes: Field | None = None,
    known: Mapping[str, str | None] = downward.USUAL,
) -> Pod:
    """All but the image and the command. The parts may lie anywhere, as they do for Spark."""
    job = metadata.scheduling(object_meta)
    labels, annotations = _unread(object_meta["labels"]), _unread(object_meta["annotations"])
    role = placement(spec)
    stated = {key: str(value) for key, value in (labels | annotations).items()}
    env = container.read_env(main, known := {**known, **stated})
    amounts, limits = container.resources(main["resources"])
    volumes = spec["volumes"] if volumes is None else volumes
    mounted = container.storage(volumes, main, [*inits, *sidecars], without_volumes)
    in_main = _passthrough(main, _CONTAINER_FIELDS) | compact(
        imagePullPolicy=pull_policy(main),
        env=env.patched,
        resources=compact(limits=limits, claims=main["resources"]["claims"].copy()),
        ports=_ports(main),
        volumeMounts=mounted.mounts,
    )
    native_sidecars = [
        downward.rewritten(each, known) | {"restartPolicy": "Always"} for each in sidecars
    ]
    in_spec = _passthrough(spec, _POD_FIELDS) | compact(
        initContainers=[downward.rewritten(each, known) for each in inits] + native_sidecars,
        containers=[{"name": "main"} | in_main] if in_main else None,
        volumes=mounted.patched,
    )
    patch = compact(
        metadata=compact(labels=labels, annotations=annotations),
        spec=in_spec,
    )
    spec.skip("serviceAccount")
    service_account = (spec["serviceAccountName"] or spec["serviceAccount"]).text()
    role["pod"] = compact(
        service_account=None if service_account == "default" else service_account,
        pull_secrets=[secret["name"].text() for secret in spec["imagePullSecrets"].items()],
        volumes=mounted.own,
        secrets=env.secrets,
        shared_memory=mounted.shared_memory,
        patch=patch,
    )
    object_meta.skip("name", "creationTimestamp")  # a controller names its pods, whatever this says
    main.skip("name", "terminationMessagePath", "terminationMessagePolicy")
    spec.skip("schedulerName")
    job |= metadata.priority(spec["priorityClassName"])
    spec["hostname"].ignore(_NAMED_BY_MUSTER)
    spec["subdomain"].ignore(_NAMED_BY_MUSTER)
    job |= compact(
        grace=seconds(spec["terminationGracePeriodSeconds"]),
        timeout=seconds(spec["activeDeadlineSeconds"]),
    )
    return Pod(role | {"resources": amounts, "env": env.plain}, job, spec, main, labels)


def job_with(
    job: Fields, pods: Mapping[str, Pod], hosts: Mapping[str, str] | None = None
) -> Fields:
    """The whole job. `hosts` has, by role, a pattern for the other system's host names.

    The pattern's one group is the task index. Literal matches become Muster's host names.
    """
    graces = [pod.job.pop("grace") for pod in pods.values() if "grace" in pod.job]
    job_fields: Fields = compact(grace=max(graces, key=parse_duration, default=None))
    for pod in pods.values():
        if len({each.job.get("timeout") for each in pods.values()}) > 1:
            pod.spec["activeDeadlineSeconds"].refuse("a job has one `timeout`; give all the same")
        for key, value in pod.job.items():
            if job_fields.setdefault(key, value) != value:
                pod.spec.warn(
                    f"a job has one `{key}`, so an earlier role's is taken: {job_fields[key]}"
                )
        for role, pattern in (hosts or {}).items():
            _rename_hosts(pod, role, pattern)
    job, roles = job_fields | compact(**job), {name: pod.role for name, pod in pods.items()}
    specs = {name: pod.spec for name, pod in pods.items()}
    affinity.apply(job, specs, {name: pod.labels for name, pod in pods.items()}, roles)
    return assemble(job, roles)


def refuse_second_worker(pod: Pod) -> None:
    """For a pod that is done only once all its containers are."""
    for other in pod.spec["containers"].items()[1:]:
        other.refuse(
            "a task is one container; make this a job of its own or, if it only helps the first, "
            "move it to `initContainers` with `restartPolicy: Always`"
        )


def drop_probes(pod: Pod, why: str) -> None:
    for patched in pod.role["pod"].get("patch", {}).get("spec", {}).get("containers", ()):
        for probe in _PROBES:
            patched.pop(probe, None)
            pod.main[probe].ignore(why)


def seconds(field: Field) -> str | None:
    count = field.integer()
    return None if count is None else field.located(format_duration(count))


def pull_policy(main: Field, image: str = "") -> str | None:
    """None if it is Kubernetes' default for the image."""
    last = (image or main["image"].text()).rpartition("/")[2]
    default = "Always" if last.endswith(":latest") or not {":", "@"} & set(last) else "IfNotPresent"
    policy = main["imagePullPolicy"].choice("Always", "IfNotPresent", "Never")
    return None if policy == default else policy


def _rename_hosts(pod: Pod, role: str, pattern: str) -> None:
    whole = re.compile(_BEFORE_A_HOST + pattern + _AFTER_A_HOST)
    reference = rf"$(MUSTER_HOSTS_{variable_suffix(role)}[\1])"

    def as_a_shell_reads(text: str) -> str:
        return _SHELL_VARIABLE.sub(lambda name: literal.get(name[1] or name[2], name[0]), text)

    def renamed_word(word: re.Match[str]) -> str:
        changed, count = whole.subn(reference, as_a_shell_reads(word[0]))
        return changed if count else word[0]

    def renamed(text: object) -> object:
        """A name may be put together from other variables, by Kubernetes or by a shell."""
        filled = expand(str(text).replace("$$", "$$$$"), literal)
        found = isinstance(text, str) and whole.search(as_a_shell_reads(filled))
        return pod.main.located(_SHELL_WORD.sub(renamed_word, filled)) if found else text

    literal = {name: str(value) for name, value in pod.role["env"].items() if "$" not in str(value)}
    if isinstance(pod.role.get("command"), list):
        pod.role["command"] = list(map(renamed, pod.role["command"]))
    pod.role["env"] = {name: renamed(value) for name, value in pod.role["env"].items()}


def _passthrough(owner: Field, keys: Collection[str]) -> Fields:
    written = {key: owner[key].copy() for key in keys if owner[key]}
    return {key: value for key, value in written.items() if value != _DEFAULTS.get(key)}


def _unread(object_meta: Field) -> Fields:
    unread = {
        k: v for k, v in object_meta.entries().items() if v.path not in object_meta.reader.used
    }
    object_meta.skip()
    return {
        key: value.raw_text()
        for key, value in unread.items()
        if not _CONTROLLER_LABELS.fullmatch(key)
    }


def _ports(main: Field) -> list[Fields] | None:
    """All ports of a pod are reachable, so they are declared only for a probe or a hostPort."""
    ports = main["ports"]
    needed = any(main[key] for key in (*_PROBES, "lifecycle")) or any(
        p["hostPort"] for p in ports.items()
    )
    declared: list[Fields] = ports.copy()
    return declared if needed else None
