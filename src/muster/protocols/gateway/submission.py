"""A submission, as a client sends it."""
# ruff: noqa: N815

from __future__ import annotations

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from muster.model.base import Spec, Text, matching

_Suffix = Annotated[
    str, BeforeValidator(matching(r"[A-Za-z0-9.-]{0,200}", "letters, digits, '.' and '-'"))
]


class SparkSubmission(Spec):
    """Fields that are passed through are validated later, as part of the SparkApplication."""

    sparkVersion: Text
    mainApplicationFile: Text = Field(min_length=1)
    driver: dict[Text, Any]
    executor: dict[Text, Any]
    type: Literal["Java", "Scala", "Python", "R"] | None = None
    mainClass: Text | None = None
    arguments: tuple[Text, ...] = ()
    pythonVersion: Text | None = None
    applicationName: Text | None = None
    submissionIdSuffix: _Suffix = ""
    image: Text | None = None
    imagePullPolicy: Text | None = None
    sparkConf: dict[Text, Text] = Field(default_factory=dict)
    deps: dict[Text, Any] | None = None
    restartPolicy: dict[Text, Any] | None = None
    volumes: list[Any] | None = None
    queue: Text = ""
    clusterId: Text = ""
    spotInstance: bool = False
    # The queue's roles stand in for its token, and the gateway itself ignores the others.
    queueToken: Any = Field(default=None, exclude=True)
    mode: Any = Field(default=None, exclude=True)
    overheadFactor: Any = Field(default=None, exclude=True)
    driverOverheadFactor: Any = Field(default=None, exclude=True)
    executorOverheadFactor: Any = Field(default=None, exclude=True)

    @property
    def language(self) -> str:
        return self.type or ("Java" if self.mainClass else "Python")
