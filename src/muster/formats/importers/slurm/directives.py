"""Reads the `#SBATCH` lines of a script into a document, with one field for each option."""

from __future__ import annotations

import re
import shlex
from collections.abc import Iterator

from muster.formats.parsing.document import Document
from muster.model.errors import FieldPath, InvalidInput, Problem, quoted

_MARK = re.compile(r"#SBATCH(\s|$)")
_SHORT = {
    "A": "account", "a": "array", "b": "begin", "C": "constraint", "c": "cpus-per-task",
    "D": "chdir", "d": "dependency", "e": "error", "G": "gpus", "H": "hold", "i": "input",
    "J": "job-name", "k": "no-kill", "L": "licenses", "M": "clusters", "m": "distribution",
    "N": "nodes", "n": "ntasks", "O": "overcommit", "o": "output", "p": "partition", "Q": "quiet",
    "q": "qos", "s": "oversubscribe", "t": "time", "v": "verbose", "W": "wait", "w": "nodelist",
    "x": "exclude",
}  # fmt: skip
_SYNONYMS = {"tasks-per-node": "ntasks-per-node", "tasks": "ntasks", "workdir": "chdir"}


def read_directives(text: str, source: str) -> tuple[Document, str, list[Problem]]:
    """The options, the script without them, and warnings. A later option replaces an earlier."""
    options: dict[str, str] = {}
    lines: dict[FieldPath, int] = {(): 1}
    body, warnings, has_begun = [], [], False
    for number, line in enumerate(re.split(r"\r\n|\r|\n", text), 1):
        if not _MARK.match(line):
            has_begun |= bool(line.strip()) and not line.lstrip().startswith("#")
            body.append(line)
        elif has_begun:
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
