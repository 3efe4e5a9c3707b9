"""YARN localises files into the working directory. Here they are inputs, linked by the command."""

from __future__ import annotations

import re
import shlex
from collections.abc import Sequence

from muster.formats.parsing.fields import Field, Fields
from muster.model.job.spec import variable_suffix


class Localizer:
    def __init__(self) -> None:
        self.inputs: Fields = {}

    def linked(self, field: Field, location: str, name: str = "") -> str:
        """The shell command that gives a location a name in the working directory."""
        return f"ln -s {self._fetched(field, location)} {shlex.quote(name or _last_part(location))}"

    def unpacked(self, field: Field) -> str:
        """For a location on HDFS. A zip file becomes a directory of the same name."""
        location = field.text() if "://" in field.text() else f"hdfs://{field.text()}"
        if (name := _last_part(location)).endswith(".zip"):
            return f"unzip -q {self._fetched(field, location)} -d {shlex.quote(name[:-4])}"
        return self.linked(field, location)

    def before(self, command: Field, steps: Sequence[str], text: str = "") -> str:
        text = text or command.raw_text()
        preparation = " && ".join(['cd "$MUSTER_FOLDER"', *steps])
        return command.located(f"{preparation} || exit\n{text}" if steps else text)

    def _fetched(self, field: Field, location: str) -> str:
        location = re.sub(r"^s3[an]://", "s3://", location)
        name = next((n for n, known in self.inputs.items() if known == location), None)
        name = name or f"file{len(self.inputs) + 1}"
        self.inputs[name] = field.located(location)
        return f'"$MUSTER_INPUT_{variable_suffix(name)}"'


def _last_part(location: str) -> str:
    return location.rstrip("/").rpartition("/")[2]
