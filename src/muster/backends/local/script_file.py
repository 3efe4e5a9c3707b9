"""Makes the file for a command that begins with `<script>`."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path

from muster.backends.local.accounts import acting_as
from muster.backends.local.messages import TaskConfig


def with_script_file(config: TaskConfig, env: Mapping[str, str]) -> list[str]:
    start = len(config.argv) - config.script_words
    _, text, *arguments = config.argv[start:]
    with acting_as(config.account):
        (path := Path(config.work, "script")).write_bytes(os.fsencode(text))
        path.chmod(0o700)
    # The shells around the script drop such variables, as which bash exports its functions.
    unusual = [f"{name}={value}" for name, value in env.items() if not name.isidentifier()]
    restoring = ["/usr/bin/env", *unusual] if unusual and not config.container else []
    return [*config.argv[:start], *restoring, str(path), *arguments]
