"""The parts of a pod that bring a task its code, data, packages and secrets."""

from __future__ import annotations

import hashlib
import json
import math
import shlex
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace

from muster.backends.kubernetes.pods import names, parts
from muster.backends.kubernetes.pods.parts import BUSYBOX, env_list, literal, main_of
from muster.backends.kubernetes.pods.patching import Manifest, merged, typed
from muster.backends.kubernetes.pods.user_spec import in_main, mounted
from muster.backends.pip import with_packages
from muster.model.cluster import ClusterSpec
from muster.model.job.pod import OWN_DIRECTORY
from muster.model.job.resolved import ResolvedJob
from muster.model.launch import Launch
from muster.model.state.job import Job
from muster.staging.plan import Plan, plan_for

SECRETS_FILE = f"{OWN_DIRECTORY}/secrets/variables"
_DATA = f"{OWN_DIRECTORY}/data"
_KEPT = f"{OWN_DIRECTORY}/kept"
_PIP_CACHE = f"{OWN_DIRECTORY}/pip"
_SECRETS_MOUNT = {"name": "muster-secrets", "mountPath": f"{OWN_DIRECTORY}/secrets"}
_FETCH, _STAGE = literal(parts.script("fetch.sh")), literal(parts.script("stage.sh"))
_SERVE = f'[ ! -e {SECRETS_FILE} ] || . {SECRETS_FILE}; exec python -P -m muster.staging pod "$@"'
_NOT_FOR_STAGER = ("PATH", "HOME", "PYTHON", "LD_")  # they describe the task's image


@dataclass(frozen=True, slots=True)
class CodeLink:
    url: str = field(repr=False)  # signed, so whoever has it can read the code
    digest: str


def sidecar(cluster: ClusterSpec, spec: ResolvedJob) -> Manifest:
    """The fields of the stager that count towards the pod's request."""
    if not spec.stages_data or cluster.staging is None:
        return {}
    container = {
        "name": names.STAGER,
        "image": cluster.staging.image,
        "restartPolicy": "Always",
        "resources": parts.requirements(cluster.staging.resources, spec.best_effort),
        "securityContext": parts.UNPRIVILEGED,
    }
    patch = typed(cluster.staging.patch, ("staging", "patch"))
    return merged({"spec": {"initContainers": [container]}}, patch)


def storage(cluster: ClusterSpec, job: Job) -> Manifest:
    part: Manifest = {}
    if job.spec.has_secrets:
        part = in_main(volumeMounts=[_SECRETS_MOUNT])
        part["spec"]["volumes"] = [{"name": "muster-secrets", "emptyDir": {"medium": "Memory"}}]
    if (job.spec.outputs or job.spec.checkpoint_store) and cluster.checkpoints:
        kept = {"mountPath": _KEPT, "subPath": f"{job.id}.data"}
        part = merged(part, mounted("muster-checkpoints", cluster.checkpoints, **kept))
    if job.spec.pip and cluster.checkpoints:
        # A directory for each user, or one could plant code in the packages of another.
        directory = f"pip-{hashlib.sha256(job.submitter.user.encode()).hexdigest()[:16]}"
        cache = {"mountPath": _PIP_CACHE, "subPath": directory}
        part = merged(part, mounted("muster-checkpoints", cluster.checkpoints, **cache))
    return part


def completed(pod: Manifest, launch: Launch) -> Manifest:
    """Completes a task's pod, which is otherwise ready."""
    job = launch.job.spec
    if not job.needs_provisions:
        return pod
    spec, main = pod["spec"], main_of(pod)
    inits = {container["name"]: container for container in spec["initContainers"]}
    if job.pip:
        own = len(main["command"]) - len(launch.argv)
        marked = with_packages(replace(launch, argv=()), _PIP_CACHE, "/dev/termination-log")
        command = [*main["command"][:own], *map(literal, marked), *main["command"][own:]]
        main = main | {"command": command}
    if job.has_secrets:
        waiting = {"env": env_list({"WAIT_FOR_SECRETS": "1"}), "volumeMounts": [_SECRETS_MOUNT]}
        inits[names.HELPER] = merged(inits[names.HELPER], waiting)
    if job.stages_data:
        directory = main.get("workingDir", parts.CODE_DIR)
        kept = _KEPT * any(mount["mountPath"] == _KEPT for mount in main["volumeMounts"])
        plan = plan_for(launch, directory, f"{_DATA}/inputs", _DATA, kept, in_pod=True)
        main = merged(main, {"env": env_list(plan.variables)})
        stage = [{"name": "STAGE", "value": _stage_script(plan)}]
        inits[names.HELPER] = merged(inits[names.HELPER], {"env": stage})
        # Last, since it needs what the helper brings.
        inits[names.STAGER] = _stager(inits.pop(names.STAGER), main, plan)
    containers = [main if each["name"] == names.MAIN else each for each in spec["containers"]]
    return pod | {"spec": spec | {"containers": containers, "initContainers": [*inits.values()]}}


def fetching(pod: Manifest, code: CodeLink) -> Manifest:
    """The pod, with an init container that fetches its code and does not wait to be sent it."""
    variables = env_list({"WAIT_FOR_CODE": "", "CODE_URL": code.url, "CODE_DIGEST": code.digest})
    helper = {"name": names.HELPER, "env": [*variables, {"name": "FETCH_CODE", "value": _FETCH}]}
    note = {"annotations": {names.FETCHES_CODE: "true"}}
    return merged(pod, {"metadata": note, "spec": {"initContainers": [helper]}})


def secrets_script(variables: Mapping[str, str]) -> bytes:
    """What SECRETS_FILE holds."""
    lines = (f"export {name}={shlex.quote(value)}\n" for name, value in variables.items())
    return "".join(lines).encode()


def _stage_script(plan: Plan) -> str:
    stores = "1" if plan.outputs or plan.checkpoints else ""
    return f"_stores={stores} _save_every={math.ceil(plan.ask_every)}\n{_STAGE}"


def _stager(stated: Manifest, main: Manifest, plan: Plan) -> Manifest:
    """It has the task's volumes, variables and user, and so can access what the task can."""
    user = main.get("securityContext", {})
    listening = {"command": [BUSYBOX, "test", "-p", f"{parts.STATE_DIR}/replies"]}
    like_main = {
        "command": [BUSYBOX, "sh", "-c", literal(_SERVE), "stage", parts.STATE_DIR],
        "args": [literal(json.dumps(asdict(plan)))],
        "env": [each for each in main["env"] if not each["name"].startswith(_NOT_FOR_STAGER)],
        "envFrom": main.get("envFrom", []),
        "volumeMounts": main["volumeMounts"],
        "securityContext": {key: user[key] for key in ("runAsUser", "runAsGroup") if key in user},
        # So that an image that cannot run the stager shows as a pod that does not start.
        "startupProbe": {"exec": listening, "periodSeconds": 1, "failureThreshold": 120},
    }
    return merged(like_main, stated)
