"""Writes what Slurm is given for one run of a job: sbatch's options, and each task's script."""

from __future__ import annotations

import math
import re
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import takewhile

from muster.backends.pip import with_packages
from muster.backends.placing.runs import HOST, name_of
from muster.backends.slurm.admission import is_script
from muster.backends.slurm.site import Site
from muster.model.cluster import SlurmSettings
from muster.model.launch import THREAD_COUNTS, Launch
from muster.model.node import GPU_MODEL_LABEL, NODE_LABEL
from muster.model.resources import CPU, GPU, MEMORY
from muster.model.units import MIB, MILLI

# Slurm's own input variables, which a job may set in its `env`.
_OPTIONS = {
    f"SBATCH_{name.upper()}": name
    for name in ("partition", "account", "qos", "constraint", "reservation")
}
_ARRAY = "SLURM_ARRAY_TASK_"
_MAX_NOTICE = 65535  # the most seconds that `--signal` takes


@dataclass(frozen=True, slots=True)
class Request:
    options: tuple[str, ...]  # runs with the same can be one array
    files: Mapping[str, str]  # by name, in the run's directory
    directory: str = ""  # to submit from
    directives: str | None = None  # of an sbatch script, which is never part of a larger array
    index: int = 0  # in that script's own array


def request(
    launches: Sequence[Launch],
    settings: SlurmSettings,
    site: Site,
    root: str,
    secrets: Mapping[str, str],
    has_code: bool,
) -> Request:
    """`root` is this installation's directory on the cluster."""
    job, spec = launches[0].job, launches[0].job.spec
    work = f"{root}/code/{job.root}" if has_code else ""
    if is_script(spec):
        return _for_script(launches, settings, root, secrets, work)
    chosen = {name: getattr(settings, name, None) for name in _OPTIONS.values()}
    chosen |= {
        name: spec.env[variable] for variable, name in _OPTIONS.items() if variable in spec.env
    }
    most = site.limits.get(chosen["partition"], math.inf)
    limit = min(
        most, math.ceil((spec.timeout + spec.grace) / 60 + 1) * 60 if spec.timeout else most
    )
    sizes = _sizes(launches, site)
    options = [*(f"--{name}={value}" for name, value in chosen.items() if value), *sizes]
    if limit < math.inf:
        options.append(f"--time={max(int(limit // 60), 1)}")
    # The notice also shows later that the limit was the cause, when Slurm has forgotten the job.
    saves = bool(spec.checkpoints) and limit == most
    notice = min(max(spec.grace, 1) if saves else 1, limit / 2, _MAX_NOTICE)
    options.append(f"--signal=B:USR1@{math.ceil(notice)}")
    hosts = {launch.attempt.host: position for position, launch in enumerate(launches)}
    checkpoints = f"{root}/checkpoints/{job.id}"
    shared = {
        "tasks": len(launches),
        "step": shlex.join(size for size in sizes if not size.startswith("--mem")),
        "work": work,
        "checkpoints": checkpoints,
        "saves": "1" * saves,
        "grace": math.ceil(spec.grace),
    }
    files = {"settings": _assignments(shared), "setup": settings.setup or ""}
    for position, launch in enumerate(launches):
        threads = dict.fromkeys(THREAD_COUNTS, str(launch.resources[CPU] // MILLI))
        env = {**threads, "PYTHONUNBUFFERED": "1", **launch.env, **secrets}
        env |= {"MUSTER_ATTEMPT_ID": launch.attempt.name, "MUSTER_CHECKPOINT_DIR": checkpoints}
        env |= {name: f"{root}/checkpoints/{other}" for name, other in spec.checkpoints_of.items()}
        argv = with_packages(launch, f"{root}/pip", "/dev/null")
        files[f"{position}.sh"] = _task(env, argv, hosts)
        files[f"{position}.sh"] += _assignments({"attempt": launch.attempt.name})
        if image := spec.roles[launch.attempt.role].image or spec.image:
            inside = {"image": _for_apptainer(image), "root": root}
            inside["gpus"] = "1" * (GPU in launch.resources)
            files[f"{position}.sh"] += _assignments(inside)
    options += f"--job-name=muster-{job.root}", "--no-requeue", "--output=/dev/null"
    return Request((*options, *settings.options), files)


def _for_script(
    launches: Sequence[Launch],
    settings: SlurmSettings,
    root: str,
    secrets: Mapping[str, str],
    work: str,
) -> Request:
    """The cluster's settings come before the script's directives, which override them."""
    job, spec = launches[0].job, launches[0].job.spec
    _, text, *arguments = tuple(spec.roles[launches[0].attempt.role].command or ())
    usual = (
        f"--{name}={value}"
        for name in _OPTIONS.values()
        if (value := getattr(settings, name, None))
    )
    name = spec.env.get("SLURM_JOB_NAME", spec.name)
    first = [
        f"#SBATCH {shlex.quote(each)}" for each in (f"--job-name={name}", *usual, *settings.options)
    ]
    head = takewhile(lambda line: line.strip()[:1] in ("", "#"), text.splitlines()[1:])
    is_member = f"{_ARRAY}COUNT" in spec.env
    index = (job.member_index or 0) * is_member
    env = {k: v for k, v in spec.env.items() if k.startswith(_ARRAY) or not k.startswith("SLURM_")}
    checkpoints = f"{root}/checkpoints/{job.id}"
    env |= {**secrets, "MUSTER_JOB": job.id, "MUSTER_CHECKPOINT_DIR": checkpoints}
    argv = with_packages(
        replace(launches[0], argv=("./script", *arguments)), f"{root}/pip", "/dev/null"
    )
    own = f"{root}/runs/{name_of(launches[0].attempt)}/script"
    files = {
        "settings": _assignments({"tasks": len(launches), "checkpoints": checkpoints, "script": 1}),
        "setup": settings.setup or "",
        "script": text,
        "0.sh": _task(env, [own if word == "./script" else word for word in argv], {}),
    }
    options = (f"--array={index}",) * is_member
    return Request(options, files, work, "\n".join((*first, *head)), index)


def _for_apptainer(image: str) -> str:
    is_own = "://" in image or image.startswith(("/", "./")) or image.endswith(".sif")
    return image if is_own else f"docker://{image}"


def _assignments(values: Mapping[str, object]) -> str:
    return "".join(f"{name}={shlex.quote(str(value))}\n" for name, value in values.items())


def _sizes(launches: Sequence[Launch], site: Site) -> list[str]:
    """Every task gets what the largest needs."""
    spec, first = launches[0].job.spec, launches[0]
    cpus, memory = (max(each.resources.get(name, 0) for each in launches) for name in (CPU, MEMORY))
    sizes = [f"--ntasks={len(launches)}", f"--cpus-per-task={cpus // MILLI}"]
    if memory:
        sizes.append(f"--mem-per-cpu={math.ceil(memory / MIB / (cpus // MILLI))}M")
    if gpus := first.resources.get(GPU, 0) // MILLI:
        planned = next((node for node in site.nodes if node.name == first.attempt.node), None)
        is_choosy = spec.gpu_model or spec.roles[first.attempt.role].gpu_model
        model = f"{planned.labels[GPU_MODEL_LABEL]}:" if planned and is_choosy else ""
        sizes.append(f"--gpus-per-task={model}{gpus}")
    if per_node := spec.max_per.get(NODE_LABEL):
        sizes += f"--ntasks-per-node={per_node}", f"--nodes={-(-len(launches) // per_node)}"
    return sizes


def _task(env: Mapping[str, str], argv: Sequence[str], hosts: Mapping[str, int]) -> str:
    """Sets two arrays for run.sh. A stand-in for a host becomes that task's entry in `hosts`."""

    def word(text: str) -> str:
        parts = re.split(f"({HOST})", text)
        return "".join(
            f'"${{hosts[{hosts[part]}]}}"' if part in hosts else shlex.quote(part) for part in parts
        )

    variables = (word(f"{name}={value}") for name, value in env.items())
    return f"variables=({' '.join(variables)})\ncommand=({' '.join(map(word, argv))})\n"
