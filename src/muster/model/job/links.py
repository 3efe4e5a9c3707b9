"""The job file's fields for work that people open in a browser."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from muster.model.base import FieldError, PositiveDuration, Spec, Text, Whole, matching, parse_text
from muster.model.errors import quoted, suggestion

SECRET_VARIABLE = "MUSTER_LINK_SECRET"
RESUME_VARIABLE = "MUSTER_RESUME_FROM"  # in `checkpoints_of`: the job starts with a copy of those
EACH_MEMBER = ":each"  # after an array's id there: each member resumes from its counterpart
EVERY_JOB = "*"

# It becomes part of a host name.
_LinkName = Annotated[
    str,
    BeforeValidator(
        matching(r"[a-z][a-z0-9-]{0,31}", "up to 32 small letters, digits and '-', letter first")
    ),
]
_Variable = Annotated[
    str,
    BeforeValidator(
        matching(
            r"(?!MUSTER_(?!RESUME_FROM$)|CUDA_VISIBLE_DEVICES$)[A-Za-z_][A-Za-z0-9_]{0,255}",
            "a variable of letters, digits and '_' that is not Muster's, as in {MODEL_DIR: train}",
        )
    ),
]
_SourceJob = Annotated[
    str,
    BeforeValidator(
        matching(
            r"\*|[A-Za-z0-9][A-Za-z0-9._-]{0,62}(:each|:best(:[\w./@:-]{1,70})?)?",
            "a job's name or id, SWEEP:best:METRIC, or '*' for all yours",
        )
    ),
]
UrlPath = Annotated[
    str,
    BeforeValidator(
        matching(
            r"/(?!/)[A-Za-z0-9._~!$&'()*+,;=:@%/?#-]{0,1023}",
            "a path that starts with one '/', with %20 for a space",
        )
    ),
]


class Link(Spec):
    """A web page that one task serves."""

    port: Text
    """The name of one of the task's `ports`."""
    role: Text | None = None
    """The default is the first role that has the port."""
    index: Whole = Field(default=0, ge=0)
    """Which of the role's tasks."""
    path: UrlPath = "/"
    """Where the browser lands."""
    app: Literal["jupyter", "flink"] | None = None
    """With `jupyter`, the proxy signs in with MUSTER_LINK_SECRET, and a busy kernel is not idle."""


def _links(value: object) -> object:
    """`[ui]` is short for `{ui: ui}`, and that for `{ui: {port: ui}}`."""
    value = [value] if isinstance(value, str) else value
    if isinstance(value, list | tuple):
        value = dict.fromkeys(map(parse_text, value))
    if not isinstance(value, Mapping):
        return value
    return {name: _link(name, link) for name, link in value.items()}


def _link(name: str, link: object) -> object:
    if isinstance(link, Mapping):
        return {"port": name, **link}
    return link if isinstance(link, Link) else {"port": name if link is None else link}


class JobLinks(Spec):
    links: Annotated[
        dict[_LinkName, Link],
        Field(max_length=32),
        BeforeValidator(_links, json_schema_input_type=list[str] | dict[str, str | Link]),
    ] = Field(default_factory=dict)
    """Web pages that `muster open` reaches, by name."""
    idle: PositiveDuration | None = None
    """End the job once none of its links has been used for this long."""
    checkpoints_of: dict[_Variable, _SourceJob] = Field(default_factory=dict, max_length=500)
    """Environment variables that name your other jobs' checkpoints: `{MODEL_DIR: train}`."""

    @model_validator(mode="after")
    def _check_links(self) -> Self:
        if self.idle is not None and not self.links:
            raise FieldError(("idle",), "is judged by the use of the job's `links`; add one")
        for name, link in self.links.items():
            _check_target(name, link, getattr(self, "roles", {}))
        return self


def _check_target(name: str, link: Link, roles: Mapping[str, Any]) -> None:
    if link.role is not None and link.role not in roles:
        message = f"the job has no role {quoted(link.role)}; {suggestion(link.role, roles)}"
        raise FieldError(("links", name, "role"), message)
    ports = {port for key, role in roles.items() if link.role in (None, key) for port in role.ports}
    if link.port not in ports:
        fix = suggestion(link.port, ports) if ports else "name it in `ports` first"
        raise FieldError(("links", name), f"there is no port named {quoted(link.port)}; {fix}")
    role = link.role or next(name for name, role in roles.items() if link.port in role.ports)
    if link.index >= (most := roles[role].replicas.max):
        raise FieldError(("links", name, "index"), f"the role's tasks go from 0 to {most - 1}")
