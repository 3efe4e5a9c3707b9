"""An sbatch script as a job. Each of its nodes is a task, and the first runs the script."""

from __future__ import annotations

import re
import shlex
from collections.abc import Iterator
from pathlib import PurePath

from muster.formats.importers.assembly import (
    SUSPENDED,
    assemble,
    job_name,
    name_from_file,
    reaction,
)
from muster.formats.parsed_file import ParsedFile
from muster.formats.parsing.document import Document
from muster.formats.parsing.fields import Field, FieldReader, Fields, as_document, compact
from muster.model.errors import FieldPath, InvalidInput, Problem, quoted
from muster.model.job.array import MAX_MEMBERS, write_ranges
from muster.model.job.dialects import MPI_SLOTS
from muster.model.units import MIB, format_bytes, format_duration

_SIZES = {"K": 1024, "": MIB, "M": MIB, "G": 1024 * MIB, "T": 1024 * 1024 * MIB}
_TIME = re.compile(r"(?:([0-9]{1,5})-)?([0-9]{1,7})(?::([0-9]{1,7}))?(?::([0-9]{1,7}))?")
_GPU_OPTIONS = ("--gres", "--gpus-per-node", "--gpus-per-task", "--gpus")
_DEPENDENCIES = {"afterok": "after", "afterany": "after_end", "afternotok": "after_failure"}
_IGNORED = {
    "--output": "the output is in `muster logs`",
    "--error": "the output is in `muster logs`",
    "--mail-type": "`alerts` names a webhook",
    "--mail-user": "`alerts` names a webhook",
    "--account": "use is charged to the queue and the user",
    "--qos": "limits are the queue's",
    "--exclusive": "a task gets what it asks for, so ask for the node's CPUs",
    "--signal": "a task gets SIGTERM, and then its `grace`",
}
_REFUSED = {
    "--begin": "use `schedule`, or submit it then",
    "--hold": SUSPENDED,
    "--input": "a task's standard input is empty; redirect it in the script",
    "--wrap": "put the command in the script",
}


def from_script(text: str, source: str) -> ParsedFile:
    document, script, warnings = _read_directives(text, source)
    reader = FieldReader(document)
    job = as_document(_job(reader.root, script, source), reader.root)
    return ParsedFile(source, "sbatch script", job, warnings=(*reader.warnings(), *warnings))


