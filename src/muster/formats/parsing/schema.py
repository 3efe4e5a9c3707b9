"""JSON Schemas of the files that users write, with the short forms that Muster also reads."""

from __future__ import annotations

from typing import Any

from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core import core_schema

from muster.model.base import Spec, one_or_many, one_or_many_texts
from muster.model.cluster import ClusterSpec
from muster.model.job.spec import JobSpec
from muster.model.node import Taint
from muster.model.queue.spec import QueueConfig

FILES: dict[str, type[Spec]] = {"job": JobSpec, "queues": QueueConfig, "cluster": ClusterSpec}

_TEXT = {"type": ["string", "number", "boolean"]}
_BOUNDS = {"ge": "minimum", "le": "maximum"}  # Pydantic leaves these as they are after a validator


def schema_of(kind: str) -> dict[str, Any]:
    """It checks fields and their types. Only Muster checks how they fit together."""
    model = FILES[kind]
    schema = model.model_json_schema(schema_generator=_AsWritten)
    definitions = schema.pop("$defs")
    if "$ref" not in schema:
        definitions[model.__name__] = schema
    if model is JobSpec:
        role, job = (definitions[name]["properties"] for name in ("Role", "JobSpec"))
        job.update({name: role[name] for name in JobSpec.shorthands})
    return {
        "$schema": _AsWritten.schema_dialect,
        "title": f"Muster {kind} file",
        "$ref": f"#/$defs/{model.__name__}",
        "$defs": definitions,
    }


class _AsWritten(GenerateJsonSchema):
    def field_title_should_be_set(self, schema: object) -> bool:
        return False

    def nullable_schema(self, schema: core_schema.NullableSchema) -> JsonSchemaValue:
        return self.generate_inner(schema["schema"])

    def default_schema(self, schema: core_schema.WithDefaultSchema) -> JsonSchemaValue:
        field = super().default_schema(schema)
        return {key: value for key, value in field.items() if (key, value) != ("default", None)}

    def str_schema(self, schema: core_schema.StringSchema) -> JsonSchemaValue:
        return super().str_schema(schema) | _TEXT

    def model_schema(self, schema: core_schema.ModelSchema) -> JsonSchemaValue:
        fields = super().model_schema(schema)
        return fields | {"type": ["object", "string"]} if schema["cls"] is Taint else fields

    def function_before_schema(
        self, schema: core_schema.BeforeValidatorFunctionSchema
    ) -> JsonSchemaValue:
        inner = super().function_before_schema(schema)
        if schema["function"]["function"] in (one_or_many, one_or_many_texts) and "items" in inner:
            return {"anyOf": [inner["items"], inner]}
        return inner

    def sort(self, value: JsonSchemaValue, parent_key: str | None = None) -> JsonSchemaValue:
        sorted_: JsonSchemaValue = _with_bounds(super().sort(value, parent_key))
        return sorted_


def _with_bounds(value: Any) -> Any:
    if isinstance(value, dict):
        return {_BOUNDS.get(key, key): _with_bounds(inner) for key, inner in value.items()}
    return [*map(_with_bounds, value)] if isinstance(value, list) else value
