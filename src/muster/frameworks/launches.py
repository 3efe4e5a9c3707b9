"""Turns placed attempts into the commands and variables that a backend starts."""

from __future__ import annotations

from collections.abc import Iterable

from muster.frameworks import long_runs, pytorch, scripts
from muster.frameworks.base import Gang, address
from muster.frameworks.dialects import dialect_of, naming_host, write_files
from muster.frameworks.registry import framework_of
from muster.model.errors import InvalidInput
from muster.model.job.dialects import POD_NAME, SCRIPT, WITH_REFERENCES, expand, pod_name_parts
from muster.model.job.resolve import resolve
from muster.model.job.resolved import ResolvedJob
from muster.model.job.spec import NO_COMMAND, JobSpec, variable_suffix
from muster.model.job.workflow import each_job
from muster.model.launch import Launch
from muster.model.state.job import Attempt, Job

_SCRIPT_IN_POD = "/muster-script/script"
_NEED_NO_SCRIPT = ("", "jax", "mxnet", "pytorch", "tensorflow")


def prepare(spec: JobSpec) -> JobSpec:
    """The job with its framework's roles and defaults, or InvalidInput if it cannot run."""
    spec = pytorch.implied(spec)
    framework = framework_of(spec)
    spec = framework.prepare(spec)
    for name, role in spec.roles.items():
        if role.command is None and not framework.has_command_for(name):
            raise InvalidInput.at(("roles", name, "command"), NO_COMMAND)
        if role.runs_entrypoint and (spec.framework or "").lower() not in _NEED_NO_SCRIPT:
            message = f"{spec.framework} cannot start the image's entry point; name the program"
            raise InvalidInput.at(("roles", name, "command"), message)
    return spec


def resolve_job(spec: JobSpec) -> ResolvedJob:
    """Resolve a job and its members, with all that their frameworks add."""
    if not spec.jobs:
        return resolve(prepare(spec))
    return resolve(spec).replace(jobs=tuple(map(resolve, each_job(spec, prepare))))


def ports_wanted(spec: ResolvedJob, attempt: Attempt) -> dict[str, int]:
    """A task's ports by name, with 0 where the backend is to choose."""
    for_framework = framework_of(spec).ports(spec, attempt.role, attempt.index)
    return dict.fromkeys(for_framework, 0) | spec.roles[attempt.role].ports


def launches(job: Job, attempts: Iterable[Attempt]) -> list[Launch]:
    """Every attempt of the job's run must have its address by now."""
    spec, gang, framework = job.spec, Gang(job), framework_of(job.spec)
    shared, dialect = _gang_variables(gang), dialect_of(spec)
    files, mount = dialect.files(gang), dialect.mount_path
    mounted = {f"{mount}/{name}": text for name, text in files.items()}
    result = []
    for attempt in attempts:
        role = spec.roles[attempt.role]
        command = role.command or ()
        argv = ("/bin/sh", "-c", command) if isinstance(command, str) else command
        env = pytorch.thread_shares(gang, attempt)
        env |= {name: str(value) for name, value in framework.variables(gang, attempt).items()}
        env |= {name: str(value) for name, value in dialect.variables(gang, attempt, env).items()}
        stated, own = spec.env | role.env, shared | _task_variables(gang, attempt)
        if spec.dialect in WITH_REFERENCES:
            env[POD_NAME] = "".join(pod_name_parts(spec, attempt.role, attempt.index))
            argv, stated = _expand_references(argv, stated, env | own)
        before, own_files = dialect.script(gang, attempt) or "", mounted
        if spec.dialect in WITH_REFERENCES and not attempt.capabilities.own_network:
            before += naming_host(argv)
        if argv[:1] == (SCRIPT,) and attempt.capabilities.needs_image:
            argv, own_files = (_SCRIPT_IN_POD, *argv[2:]), mounted | {_SCRIPT_IN_POD: argv[1]}
        unmounted = files and not attempt.capabilities.needs_image
        if unmounted and mount in " ".join((*argv, *stated.values())):
            # A process has no mounts of its own, so its command is pointed at $MUSTER_FOLDER.
            before, directory = write_files(files) + before, scripts.directory_of(job, attempt)
            argv = tuple(word.replace(mount, directory) for word in argv)
            stated = {name: text.replace(mount, directory) for name, text in stated.items()}
        before += long_runs.script(job, attempt)
        env |= long_runs.variables(job, attempt) | stated | own
        script = framework.script(gang, attempt)
        if (before or script) and not role.runs_entrypoint:
            argv = scripts.around(before + (script or 'exec "$@"'), argv)
            env = scripts.variables(job, attempt) | env
        limits = role.request, spec.timeout, spec.grace
        devices = framework.visible_devices(gang, attempt)
        result.append(Launch(job, attempt, argv, env, *limits, own_files, devices))
    return result


def _expand_references(
    argv: tuple[str, ...], stated: dict[str, str], given: dict[str, str]
) -> tuple[tuple[str, ...], dict[str, str]]:
    """A variable may refer to those that are given, and to those that are stated before it."""
    known = given | {name: text for name, text in stated.items() if name.startswith("MUSTER_")}
    for name, text in stated.items():
        known[name] = expand(text, known)
    return tuple(expand(word, known) for word in argv), {name: known[name] for name in stated}


def _gang_variables(gang: Gang) -> dict[str, str]:
    variables = {
        "MUSTER_JOB": gang.job.id,
        "MUSTER_JOB_NAME": gang.job.spec.name,
        "MUSTER_WORLD_SIZE": str(sum(map(len, gang.hosts.values()))),
    }
    for name, role in gang.job.spec.roles.items():
        tasks = gang.of(name)
        variables[f"MUSTER_HOSTS_{variable_suffix(name)}"] = ",".join(gang.hosts[name])
        for port in role.ports:
            addresses = ",".join(address(task, port) for task in tasks)
            variables[f"MUSTER_ADDRESSES_{variable_suffix(f'{name}_{port}')}"] = addresses
    return variables


def _task_variables(gang: Gang, task: Attempt) -> dict[str, str]:
    return {
        "MUSTER_ROLE": task.role,
        "MUSTER_INDEX": str(task.index),
        "MUSTER_ATTEMPT": str(task.number),
        "MUSTER_RANK": str(gang.rank(task)),
    } | {f"MUSTER_PORT_{variable_suffix(name)}": str(port) for name, port in task.ports.items()}
