"""An sbatch script as a job. Each of its nodes is a task, and the first runs the script."""

from __future__ import annotations

import re
import signal
from collections.abc import Callable
from pathlib import PurePath
from typing import TypeVar

from muster.formats.importers.assembly import assemble, name_from_file, reaction
from muster.formats.importers.slurm import directives
from muster.formats.parsed_file import ParsedFile
from muster.formats.parsing.fields import Field, FieldReader, Fields, as_document, compact
from muster.model.errors import quoted
from muster.model.job import dialects
from muster.model.job.array import MAX_MEMBERS, write_ranges
from muster.model.job.naming import as_job_name
from muster.model.units import MIB, format_bytes, format_duration
from muster.slurm_commands import syntax

T = TypeVar("T")

_SIZES = {"K": 1024, "": MIB, "M": MIB, "G": 1024 * MIB, "T": 1024 * 1024 * MIB}
_GPU_OPTIONS = ("--gres", "--gpus-per-node", "--gpus-per-task", "--gpus")
_DEPENDENCIES = {"afterok": "after", "afterany": "after_end", "afternotok": "after_failure"}
_MAX_NODES = 1000
# Options that sbatch passes on as they are written.
_VARIABLES = {
    "--account": "SLURM_JOB_ACCOUNT",
    "--chdir": dialects.SBATCH_DIRECTORY,
    "--qos": "SLURM_JOB_QOS",
    **{f"--{name}": variable for name, variable in dialects.SBATCH_FILES.items()},
    **{
        option: f"SLURM_{option[2:].upper().replace('-', '_')}"
        for option in (
            *_GPU_OPTIONS[1:], "--cpus-per-gpu", "--cpus-per-task", "--distribution", "--gpu-bind",
            "--ntasks-per-gpu", "--ntasks-per-node",
        )
    },
}  # fmt: skip


def from_script(text: str, source: str, *, for_slurm: bool = False) -> ParsedFile:
    script = text.replace("\r\n", "\n") if "\n" in text else text.replace("\r", "\n")
    document, warnings = directives.read(script, source)
    reader = FieldReader(directives.for_slurm(document) if for_slurm else document)
    for name in directives.names(directives.UNWATCHABLE) if for_slurm else ():
        reader.root[name].refuse("Muster could not follow such a job; remove the option")
    job = as_document(_job(reader.root, script, source), reader.root)
    return ParsedFile(source, "sbatch script", job, warnings=(*reader.warnings(), *warnings))


