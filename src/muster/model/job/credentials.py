"""Tells a variable that holds a credential from one that holds a setting."""

from __future__ import annotations

import re

_NAME = re.compile(
    r"\w*(TOKEN|SECRET|PASSWORD|PASSWD|PASSPHRASE|CREDENTIALS?|KEY|_PASS|_PAT|_AUTH)(_?\d*)"
    r"|\w*(SECRET|PASSWORD)_\w+",
    re.IGNORECASE | re.ASCII,
)
_URL_WITH_PASSWORD = re.compile(r"://[^/@\s:]*:[^/@\s]+@")


def is_credential(name: str, value: str) -> bool:
    return bool(value and (_NAME.fullmatch(name) or _URL_WITH_PASSWORD.search(value)))
