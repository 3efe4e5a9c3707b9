"""Builds a job from a file and flags, and reports each problem at its line or flag."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import PurePath
from typing import TYPE_CHECKING, Any

from muster.cli.output import warn_of
from muster.model.errors import FieldPath, InvalidInput, Problem, path_as_written, quoted
from muster.model.job.naming import as_job_name

if TYPE_CHECKING:
    from muster.formats.parsing.document import Document

_ROLE_FLAGS: dict[str, FieldPath] = {
    "--replicas": ("replicas",),
    "--cpu": ("resources", "cpu"),
    "--memory": ("resources", "memory"),
    "--gpu": ("resources", "gpu"),
    "--port": ("ports",),
    "COMMAND": ("command",),
}
_NESTED_FLAGS = {
    "--array": ("array", "count"),
    "--parallel": ("array", "parallel"),
    "--seed": ("array", "seed"),
    "--stop-early": ("array", "stop_early"),
    "--schedule": ("schedule", "cron"),
    "--timezone": ("schedule", "timezone"),
}
_SHORT_FOR = {"array": "count", "schedule": "cron"}
_SCRIPT = re.compile(r"[^-].*\.(py|sh|R|r|jl|js|rb|pl)")


class JobBuilder:
    """The server validates the result, so that every client gets the same rules."""

    def __init__(self, file: str | None, *, for_slurm: bool = False) -> None:
        self._document: Document | None
        self._document, self.is_batch_script = _read(file, for_slurm) if file else (None, False)
        self.fields: dict[str, Any] = dict(self._document.data) if self._document else {}
        self._flags: dict[FieldPath, str] = {}
        if file is not None and file != "-":
            self._name_after(PurePath(file).stem)

    def override(self, flag: str, value: object) -> None:
        if flag in _ROLE_FLAGS:
            if self.fields.get("jobs"):
                raise InvalidInput(
                    Problem("the file has several jobs; set this there", source=flag)
                )
            self.set_field((*self._only_role(flag), *_ROLE_FLAGS[flag]), value, flag)
        elif flag in _NESTED_FLAGS:
            self._set_within(_NESTED_FLAGS[flag], value, flag)
        else:
            self.set_field((flag.removeprefix("--").replace("-", "_"),), value, flag)

    def add_grid(self, assignment: str) -> None:
        name, equals, values = assignment.partition("=")
        if not equals:
            raise InvalidInput(Problem(f"write NAME=A,B,C, not {quoted(name)}", source="--grid"))
        self._set_within(("array", "grid", name), values.split(","), f"--grid {quoted(name)}")

    def add_random(self, assignment: str) -> None:
        name, equals, space = assignment.partition("=")
        bounds = re.fullmatch(r"(log:)?([^,]+?)\.\.([^,]+)", space)
        if not (equals and (bounds or "," in space)):
            message = "write NAME=1..8, NAME=0.0..0.5, NAME=log:1e-4..0.1 or NAME=A,B,C"
            raise InvalidInput(Problem(f"{message}, not {quoted(assignment)}", source="--random"))
        given = {"min": bounds[2], "max": bounds[3], "log": bool(bounds[1])} if bounds else None
        path, flag = ("array", "random", name), f"--random {quoted(name)}"
        self._set_within(path, given or space.split(","), flag)

    def _set_within(self, path: tuple[str, ...], value: object, flag: str) -> None:
        if isinstance(short := self.fields.get(path[0]), str | int):
            self.fields[path[0]] = {_SHORT_FOR[path[0]]: short}
        self.set_field(path, value, flag)

    def set_command(self, command: Sequence[str]) -> None:
        self.override("COMMAND", list(command))
        self._name_after(_program(command))

    def add_arguments(self, words: Sequence[str]) -> None:
        """For a batch script."""
        role = ("roles", "launcher") if "roles" in self.fields else ()
        owner = self.fields["roles"]["launcher"] if role else self.fields
        if words:
            self.set_field((*role, "command"), [*owner["command"], *words], "ARGUMENTS")

    def add_links(self, names: Sequence[str]) -> None:
        """Without a file or `--port`, each link also gets a port of its name."""
        self.set_field(("links",), list(names), "--link")
        if self._document is None and "ports" not in self.fields:
            self.set_field(("ports",), list(names), "--link")

    def ship_no_code(self) -> None:
        self.set_field(("pod", "ship_code"), False, "--no-code")

    def set_env(self, assignment: str) -> None:
        name, equals, value = assignment.partition("=")
        if not equals and name not in os.environ:
            message = f"{quoted(name)} is not set in this shell; write NAME=VALUE"
            raise InvalidInput(Problem(message, source="--env"))
        flag = f"--env {quoted(name)}"
        self.set_field(("env", name), value if equals else os.environ[name], flag)
        hidden = self.fields.get("hidden_env") or []
        if not equals and isinstance(hidden, list) and name not in hidden:
            self.fields["hidden_env"] = [*hidden, name]
            self._flags["hidden_env", len(hidden)] = flag

    @contextmanager
    def locating(self) -> Iterator[None]:
        try:
            yield
        except InvalidInput as error:
            raise type(error)(*map(self._locate, error.problems)) from None

    def _locate(self, problem: Problem) -> Problem:
        path = path_as_written(self.fields, problem.path)
        if not path:
            return problem if self._document is None else self._document.locate(problem)
        for flagged, flag in self._flags.items():
            if path[: len(flagged)] == flagged:
                return Problem(problem.message, source=flag)
        if self._document is None:
            return replace(problem, path=path)
        return self._document.locate(problem)

    def _name_after(self, word: str) -> None:
        name = as_job_name(word)
        if name and self.fields.get("name") is None:
            self.fields["name"] = name

    def _only_role(self, flag: str) -> FieldPath:
        roles = self.fields.get("roles")
        if not isinstance(roles, Mapping) or not roles:
            return ()
        if len(roles) > 1:
            message = f"the job has several roles ({', '.join(roles)}); set this in the file"
            raise InvalidInput(Problem(message, source=flag))
        return ("roles", *roles)

    def set_field(self, path: FieldPath, value: object, flag: str) -> None:
        parent: dict[Any, Any] = self.fields
        for key in path[:-1]:
            if not isinstance(written := parent.get(key) or {}, Mapping):
                return  # the file is wrong here, and will be refused for it
            parent[key] = dict(written)  # a copy, since YAML aliases share values
            parent = parent[key]
        parent[path[-1]] = value
        self._flags[path] = flag


def _program(command: Sequence[str]) -> str:
    """The word to name the job after: `train`, not `python`."""
    if script := next((word for word in command[:8] if _SCRIPT.fullmatch(word)), None):
        return PurePath(script).stem
    program = PurePath(command[0]).name
    if program.startswith("python") and len(command) > 2 and command[1] == "-m":
        return command[2].rpartition(".")[2]
    return program


def holds_batch_script(file: str) -> bool:
    from muster.formats.files import is_batch_script
    from muster.formats.parsing.document import read_source

    with suppress(InvalidInput):
        return file != "-" and is_batch_script(*read_source(file))
    return False


def _read(file: str, for_slurm: bool) -> tuple[Document, bool]:
    from muster.formats.files import is_batch_script, parse
    from muster.formats.parsing.document import read_source

    program = "python " if file.endswith(".py") else ""
    message = f"is a program, not a job file; try `muster run -- {program}{file}`"
    is_script = _SCRIPT.fullmatch(file)
    try:
        text, source = read_source(file)
    except InvalidInput:
        if not is_script:
            raise
        text = source = ""
    if is_script and not is_batch_script(text, source):
        raise InvalidInput(Problem(message, source=file))
    parsed = parse(text, source, for_slurm=for_slurm)
    document = parsed.only_job()
    if not isinstance(document.data, Mapping):
        message = f"expected fields such as `command: python train.py`, not {quoted(document.data)}"
        raise InvalidInput(document.locate(Problem(message)))
    warn_of(parsed.warnings)
    if parsed.queues:
        warn_of([f"{source}: its queues are not applied; `muster queues apply` does that"])
    return document, is_batch_script(text, source)
