"""Which files are code, and what runs them."""

from __future__ import annotations

import re
from enum import Enum, auto

_SHELL_SUFFIXES = (".sh", ".bash", ".zsh", ".ksh", ".sbatch", ".slurm")
_OTHER_SUFFIXES = (".R", ".r", ".jl", ".js", ".mjs", ".cjs", ".ts", ".rb", ".pl", ".pm", ".lua")
SUFFIXES = (".py", *_SHELL_SUFFIXES, *_OTHER_SUFFIXES)

SHELL = re.compile(r"(.*/)?(ba|da|z|k|a)?sh")
PYTHON = re.compile(r"(.*/)?python[\d.]*")
OTHER_INTERPRETER = re.compile(r"(.*/)?(Rscript|julia|node|bun|tsx|ruby|perl|lua|luajit)")


class Language(Enum):
    PYTHON = auto()
    SHELL = auto()
    OTHER = auto()  # a compiled program too


def language_of(path: str, content: bytes) -> Language:
    first_line = content[:256].partition(b"\n")[0].decode(errors="replace")
    program = first_line[2:].split() if first_line.startswith("#!") else []
    if path.endswith(".py") or any(map(PYTHON.fullmatch, program)):
        return Language.PYTHON
    if path.endswith(_SHELL_SUFFIXES) or any(map(SHELL.fullmatch, program)):
        return Language.SHELL
    is_other = program or path.endswith(_OTHER_SUFFIXES) or b"\0" in content[:256]
    return Language.OTHER if is_other else Language.SHELL  # as a shell treats a file with no `#!`
