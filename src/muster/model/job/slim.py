"""Jobs that hold only the fields that they state, for when there are a million of them.

Pydantic gives each instance every field, which for a job and a role is 2 KiB. Here the defaults are
attributes of the class instead. That is safe since specs never change, and since nothing derives
from these classes: Pydantic would take such an attribute for a new declaration of the field.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Self, TypeVar, final

from muster.model.base import Spec
from muster.model.job.spec import JobSpec, Role

S = TypeVar("S", bound=Spec)

_new, _set = object.__new__, object.__setattr__


class _Slim(Spec):
    def __eq__(self, other: object) -> bool:
        whole = _kind_of(self)
        return type(other) in (whole, type(self)) and all(
            getattr(self, name) == getattr(other, name) for name in whole.model_fields
        )

    def model_copy(self, *, update: Mapping[str, Any] | None = None, deep: bool = False) -> Self:
        """Copies share their set of stated fields, for as long as it is the same."""
        if deep or not update:
            return super().model_copy(update=update, deep=deep)
        stated = self.__pydantic_fields_set__
        stated = stated if stated.issuperset(update) else stated.union(update)
        return _made(type(self), {**self.__dict__, **update}, stated)

    def model_dump(self, **options: Any) -> dict[str, Any]:
        if not options.get("exclude_defaults"):
            return _whole(self).model_dump(**options)
        fields: dict[str, Any] = _kind_of(self).__pydantic_serializer__.to_python(self, **options)
        return fields

    def model_dump_json(self, **options: Any) -> str:
        return _whole(self).model_dump_json(**options)


@final
class _SlimRole(_Slim, Role):
    pass


@final
class _SlimJob(_Slim, JobSpec):
    pass


for _kind in (_SlimRole, _SlimJob):
    for _name, _field in _kind.model_fields.items():
        setattr(_kind, _name, _field.get_default(call_default_factory=True))


def slimmed(spec: JobSpec) -> JobSpec:
    """An equal job. Only `vars` shows the difference."""
    roles = {name: _without_defaults(_SlimRole, role) for name, role in spec.roles.items()}
    return _without_defaults(_SlimJob, spec.model_copy(update={"roles": roles}))


def _kind_of(spec: _Slim) -> type[Spec]:
    return Role if isinstance(spec, Role) else JobSpec


def _whole(spec: Spec) -> Spec:
    if not isinstance(spec, _Slim):
        return spec
    fields = {name: getattr(spec, name) for name in _kind_of(spec).model_fields}
    if "roles" in fields:
        fields["roles"] = {name: _whole(role) for name, role in fields["roles"].items()}
    return _made(_kind_of(spec), fields, spec.model_fields_set)


def _without_defaults(kind: type[S], spec: Spec) -> S:
    stated = spec.model_fields_set
    fields = {
        n: value for n, value in vars(spec).items() if n in stated or value != getattr(kind, n)
    }
    return _made(kind, fields, stated)


def _made(kind: type[S], fields: dict[str, Any], stated: set[str]) -> S:
    spec = _new(kind)
    _set(spec, "__dict__", fields)
    _set(spec, "__pydantic_fields_set__", stated)
    _set(spec, "__pydantic_extra__", None)
    _set(spec, "__pydantic_private__", None)
    return spec