def _job(options: Field, script: str, source: str) -> Fields:
    for table, why in directives.REFUSED.items():
        options[directives.names(table)[0]].refuse(why)
    for table, why in directives.IGNORED.items():
        for option in directives.names(table):
            options[option].ignore(why)
    options.skip(*directives.names(directives.AS_MUSTER_DOES), "--no-requeue")
    name, partitions = options["--job-name"].raw_text(), options["--partition"].text().split(",")
    if len(partitions) > 1:
        options["--partition"].warn(f"a job has one queue, so it goes to {partitions[0]}")
    nodes, resources, env = _allocation(options)
    env |= compact(SLURM_JOB_PARTITION=partitions[0]) | _variables(options)
    nice = options["--nice"].text().replace("yes", "100")
    job = compact(
        name=as_job_name(name) or name_from_file(source),
        queue=options["--partition"].located(partitions[0]),
        priority=-100 if nice == "100" else -options["--nice"].integer(0, minimum=None) or None,
        array=_array(options["--array"], env),
        dialect="slurm",
        image=options["--container-image"].text().replace("#", "/"),
        timeout=_time(options["--time"]),
    )
    if (own_name := name or PurePath(source).name) != job["name"]:
        env["SLURM_JOB_NAME"] = own_name
    if options["--no-requeue"]:
        job["on"] = [reaction(["lost", "preempted"], "fail")]
    else:
        job["exit_codes"] = {"transient": [dialects.REQUEUE_CODE], "permanent": []}
    job |= {"env": env} | _dependencies(options["--dependency"]) | _placement(options)
    node = {"command": _command(options, script), "resources": resources}
    if nodes == 1:
        return assemble(job, {"worker": node})
    env[dialects.MPI_SLOTS] = str(-(-int(env.get("SLURM_NTASKS", nodes)) // nodes))
    others = {"replicas": nodes - 1, "resources": resources}
    return assemble(job | {"framework": "mpi"}, {"launcher": node, "worker": others})


def _command(options: Field, script: str) -> list[str]:
    if all(line.lstrip()[:1] in ("", "#") for line in script.split("\n")):
        raise options.error("has directives, but no command to run; it may have been cut short")
    script = script.lstrip()
    whole = script if script.startswith("#!") else f"#!/bin/bash\n{script}"
    return [dialects.SCRIPT, options.located(whole)]


def _variables(options: Field) -> Fields:
    env = {
        name: options[option].raw_text() for option, name in _VARIABLES.items() if options[option]
    }
    if mode := options["--open-mode"].choice("append", "truncate"):
        env["SLURM_OPEN_MODE"] = mode[0]
    if (export := options["--export"]).raw_text().upper() not in ("", "ALL"):
        env |= {"SLURM_EXPORT_ENV": export.raw_text()} | syntax.exports(export.raw_text())[2]
    if options["--signal"]:
        env[dialects.SBATCH_SIGNAL] = _signal(options["--signal"])
    return env


def _signal(field: Field) -> str:
    match = re.fullmatch(r"(R?B?R?:)?(?:SIG)?(\w{1,8})(?:@([0-9]{1,5}))?", field.text().upper())
    known = {
        key: each.name[3:] for each in signal.Signals for key in (each.name[3:], str(each.value))
    }
    if match is None or match[2] not in known:
        raise field.error(
            f"expected a signal and seconds, like B:USR1@60, not {quoted(field.text())}"
        )
    return f"{'B:' if 'B' in (match[1] or '') else ''}{known[match[2]]}@{match[3] or 60}"


def _allocation(options: Field) -> tuple[int, Fields, Fields]:
    """The fewest nodes that it may have, the resources of each, and its variables."""
    per_node = options["--ntasks-per-node"].integer(minimum=1)
    per_gpu = options["--ntasks-per-gpu"].integer(minimum=1)
    tasks = options["--ntasks"].integer(minimum=1)
    (nodes, most), named = _nodes(options["--nodes"]), len(_hosts(options["--nodelist"]))
    on_node, per_node_gpus, per_task_gpus, total_gpus = (n for _, n in _gpu_requests(options))
    if not tasks and per_task_gpus and total_gpus:
        tasks = total_gpus // per_task_gpus
    nodes = nodes or max(-(-tasks // per_node) if tasks and per_node else 1, named)
    if tasks and per_node and tasks > nodes * per_node:
        raise options["--ntasks"].error(f"is more than {nodes} nodes of {per_node} tasks can take")
    if tasks and tasks < nodes:
        options["--nodes"].warn(f"is taken as {tasks}, since there are only that many tasks")
        nodes = tasks
    gpus = on_node or per_node_gpus or -(-total_gpus // nodes)
    tasks = tasks or nodes * (per_node or (per_gpu or 0) * gpus)
    node_tasks = -(-tasks // nodes) or 1
    gpus = gpus or per_task_gpus * node_tasks or (-(-node_tasks // per_gpu) if per_gpu else 0)
    resources, env = _resources(options, node_tasks, gpus)
    most = min(most or _MAX_NODES, tasks or total_gpus or 1)
    may_spread = nodes == 1 and most > 1 and not per_node
    counts = {"SLURM_NTASKS": tasks, dialects.SBATCH_MAX_NODES: most if may_spread else 0}
    return nodes, resources, {name: str(count) for name, count in (counts | env).items() if count}


def _resources(options: Field, tasks: int, gpus: int) -> tuple[Fields, Fields]:
    """Of a node that has this many tasks and GPUs."""
    overcommits = options["--overcommit"].boolean()
    cpus = options["--cpus-per-task"].integer(1, minimum=1) * (1 if overcommits else tasks)
    cpus = max(gpus * options["--cpus-per-gpu"].integer(0) or cpus, options["--mincpus"].integer(0))
    per_cpu, per_gpu = _size(options["--mem-per-cpu"]), _size(options["--mem-per-gpu"])
    memory = _size(options["--mem"]) or per_cpu * cpus or per_gpu * gpus
    cpu_option = options["--cpus-per-task"] or options["--ntasks"] or options["--ntasks-per-node"]
    memory_option = options["--mem"] or options["--mem-per-cpu"]
    gpu_option = options["--gres"] or options["--gpus"] or options["--gpus-per-node"]
    resources = compact(
        cpu=cpu_option.located(cpus),
        memory=memory_option.located(format_bytes(memory)) if memory else None,
        gpu=gpu_option.located(gpus) if gpus else None,
    )
    env = {"SLURM_MEM_PER_CPU": per_cpu // MIB, "SLURM_MEM_PER_GPU": per_gpu // MIB}
    return resources, env | {"SLURM_OVERCOMMIT": int(overcommits)}


def _nodes(field: Field) -> tuple[int, int]:
    """The fewest and the most, or 0 if they are not stated."""
    if not field:
        return 0, 0
    if (match := re.fullmatch(r"([1-9][0-9]{0,5})(?:-([0-9]{1,6}))?", field.text())) is None:
        raise field.error(f"expected a number of nodes such as 4, not {quoted(field.text())}")
    if match[2] not in (None, match[1]):
        field.warn("the job gets as few nodes of this range as will do")
    return field.located(int(match[1])), int(match[2] or match[1])


def _read(field: Field, parse: Callable[[str], T]) -> T:
    try:
        return parse(field.text())
    except ValueError as error:
        raise field.error(str(error)) from None


def _gpu_requests(options: Field) -> list[tuple[str, int]]:
    """The model and the count of each of `_GPU_OPTIONS`."""
    parsers = syntax.generic_resources, *[syntax.gpus] * 3
    requests = (
        _read(options[name], parse) for name, parse in zip(_GPU_OPTIONS, parsers, strict=True)
    )
    return [
        (options[name].located(m), n) for name, (m, n) in zip(_GPU_OPTIONS, requests, strict=True)
    ]


def _placement(options: Field) -> Fields:
    constraint = options["--constraint"]
    if not re.fullmatch(r"[\w.&,-]*", constraint.text()):
        constraint.refuse("only features joined by & are converted; use `select` with a list")
    select: Fields = {
        constraint.located(feature): "*" for feature in re.findall(r"[\w.-]+", constraint.text())
    }
    return compact(
        gpu_model=next((model for model, _ in _gpu_requests(options) if model), None),
        select=select | compact(node=_hosts(options["--nodelist"])),
        avoid=compact(node=_hosts(options["--exclude"])),
    )


def _hosts(field: Field) -> list[str]:
    return [field.located(host) for host in _read(field, syntax.hosts)]


def _time(field: Field) -> str | None:
    seconds = _read(field, syntax.seconds)
    return field.located(format_duration(seconds)) if seconds else None


def _size(field: Field) -> int:
    if not field:
        return 0
    if (match := re.fullmatch(r"([0-9]{1,12})([KMGT]?)(?:I?B)?", field.text().upper())) is None:
        raise field.error(f"expected a size such as 512M or 8G, not {quoted(field.text())}")
    if not int(match[1]):
        field.warn("means all of a node's memory to Slurm; here the job states none")
    return int(match[1]) * _SIZES[match[2]]


def _array(field: Field, env: Fields) -> Fields | None:
    if not field:
        return None
    spans, _, parallel = field.text().partition("%")
    indices: set[int] = set()
    for span in spans.split(","):
        match = re.fullmatch(r"([0-9]{1,9})(?:-([0-9]{1,9})(?::([1-9][0-9]{0,8}))?)?", span)
        if (
            match is None
            or not re.fullmatch(r"[0-9]{0,9}", parallel)
            or int(match[2] or match[1]) < int(match[1])
        ):
            raise field.error(f"write it like 0-9, 1,3,5 or 0-99:2%4, not {quoted(field.text())}")
        if (last := int(match[2] or match[1])) >= MAX_MEMBERS:
            raise field.error(f"an array's indices end at {MAX_MEMBERS - 1:,}")
        indices.update(range(int(match[1]), last + 1, int(match[3] or 1)))
    step = spans.partition(":")[2] if "," not in spans else ""
    bounds = {"MIN": min(indices), "MAX": max(indices), "COUNT": len(indices), "STEP": step or 1}
    env |= {f"SLURM_ARRAY_TASK_{name}": str(number) for name, number in bounds.items()}
    count = max(indices) + 1
    only = write_ranges(sorted(indices)) if len(indices) < count else None
    return compact(count=field.located(count), only=only, parallel=int(parallel or 0) or None)


def _dependencies(field: Field) -> Fields:
    found: Fields = {}
    for part in filter(None, field.text().split(",")):
        kind, *jobs = part.split(":")
        if kind not in _DEPENDENCIES or not jobs or "?" in part:
            field.refuse(f"Muster has {', '.join(_DEPENDENCIES)}, each with jobs' names or ids")
        found.setdefault(_DEPENDENCIES[kind], []).extend(map(field.located, jobs))
    return found