def _job(options: Field, script: str, source: str) -> Fields:
    for option, why in _REFUSED.items():
        options[option].refuse(why)
    for option, why in _IGNORED.items():
        options[option].ignore(why)
    options.skip("--requeue", "--no-requeue", "--parsable", "--quiet", "--verbose", "--wait")
    name, partitions = options["--job-name"], options["--partition"].text().split(",")
    if len(partitions) > 1:
        options["--partition"].warn(f"a job has one queue, so it goes to {partitions[0]}")
    no_requeue = options["--no-requeue"].value is not None
    nodes, resources, env = _allocation(options)
    job = compact(
        name=job_name(name, name.text()) if name else name_from_file(source),
        queue=options["--partition"].located(partitions[0]),
        priority=-options["--nice"].integer(100, minimum=None) if options["--nice"] else None,
        array=_array(options["--array"], env),
        dialect="slurm",
        image=options["--container-image"].text().replace("#", "/"),
        env=env | _exported(options["--export"]),
        timeout=_time(options["--time"]),
        on=[reaction(["lost", "preempted"], "fail")] if no_requeue else None,
    )
    job |= _dependencies(options["--dependency"]) | _placement(options)
    node = {"command": _command(options, script, source), "resources": resources}
    if nodes == 1:
        return assemble(job, {"worker": node})
    job["env"][MPI_SLOTS] = str(-(-int(env["SLURM_NTASKS"]) // nodes))
    others = {"replicas": nodes - 1, "resources": resources}
    return assemble(job | {"framework": "mpi"}, {"launcher": node, "worker": others})


def _command(options: Field, script: str, source: str) -> list[str]:
    first, _, rest = script.lstrip().partition("\n")
    interpreter = first[2:].split() if first.startswith("#!") else []
    body = (rest if interpreter else script).strip("\n") + "\n"
    if all(line.lstrip()[:1] in ("", "#") for line in body.split("\n")):
        raise options.error("has directives, but no command to run; it may have been cut short")
    command = [*(interpreter or ["/bin/bash"]), "-c", options.located(body)]
    if not interpreter or re.search(r"\b(ba|da|k|z)?sh\b", first):
        command.append(PurePath(source).name)  # as $0
    elif "python" not in first:
        raise options.error(f"{quoted(first)} is not supported; use sh, bash, zsh or Python")
    if directory := options["--chdir"].text():
        return ["/bin/sh", "-c", f'cd {shlex.quote(directory)} && exec "$@"', "sbatch", *command]
    return command


def _allocation(options: Field) -> tuple[int, Fields, Fields]:
    """The number of nodes, the resources of each, and the SLURM_* variables for them."""
    per_node = options["--ntasks-per-node"].integer(minimum=1)
    per_task = options["--cpus-per-task"].integer(minimum=1)
    tasks = options["--ntasks"].integer(minimum=1)
    nodes = _nodes(options["--nodes"]) or (-(-tasks // per_node) if tasks and per_node else 1)
    tasks = tasks or nodes * (per_node or 1)
    if per_node and tasks > nodes * per_node:
        raise options["--ntasks"].error(f"is more than {nodes} nodes of {per_node} tasks can take")
    if tasks < nodes:
        options["--nodes"].warn(f"is taken as {tasks}, since there are only that many tasks")
        nodes = tasks
    node_tasks = -(-tasks // nodes)
    gpus = _gpus(options, nodes, node_tasks)
    cpus = gpus * options["--cpus-per-gpu"].integer(0) or node_tasks * (per_task or 1)
    memory = (
        _size(options["--mem"])
        or _size(options["--mem-per-cpu"]) * cpus
        or _size(options["--mem-per-gpu"]) * gpus
    )
    cpu_option = options["--cpus-per-task"] or options["--ntasks"] or options["--ntasks-per-node"]
    memory_option = options["--mem"] or options["--mem-per-cpu"]
    gpu_option = options["--gres"] or options["--gpus"] or options["--gpus-per-node"]
    resources = compact(
        cpu=cpu_option.located(cpus),
        memory=memory_option.located(format_bytes(memory)) if memory else None,
        gpu=gpu_option.located(gpus) if gpus else None,
    )
    counts = compact(
        SLURM_NTASKS=tasks, SLURM_NTASKS_PER_NODE=per_node, SLURM_CPUS_PER_TASK=per_task
    )
    if options["--mem-per-cpu"]:
        counts["SLURM_MEM_PER_CPU"] = _size(options["--mem-per-cpu"]) // MIB
    return nodes, resources, {name: str(count) for name, count in counts.items()}


def _nodes(field: Field) -> int | None:
    if not field:
        return None
    if (match := re.fullmatch(r"([1-9][0-9]{0,5})(?:-([0-9]+))?", field.text())) is None:
        raise field.error(f"expected a number of nodes such as 4, not {quoted(field.text())}")
    if match[2] not in (None, match[1]):
        field.warn(f"the job gets {match[1]}, the least of this range")
    return field.located(int(match[1]))


def _gpus(options: Field, nodes: int, tasks: int) -> int:
    """The GPUs per node."""
    for other in options["--gres"].text().split(","):
        if other and other != "none" and other.removeprefix("gres/").partition(":")[0] != "gpu":
            options["--gres"].refuse(
                f"only GPUs are converted; add {quoted(other)} to `resources` afterwards"
            )
    counts = [_gpu_request(options[name])[1] for name in _GPU_OPTIONS]
    return counts[0] or counts[1] or counts[2] * tasks or -(-counts[3] // nodes)


def _gpu_request(field: Field) -> tuple[str, int]:
    """The model and the count, from `gpu:a100:2`, `a100:2`, `gpu` or `2`."""
    if (text := field.text()) in ("", "none"):
        return "", 0
    match = re.fullmatch(
        r"(?:(?:gres/)?gpu(?::|$))?(?:([A-Za-z0-9_.-]*[A-Za-z][\w.-]*)(?::|$))?([0-9]{1,6})?", text
    )
    if match is None:
        raise field.error(f"expected GPUs like gpu:2 or gpu:a100:2, not {quoted(text)}")
    return field.located(match[1] or ""), int(match[2] or 1)


def _placement(options: Field) -> Fields:
    requests = (options[name] for name in _GPU_OPTIONS)
    constraint = options["--constraint"]
    if not re.fullmatch(r"[\w.&,-]*", constraint.text()):
        constraint.refuse("only features joined by & are converted; use `select` with a list")
    select: Fields = {
        constraint.located(feature): "*" for feature in re.findall(r"[\w.-]+", constraint.text())
    }
    return compact(
        gpu_model=next((model for model, _ in map(_gpu_request, requests) if model), None),
        select=select | compact(node=_hosts(options["--nodelist"])),
        avoid=compact(node=_hosts(options["--exclude"])),
    )


def _hosts(field: Field) -> list[str]:
    """From `gpu[01-03,7],login`."""
    hosts = []
    for stem, numbers, end in re.findall(r"([^,\[]+)(?:\[([0-9,-]+)\]([^,]*))?", field.text()):
        for span in numbers.split(",") if numbers else ():
            first, _, last = span.partition("-")
            if (
                not re.fullmatch(r"[0-9]{1,9}(-[0-9]{1,9})?", span)
                or int(last or first) - int(first) > 1000
            ):
                raise field.error(f"{quoted(span)} is not a range of up to 1,000 hosts, like 01-16")
            hosts += [
                f"{stem}{n:0{len(first)}}{end}" for n in range(int(first), int(last or first) + 1)
            ]
        hosts += [] if numbers else [stem]
    return [field.located(host) for host in hosts]


def _size(field: Field) -> int:
    if not field:
        return 0
    if (match := re.fullmatch(r"([0-9]{1,12})([KMGT]?)(?:I?B)?", field.text().upper())) is None:
        raise field.error(f"expected a size such as 512M or 8G, not {quoted(field.text())}")
    if not int(match[1]):
        field.warn("means all of a node's memory to Slurm; here the job states none")
    return int(match[1]) * _SIZES[match[2]]


def _time(field: Field) -> str | None:
    if field.text().lower() in ("", "unlimited", "infinite"):
        return None
    if (match := _TIME.fullmatch(field.text())) is None:
        raise field.error(f"expected MINUTES, H:MM:SS or DAYS-HOURS, not {quoted(field.text())}")
    days, first, second, third = (int(part or 0) for part in match.groups())
    starts_with_hours = match[1] or match[4]
    rest = first * 3600 + second * 60 + third if starts_with_hours else first * 60 + second
    seconds = days * 86400 + rest
    return field.located(format_duration(seconds)) if seconds else None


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
    bounds = {"MIN": min(indices), "MAX": max(indices), "COUNT": len(indices)}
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


def _exported(field: Field) -> Fields:
    parts = [part for part in field.raw_text().split(",") if part]
    if parts and "ALL" not in map(str.upper, parts):
        field.warn("a local task still gets all the shell's environment, and a pod none of them")
    pairs = (part.partition("=") for part in parts)
    return {field.located(name): field.located(value) for name, equals, value in pairs if equals}


_DIRECTIVE = re.compile(r"#SBATCH(\s|$)")
_SHORT = {
    "A": "account", "a": "array", "b": "begin", "C": "constraint", "c": "cpus-per-task",
    "D": "chdir", "d": "dependency", "e": "error", "G": "gpus", "H": "hold", "i": "input",
    "J": "job-name", "k": "no-kill", "L": "licenses", "M": "clusters", "m": "distribution",
    "N": "nodes", "n": "ntasks", "O": "overcommit", "o": "output", "p": "partition", "Q": "quiet",
    "q": "qos", "s": "oversubscribe", "t": "time", "v": "verbose", "W": "wait", "w": "nodelist",
    "x": "exclude",
}  # fmt: skip
_SYNONYMS = {"tasks-per-node": "ntasks-per-node", "tasks": "ntasks", "workdir": "chdir"}


def _read_directives(text: str, source: str) -> tuple[Document, str, list[Problem]]:
    """The `#SBATCH` options, the script without them, and warnings. The last value wins."""
    options: dict[str, str] = {}
    lines: dict[FieldPath, int] = {(): 1}
    body, warnings, in_body = [], [], False
    for number, line in enumerate(re.split(r"\r\n|\r|\n", text), 1):
        if not _DIRECTIVE.match(line):
            in_body |= bool(line.strip()) and not line.lstrip().startswith("#")
            body.append(line)
        elif in_body:
            message = "is ignored, as by sbatch, since it comes after the first command"
            warnings.append(Problem(message, ("#SBATCH",), source, number))
            body.append(line)
        else:
            try:
                for name, value in _options(shlex.split(line[len("#SBATCH") :], comments=True)):
                    options[name], lines[name,] = value, number
            except ValueError as error:
                raise InvalidInput(
                    Problem(str(error).lower(), ("#SBATCH",), source, number)
                ) from None
    return Document(source, options, lines), "\n".join(body), warnings


def _options(words: list[str]) -> Iterator[tuple[str, str]]:
    while words:
        word = words.pop(0)
        if word in ("hetjob", "packjob"):
            raise ValueError("heterogeneous jobs are not converted; write a job with several roles")
        if not re.match(r"--?[A-Za-z]", word):
            raise ValueError(f"expected an option such as --time=10, not {quoted(word)}")
        if word.startswith("--"):
            name, _, value = word[2:].partition("=")
        else:
            name, value = _SHORT.get(word[1], word[1]), word[2:].removeprefix("=")
        if not value and words and not words[0].startswith("-"):
            value = words.pop(0)
        yield f"--{_SYNONYMS.get(name, name)}", value
