"""The base of everything that users write, and the field types that those files share."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Mapping
from typing import Annotated, Any, Self, get_args, get_origin

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    PlainSerializer,
    PlainValidator,
    ValidationError,
    WithJsonSchema,
    model_validator,
)
from pydantic_core import ErrorDetails

from muster.model import units
from muster.model.errors import (
    FieldPath,
    InvalidInput,
    Problem,
    path_as_written,
    quoted,
    suggestion,
)

MAPPINGS = dict, Mapping  # `isinstance` is several times quicker if it tries `dict` first
_MAX_PROBLEMS = 20


class FieldError(ValueError):
    """Raised by a validator to blame a field below the one being validated."""

    def __init__(self, path: FieldPath, message: str) -> None:
        super().__init__(message)
        self.path = path


class Spec(BaseModel):
    """Immutable input. Unknown fields are refused, and a field left empty takes its default."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, defer_build=True, use_attribute_docstrings=True
    )

    @model_validator(mode="before")
    @classmethod
    def _drop_empty_fields(cls, data: Any) -> Any:
        if isinstance(data, MAPPINGS) and None in data.values():
            known = cls.model_fields
            return {k: v for k, v in data.items() if v is not None or k not in known}
        return data

    @classmethod
    def parse(cls, data: object, **context: object) -> Self:
        """Validate plain data, or raise InvalidInput with each problem's field and fix."""
        try:
            return cls.model_validate(data, context=context)
        except ValidationError as error:
            raise invalid_input(cls, error.errors(include_url=False), data) from None

    def dump(self) -> dict[str, Any]:
        """The shortest plain data that `parse` reads back as an equal value."""
        return self.model_dump(mode="json", exclude_defaults=True)


def invalid_input(
    model: type[BaseModel], errors: list[ErrorDetails], data: object = None
) -> InvalidInput:
    """Turn Pydantic's errors into problems in plain words."""
    # A misspelt field also shows up as a missing one, and the misspelling is the news.
    misspelt = {e["loc"][:-1] for e in errors if e["type"] == "extra_forbidden"}
    errors = [e for e in errors if e["type"] != "missing" or e["loc"][:-1] not in misspelt]
    return InvalidInput(*(_problem(model, error, data) for error in errors[:_MAX_PROBLEMS]))


def _problem(model: type[BaseModel], error: ErrorDetails, data: object) -> Problem:
    path: FieldPath = tuple(part for part in error["loc"] if part != "[key]")
    kind, given, context = error["type"], quoted(error["input"]), error.get("ctx", {})
    if kind == "extra_forbidden":
        message = f"unknown field; {suggestion(str(path[-1]), _fields_at(model, path[:-1]))}"
    elif kind == "missing":
        message = "this field is required"
    elif kind == "value_error":
        message = str(context["error"])
        path += getattr(context["error"], "path", ())
    elif kind in ("literal_error", "enum"):
        choices = re.findall(r"'([^']*)'", context["expected"])
        message = f"{given} is not known; {suggestion(str(error['input']), choices)}"
    elif kind in ("model_type", "dict_type", "model_attributes_type"):
        message = f"expected fields (`name: value`), not {given}"
    elif kind in ("tuple_type", "list_type", "frozen_set_type"):
        message = f"expected a list (`[a, b]`), not {given}"
    elif kind.startswith("bool_"):
        message = f"expected true or false, not {given}"
    elif kind.startswith("int_"):
        message = f"expected a whole number, not {given}"
    elif kind == "too_long":
        message = f"has more than the limit of {context['max_length']:,} entries"
    else:
        message = f"{error['msg'].replace('Input should', 'must')}, not {given}"
    return Problem(message, path_as_written(data, path))


def _fields_at(model: type[BaseModel], path: FieldPath) -> set[str]:
    """The field names allowed in the mapping at this path."""
    kinds: list[Any] = [model]
    for part in path:
        kinds = [inner for kind in kinds for inner in _step_into(kind, part)]
    models = [m for kind in kinds for m in _alternatives(kind) if hasattr(m, "model_fields")]
    return {name for m in models for name in (*m.model_fields, *getattr(m, "shorthands", ()))}


def _step_into(kind: Any, part: str | int) -> Iterator[Any]:
    for option in _alternatives(kind):
        if part in getattr(option, "model_fields", ()):
            yield option.model_fields[part].annotation
        elif get_origin(option) in (dict, list, tuple):
            yield from get_args(option)


def _alternatives(kind: Any) -> list[Any]:
    if get_origin(kind) in (None, dict, list, tuple):
        return [kind]
    return [option for argument in get_args(kind) for option in _alternatives(argument)]


def parse_text(value: object) -> str:
    """Text that can be passed to a process. Numbers and booleans count as their spelling."""
    if type(value) is str and value.isascii() and "\0" not in value:
        return value
    if isinstance(value, bool):
        return str(value).lower()
    if not isinstance(value, str | int | float):
        raise ValueError(f"expected text, not {quoted(value)}; put it in quotes")
    text = str(value)
    if re.search("[\0\ud800-\udfff]", text):
        raise ValueError(f"{quoted(text)} has a NUL byte or is not valid UTF-8")
    return text


def matching(pattern: str, rule: str) -> Callable[[object], str]:
    """A validator for names. `rule` says in words what the pattern allows."""
    compiled = re.compile(pattern)

    def check(value: object) -> str:
        text = parse_text(value)
        if not compiled.fullmatch(text):
            raise ValueError(f"{quoted(text)} is not allowed; use {rule}")
        return text

    return check


def one_or_many(value: object) -> object:
    """Let a single value stand for a list of one."""
    return [value] if isinstance(value, str | int | float | Mapping) else value


def one_or_many_texts(value: object) -> object:
    """Flags separate values with commas, so people write that in files too."""
    if isinstance(value, str) and "," in value:
        several = ", ".join(part.strip() for part in value[:80].split(","))
        raise ValueError(
            f"{quoted(value)} may be one value or several; "
            f'write [{several}] for several, or ["{value[:80]}"] for one'
        )
    return one_or_many(value)


def _not_boolean(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError(f"expected a whole number, not {str(value).lower()}")
    return value


def _positive(seconds: float) -> float:
    if seconds < 0.001:
        raise ValueError("must be at least 1ms; leave the field out if you want none")
    return seconds


Text = Annotated[str, BeforeValidator(parse_text)]
Whole = Annotated[int, BeforeValidator(_not_boolean)]
Name = Annotated[
    str,
    BeforeValidator(
        matching(
            r"[A-Za-z0-9][A-Za-z0-9._-]{0,62}",
            "up to 63 ASCII letters, digits, '.', '_' and '-', starting with a letter or digit",
        )
    ),
]
QueuePath = Annotated[
    str,
    BeforeValidator(
        matching(
            r"[A-Za-z0-9_][A-Za-z0-9._-]{0,1023}",
            "letters, digits, '_' and '-', with '.' between a queue and its child",
        )
    ),
]
LabelKey = Annotated[
    str,
    BeforeValidator(
        matching(r"[A-Za-z0-9][A-Za-z0-9._/-]{0,316}", "letters, digits, '.', '_', '/' and '-'")
    ),
]
Duration = Annotated[
    float,
    PlainValidator(units.parse_duration),
    PlainSerializer(units.format_duration, when_used="json"),
    WithJsonSchema({"title": "time", "type": ["string", "number"]}),
]
PositiveDuration = Annotated[Duration, AfterValidator(_positive)]
