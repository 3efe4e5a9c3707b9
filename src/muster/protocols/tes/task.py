"""A task, as a client sends it, and the transfers of its files."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Annotated, Literal, Self
from urllib.parse import unquote

from pydantic import BeforeValidator, Field, model_validator

from muster.model.base import FieldError, Text, Whole, matching, parse_text
from muster.model.errors import FieldPath, InvalidInput, quoted
from muster.model.job.pod import OWN_DIRECTORY
from muster.protocols.base import Lenient

_WILDCARD = re.compile(r"[*?[]")


def _directory(value: object) -> str:
    text = parse_text(value)
    if not text.startswith("/") or not text.isprintable() or ".." in text.split("/"):
        raise ValueError(f"{quoted(text)} must be an absolute path without '..'")
    if len(text) > 4096:
        raise ValueError("is longer than the 4,096 characters that a path can have")
    if f"{normalize(text)}/".startswith(f"{OWN_DIRECTORY}/"):
        raise ValueError(f"{OWN_DIRECTORY} is Muster's own; choose another directory")
    return text


def _path(value: object) -> str:
    if normalize(text := _directory(value)) == "/":
        raise ValueError("must be below '/'")
    return text


def _without_nulls(value: object) -> object:
    return {k: v for k, v in value.items() if v is not None} if isinstance(value, dict) else value


def normalize(path: str) -> str:
    return posixpath.normpath("/" + path.lstrip("/"))


_Path = Annotated[str, BeforeValidator(_path)]
_PathOrNone = Annotated[str, BeforeValidator(lambda value: value and _path(value))]
_Texts = Annotated[dict[Text, Text], BeforeValidator(_without_nulls)]
_Variable = Annotated[
    str, BeforeValidator(matching(r"[A-Za-z_][A-Za-z0-9_]*", "letters, digits and '_'"))
]
_Gigabytes = Annotated[float, Field(ge=0, le=1e9, allow_inf_nan=False)]


class _File(Lenient):
    name: Text | None = None
    description: Text | None = None
    path: _Path
    type: Literal["FILE", "DIRECTORY"] = "FILE"


class TesInput(_File):
    url: Text | None = None
    content: Text | None = None
    streamable: bool | None = None

    @model_validator(mode="after")
    def _has_a_source(self) -> Self:
        if not self.url and self.content is None:
            raise FieldError(("url",), "give this or `content`")
        return self

    @property
    def source(self) -> str | None:
        """None if the content is given."""
        return None if self.content or not self.url else self.url


class TesOutput(_File):
    url: Text = Field(min_length=1)
    path_prefix: Text | None = None

    @model_validator(mode="after")
    def _has_its_prefix(self) -> Self:
        if self.is_pattern and not f"{self.directory}/".startswith(self.prefix):
            raise FieldError(("path_prefix",), "must be the start of `path`, before any wildcard")
        return self

    @property
    def is_pattern(self) -> bool:
        """Without a prefix, brackets are more likely part of a name."""
        return bool(re.search(_WILDCARD if self.path_prefix else r"[*?]", self.path))

    @property
    def directory(self) -> str:
        """The directory in which the command creates the output. Empty for the root."""
        fixed = (
            _WILDCARD.split(normalize(self.path))[0] if self.is_pattern else normalize(self.path)
        )
        return fixed.rpartition("/")[0]

    @property
    def prefix(self) -> str:
        """What `url` stands for in the path of each file."""
        if not self.is_pattern:
            return normalize(self.path)
        return normalize(self.path_prefix or self.directory).rstrip("/") + "/"


class TesExecutor(Lenient):
    image: Text = Field(min_length=1)
    command: tuple[Text, ...] = Field(min_length=1)
    workdir: Annotated[str, BeforeValidator(lambda value: value and _directory(value))] = ""
    stdin: _PathOrNone = ""
    stdout: _PathOrNone = ""
    stderr: _PathOrNone = ""
    env: dict[_Variable, Text] = Field(default_factory=dict)
    ignore_error: bool = False


class TesResources(Lenient):
    cpu_cores: Whole = Field(default=0, ge=0, lt=2**31)
    ram_gb: _Gigabytes = 0
    disk_gb: _Gigabytes = 0
    preemptible: bool | None = None
    zones: tuple[Text, ...] = ()
    backend_parameters: _Texts = Field(default_factory=dict)
    backend_parameters_strict: bool = False


class TesTask(Lenient):
    name: Text | None = None
    description: Text | None = None
    inputs: tuple[TesInput, ...] = Field(default=(), max_length=10_000)
    outputs: tuple[TesOutput, ...] = Field(default=(), max_length=10_000)
    resources: TesResources = Field(default_factory=TesResources)
    executors: tuple[TesExecutor, ...] = Field(min_length=1, max_length=100)
    volumes: tuple[_Path, ...] = Field(default=(), max_length=60)
    tags: _Texts = Field(default_factory=dict)

    def own_paths(self) -> list[str]:
        """The paths that are private to the task, and start empty."""
        paths = [*self.volumes, *(each.path for each in self.inputs)]
        paths += [each.directory if each.is_pattern else each.path for each in self.outputs]
        paths += [path for each in self.executors for path in (each.stdout, each.stderr)]
        return [*dict.fromkeys(normalize(path) for path in paths if path and path[:5] != "/dev/")]


def has_tags(tags: Mapping[str, str], wanted: Mapping[str, str]) -> bool:
    """An empty value stands for any."""
    return all(key in tags and value in ("", tags[key]) for key, value in wanted.items())


@dataclass(slots=True)
class Transfers:
    """Which of a job's `inputs` and `outputs` carry each file of a task."""

    inputs: dict[str, str] = field(default_factory=dict)  # a name in the job, by location
    outputs: dict[str, str] = field(default_factory=dict)  # likewise
    fetched: dict[int, str] = field(default_factory=dict)  # one of those names, by input
    in_place: dict[int, str] = field(default_factory=dict)  # a path that the task sees, by input
    stored: list[tuple[str, str]] = field(default_factory=list)  # a name, and a file's within it

    @classmethod
    def of(cls, task: TesTask) -> Self:
        """Each is named for the first file that it carries, so that errors point at that."""
        created = cls()
        for number, source in enumerate(each.source for each in task.inputs):
            if source is None:
                continue
            if (location := _location(source, ("inputs", number, "url"))).startswith("/"):
                created.in_place[number] = location
            else:
                created.fetched[number] = created.inputs.setdefault(location, f"n{number}")
        for number, each in enumerate(task.outputs):
            location, file = _location(each.url, at := ("outputs", number, "url")), ""
            if each.type == "FILE" and not each.is_pattern:
                location, _, file = location.rpartition("/")
                if file in ("", ".", "..") or location.endswith(":/"):
                    raise InvalidInput.at(at, f"{quoted(each.url)} must end in the file's name")
            created.stored.append((created.outputs.setdefault(location or "/", f"n{number}"), file))
        return created

    @property
    def locations(self) -> list[str]:
        return [*self.inputs, *self.in_place.values(), *self.outputs]


def _location(url: str, at: FieldPath) -> str:
    location = unquote(url.removeprefix("file://")) if url.startswith("file://") else url
    if not (location.startswith("/") or "://" in location) or not location.isprintable():
        raise InvalidInput.at(at, f"{quoted(url)} is neither a URL nor an absolute path")
    if "${" in location:
        raise InvalidInput.at(at, "has '${', which Muster would take for a variable; rename it")
    return location
