"""The job file's fields for what tasks are given: data, packages, secrets and a container."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field

from muster.model.base import FieldError, Name, Spec, matching, one_or_many, parse_text
from muster.model.errors import quoted

_MAX_LINE_LENGTH = 4096
_REQUIREMENTS_FILE = re.compile(r"(?!-)([^@]*\.(txt|in|lock)|([^@]*/)?pyproject\.toml)")
# An index would take these for packages, and strangers have registered some.
_OTHER_FILE = re.compile(
    r"(?!-)([^@]*/)?(Pipfile(\.lock)?|(poetry|pdm|pixi|conda)\.lock|setup\.(py|cfg)"
    r"|(environment|conda|env)[\w.-]*\.ya?ml|[\w.-]+\.yml|(pylock|pixi|uv)(\.[\w-]+)?\.toml)"
)


def _line(value: object) -> str:
    text = parse_text(value).strip()
    if not text or not text.isprintable() or len(text) > _MAX_LINE_LENGTH:
        raise ValueError(f"{quoted(text)} must be one line of 1 to {_MAX_LINE_LENGTH} characters")
    # Such a value is not quoted back, since errors are printed and logged.
    if re.search(r"://[^/@\s]*:(?!\$\{)[^/@\s]+@", text):
        raise ValueError("has a password, which anyone who sees the job would read; use `secrets`")
    return text


def _location(value: object) -> str:
    text = _line(value)
    scheme, has_scheme, rest = text.partition("://")
    if slip := re.match(r"(s3a?|hdfs|webhdfs|gs):(?!//)/?", text):
        raise ValueError(f"{quoted(text)} needs two slashes, as in {slip[1]}://")
    if not has_scheme:
        if text.startswith("~"):
            raise ValueError(f"no shell expands the '~' of {quoted(text)}; write the path in full")
        return text
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9+]*", scheme) or not rest.strip("/") or "::" in text:
        raise ValueError(f"{quoted(text)} is neither a path nor a URL like s3://bucket/folder")
    return rest if scheme.lower() == "file" else f"{scheme.lower()}://{rest}"


def within(location: str, folder: str) -> str:
    return f"{location.rstrip('/')}/{folder}"


def _named(value: object) -> object:
    if not isinstance(value, Mapping):
        raise ValueError(f"expected names with locations, such as {{data: {quoted(value)}}}")
    seen: dict[str, object] = {}
    for name in value:
        if (other := seen.setdefault(str(name).upper().replace("-", "_"), name)) != name:
            raise FieldError((name,), f"would share a variable with {quoted(other)}; rename one")
    return value


def _requirement(value: object) -> str:
    """A line of a requirements file. A file's name is short for the line that includes it."""
    text = _line(value)
    if _OTHER_FILE.fullmatch(text):
        fix = "give a requirements file, pyproject.toml, uv.lock, or a project's directory as ./"
        raise ValueError(f"{quoted(text)} is not a file that Muster installs from; {fix}")
    if _REQUIREMENTS_FILE.fullmatch(text):
        return f'-r "{text}"' if " " in text else f"-r {text}"
    return text


def _secrets(value: object) -> object:
    """`[HF_TOKEN]` is short for `{HF_TOKEN: HF_TOKEN}`."""
    value = [value] if isinstance(value, str) else value
    return {parse_text(name): name for name in value} if isinstance(value, list | tuple) else value


_Location = Annotated[str, BeforeValidator(_location)]
_DataName = Annotated[
    str,
    BeforeValidator(
        matching(
            r"[A-Za-z][A-Za-z0-9_-]{0,31}", "up to 32 letters, digits, '_' and '-', letter first"
        )
    ),
]
_Locations = Annotated[dict[_DataName, _Location], Field(max_length=256), BeforeValidator(_named)]
_SecretVariable = Annotated[
    str,
    BeforeValidator(
        matching(
            r"(?!MUSTER_(?!TOKEN$|URL$)|CUDA_VISIBLE_DEVICES$)[A-Za-z_][A-Za-z0-9_]{0,255}",
            "a variable of letters, digits and '_' that is not Muster's, as in {HF_TOKEN: hub}",
        )
    ),
]


class JobData(Spec):
    inputs: _Locations = Field(default_factory=dict)
    """Paths or URLs of the data that each task finds at MUSTER_INPUT_<NAME>."""
    outputs: _Locations = Field(default_factory=dict)
    """Where the directory MUSTER_OUTPUT_<NAME> is stored once its task has succeeded."""
    checkpoint_store: _Location | None = None
    """Where MUSTER_CHECKPOINT_DIR is copied to while a task runs, and restored from."""
    pip: Annotated[
        tuple[Annotated[str, BeforeValidator(_requirement)], ...],
        Field(max_length=1000),
        BeforeValidator(one_or_many, json_schema_input_type=str | list[str]),
    ] = ()
    """Requirements, or files of them, to install over the task's own Python."""
    secrets: Annotated[
        dict[_SecretVariable, Name],
        Field(max_length=64),
        BeforeValidator(_secrets, json_schema_input_type=str | list[str] | dict[str, str]),
    ] = Field(default_factory=dict)
    """Environment variables from the submitter's secrets, such as `{HF_TOKEN: hub}`."""
    container: Literal["docker", "podman", "auto"] | None = None
    """Runs `image` on the server's own machine, with this engine."""

    @property
    def needs_provisions(self) -> bool:
        moves_data = self.inputs or self.outputs or self.checkpoint_store
        return bool(moves_data or self.pip or self.secrets or self.container)
