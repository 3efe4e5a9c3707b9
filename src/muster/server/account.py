"""The account that runs the server: a private one's only user, and a shared one's operator."""

from __future__ import annotations

import grp
import os
import pwd
from contextlib import suppress

from muster.model.state.job import Submitter


def owner() -> Submitter:
    return Submitter(_user_name(), _group_names())


def _user_name() -> str:
    try:
        return pwd.getpwuid(os.getuid()).pw_name
    except KeyError:  # as in a container that runs under an arbitrary id
        return f"uid{os.getuid()}"


def _group_names() -> tuple[str, ...]:
    names = []
    for group_id in dict.fromkeys([os.getgid(), *os.getgroups()]):
        with suppress(KeyError):
            names.append(grp.getgrgid(group_id).gr_name)
    return tuple(names)
