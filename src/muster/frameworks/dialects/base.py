"""What a dialect may add to a task, and how that reaches a task that is not in a pod."""

from __future__ import annotations

import re
import shlex
from collections.abc import Mapping
from typing import ClassVar

from muster.frameworks.base import Gang
from muster.model.state.job import Attempt

_REFERENCE = re.compile(r"\$\$|\$\(([A-Za-z_][\w.-]*)(?:\[([0-9]{1,6})\])?\)")


class Dialect:
    """No method may do I/O."""

    folder: ClassVar[str] = ""
    """Where its `files` appear."""

    def variables(
        self, gang: Gang, task: Attempt, given: Mapping[str, str]
    ) -> Mapping[str, object]:
        """`given` are the framework's. The job's own `env` goes over both."""
        return {}

    def files(self, gang: Gang) -> dict[str, str]:
        """Their text, by name."""
        return {}

    def script(self, gang: Gang, task: Attempt) -> str | None:
        """Shell text to run before the framework's script, or else before the command."""
        return None


def expanded(text: str, variables: Mapping[str, str]) -> str:
    """Replaces `$(NAME)` as Kubernetes does. `$(NAME[2])` is one item of a list with commas."""

    def replace(found: re.Match[str]) -> str:
        if found[0] == "$$":
            return "$"
        value = variables.get(found[1])
        if value is None or found[2] is None:
            return found[0] if value is None else value
        items = value.split(",")
        return items[int(found[2])] if int(found[2]) < len(items) else found[0]

    return _REFERENCE.sub(replace, text)


def writing(files: Mapping[str, str]) -> str:
    """The lines that put these in the task's own folder, exactly."""
    return "".join(
        f'printf %s {shlex.quote(text)} >"$MUSTER_FOLDER"/{shlex.quote(name)}\n'
        for name, text in files.items()
    )
