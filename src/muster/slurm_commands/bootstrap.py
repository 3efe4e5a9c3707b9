"""Starts `stepd` on the nodes of a step: directly, by the job's `ssh`, or by `mpirun`."""

from __future__ import annotations

import os
import re
import shlex
import shutil
import subprocess
from contextlib import suppress
from pathlib import Path
from typing import Sequence

from .layout import Layout
from .request import Request

_SNIFFED = 1 << 20
_USES_MPI = re.compile(rb"\bmpi4py\b|\bhorovod\b|\blibmpi\.so|using MPI\b")
# The job's settings for `mpirun` would give every rank a place of their own choosing.
_HOSTFILES = ("OMPI_MCA_orte_default_hostfile", "PRTE_MCA_prte_default_hostfile")


def needs_mpirun(request: Request, commands: Sequence[Sequence[str]]) -> bool:
    """Ranks find each other through PMIx, for which `mpirun` has the server."""
    kind = request.options.get("mpi", "").lower()
    if kind == "none" or len(commands) == 1:
        return False
    words = dict.fromkeys(w for c in commands for word in c for w in re.findall(r"[\w./+-]+", word))
    is_mpi = any(map(_uses_mpi, list(words)[:50]))
    if not (kind or is_mpi):
        return False
    if re.search(rb"Open ?(MPI|RTE)", _output("mpirun", "--version")):
        return True
    if is_mpi:
        raise ValueError("Muster's srun starts MPI programs with Open MPI's mpirun; put it on PATH")
    return False


def start(
    folder: Path, first: str, layout: Layout, port: int, mpi: bool
) -> list[subprocess.Popen[bytes]]:
    """`first` is the node that `srun` is on."""
    host = "127.0.0.1" if first.startswith("127.") else first
    nodes = [share.node for share in layout.shares]
    stepd = f'exec "$MUSTER_FOLDER/stepd" {shlex.quote(host)} {port}'
    env = dict(os.environ)
    if mpi:
        names = ["localhost" if node == first else node for node in nodes]
        hosts = ",".join(f"{name}:{len(layout.ranks_on(at))}" for at, name in enumerate(names))
        in_blocks = [task.node for task in layout.tasks] == sorted(t.node for t in layout.tasks)
        env = {name: value for name, value in env.items() if name not in _HOSTFILES}
        env.update(OMPI_ALLOW_RUN_AS_ROOT="1", OMPI_ALLOW_RUN_AS_ROOT_CONFIRM="1")
        placing = "--host", hosts, "--map-by", "slot" if in_blocks else "node", "--bind-to", "none"
        commands = [["mpirun", "-n", str(len(layout.tasks)), *placing, "/bin/sh", "-c", stepd]]
    else:
        commands = [
            [*(("/bin/sh", "-c") if node == first else (f"{folder}/ssh", node)), f"{stepd} {at}"]
            for at, node in enumerate(nodes)
        ]
    return [
        subprocess.Popen(
            command, env=env, stdin=subprocess.DEVNULL, stdout=2, start_new_session=True
        )
        for command in commands
    ]


def _uses_mpi(word: str) -> bool:
    if _USES_MPI.search(os.fsencode(word)):
        return True
    path = Path(shutil.which(word) or word)
    with suppress(OSError):
        if path.is_file() and path.name not in ("mpirun", "mpiexec"):
            with path.open("rb") as file:
                start = file.read(_SNIFFED)
            is_program = start.startswith(b"\x7fELF")
            return bool(_USES_MPI.search(_output("ldd", str(path)) if is_program else start))
    return False


def _output(*command: str) -> bytes:
    with suppress(OSError):
        return subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True).stdout
    return b""
