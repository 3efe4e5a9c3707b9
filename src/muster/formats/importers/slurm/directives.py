"""The `#SBATCH` lines of a script."""

from __future__ import annotations

import re
import shlex
from dataclasses import replace

from muster.formats.importers.assembly import SUSPENDED
from muster.formats.parsing.document import Document
from muster.model.errors import FieldPath, InvalidInput, Problem, quoted
from muster.slurm_commands.syntax import GPU_GRES, Options

_HONOURED = """
    a|array= D|chdir= C|constraint= container-image= c|cpus-per-task= cpus-per-gpu= d|dependency=
    m|distribution= e|error= x|exclude= export= gpu-bind= G|gpus= gpus-per-node= gpus-per-task=
    gres= i|input= J|job-name= mem= mem-per-cpu= mem-per-gpu= mincpus= nice? no-requeue w|nodelist=
    N|nodes= n|ntasks= ntasks-per-gpu= ntasks-per-node= open-mode= o|output= O|overcommit
    p|partition= signal= t|time= A|account= q|qos=
"""
AS_MUSTER_DOES = "requeue parsable Q|quiet v|verbose W|wait get-user-env? kill-on-invalid-dep="
IGNORED = {
    "mail-type= mail-user=": "`alerts` names a webhook",
    "exclusive? s|oversubscribe": "a task gets what it asks for, so ask for the node's CPUs",
    "comment= wckey= profile= acctg-freq=": "it only describes the job",
    "M|clusters= reservation= L|licenses= tmp= time-min= priority= prefer= switches= contiguous "
    "spread-job use-min-nodes network= k|no-kill? wait-all-nodes= propagate? deadline=": (
        "Muster decides when and where the job runs"
    ),
    "hint= threads-per-core= cores-per-socket= sockets-per-node= ntasks-per-core= mem-bind= "
    "ntasks-per-socket= B|extra-node-info= S|core-spec= cpu-freq= gpu-freq= gres-flags=": (
        "Muster does not bind tasks to cores"
    ),
}
REFUSED = {
    "b|begin=": "use `schedule`, or submit it then",
    "H|hold": SUSPENDED,
    "wrap=": "put the command in the script",
}
# With these, Slurm itself would run the job where or how Muster cannot follow it.
UNWATCHABLE = "clusters= wait wrap="
_SYNONYMS = {"tasks-per-node": "ntasks-per-node", "tasks": "ntasks", "workdir": "chdir"}
_OPTIONS = Options(" ".join([_HONOURED, AS_MUSTER_DOES, *IGNORED, *REFUSED]), _SYNONYMS)
_DIRECTIVE = re.compile(r"#SBATCH(\s|$)")


def names(table: str) -> list[str]:
    return [f"--{name}" for name in Options(table, {}).names]


def read(script: str, source: str) -> tuple[Document, list[Problem]]:
    """The options, of which the last value wins, and warnings. A flag's value is `yes`."""
    options: dict[str, str] = {}
    lines: dict[FieldPath, int] = {(): 1}
    warnings, in_body = [], False
    for number, line in enumerate(script.split("\n"), 1):
        if not _DIRECTIVE.match(line):
            in_body |= bool(line.strip()) and not line.lstrip().startswith("#")
        elif in_body:
            message = "is ignored, as by sbatch, since it comes after the first command"
            warnings.append(Problem(message, ("#SBATCH",), source, number))
        else:
            try:
                for name, value in _options(line.removeprefix("#SBATCH")):
                    options[f"--{name}"], lines[f"--{name}",] = value or "yes", number
            except ValueError as error:
                raise InvalidInput(Problem(str(error), ("#SBATCH",), source, number)) from None
    return Document(source, options, lines), warnings


def for_slurm(document: Document) -> Document:
    """Without the options that only Slurm need understand, since it will read them itself."""
    kept = {*names(_HONOURED), *names(UNWATCHABLE)} - {"--constraint"}
    options = {name: value for name, value in document.data.items() if name in kept}
    if "--gres" in options:
        options["--gres"] = ",".join(filter(GPU_GRES.fullmatch, options["--gres"].split(",")))
    return replace(document, data=options)


def _options(text: str) -> list[tuple[str, str]]:
    try:
        words = shlex.split(text, comments=True)
    except ValueError:
        raise ValueError("has a quote that is not closed") from None
    found, rest = _OPTIONS.parse(words)
    if rest[:1] in (["hetjob"], ["packjob"]):
        raise ValueError("heterogeneous jobs are not converted; write a job with several roles")
    if rest and not (found and found[-1][0] not in _OPTIONS.names):
        raise ValueError(f"expected an option such as --time=10, not {quoted(rest[0])}")
    valued = names(" ".join(word for word in _HONOURED.split() if word.endswith("=")))
    for name, value in found:
        if not value and f"--{name}" in valued:
            raise ValueError(f"--{name} needs a value")
    return found
