"""What the translations share."""

from __future__ import annotations

from collections.abc import Collection

from pydantic import ConfigDict

from muster.model.base import Spec

_S3_SETTINGS = (
    "AWS_ACCESS_KEY_ID",
    "AWS_SECRET_ACCESS_KEY",
    "AWS_SESSION_TOKEN",
    "AWS_ENDPOINT_URL",
    "AWS_DEFAULT_REGION",
)


class Lenient(Spec):
    """Part of a protocol whose servers ignore unknown fields."""

    model_config = ConfigDict(extra="ignore")


def s3_secrets(owned: Collection[str]) -> list[str]:
    """These protocols have no field for credentials, so they come from secrets with these names."""
    return [name for name in _S3_SETTINGS if name in owned]
