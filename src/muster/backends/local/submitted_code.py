"""A supervisor's part in running the code that was submitted."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from muster.backends.local.accounts import acting_as, make_task_dir
from muster.backends.local.messages import CodeConfig, TaskConfig
from muster.home import open_private
from muster.local_code import archive, search
from muster.local_code.overlay import Overlay, changed_files, unsettled_files

_NAMED = 5
# Only the container knows its image's PYTHONPATH.
_WITH_HOOK = 'export PYTHONPATH="$0${PYTHONPATH:+:$PYTHONPATH}"; exec "$@"'


class SubmittedCode:
    def __init__(self, config: TaskConfig, log: Callable[[str], None]) -> None:
        self._config = config
        self._log = log
        self._overlay: Overlay | None = None

    def apply(self, context: Mapping[str, Any]) -> TaskConfig:
        """The task as it is to run, with the snapshot's copy of what has changed or may."""
        config, wanted = self._config, self._config.code
        if wanted is None or (code := self._load(wanted, context)) is None:
            return config
        start = len(config.argv) - wanted.words
        if code.is_partial:
            self._log(
                f"only the nearest {len(code.files):,} files of its code were kept as submitted; "
                "list what it does not run in .musterignore"
            )
        with acting_as(config.account):
            changed = changed_files(code)
            kept = [*dict.fromkeys(changed + unsettled_files(code, config.argv[start:]))]
        if not kept:
            return config
        if changed:
            later = _changes(changed, code.directory)
            self._log(f"runs the code as it was submitted, without {later}")
        else:  # its other scripts may be ones that it writes itself
            code = replace(code, files={path: code.files[path] for path in kept})
        directory = make_task_dir(Path(wanted.overlay), config.account)
        with acting_as(config.account):
            self._overlay = overlay = Overlay(directory, code, kept, config.env["MUSTER_JOB"])
        argv = config.argv[:start] + overlay.command(config.argv[start:])
        if container := config.container:
            container = replace(container, writable=[*container.writable, str(directory)])
            argv = ["/bin/sh", "-c", _WITH_HOOK, str(overlay.hook), *argv]
            return replace(config, argv=argv, container=container)
        entries = str(overlay.hook), (context["env"] | config.env).get("PYTHONPATH")
        env = config.env | {"PYTHONPATH": os.pathsep.join(filter(None, entries))}
        return replace(config, argv=argv, env=env)

    def close(self) -> None:
        if self._overlay:
            with acting_as(self._config.account):
                problems = list(self._overlay.remove())
            for problem in problems:
                self._log(problem)

    def _load(self, wanted: CodeConfig, context: Mapping[str, Any]) -> search.Code | None:
        with acting_as(self._config.account):
            directory = os.path.realpath(context["directory"])
        if wanted.snapshot:
            code = _read(wanted.snapshot, directory)
            # An update may be sent from another directory than the service runs in.
            if code.directory == directory or not wanted.taken:
                return code
        if wanted.taken and not Path(wanted.taken).exists():
            self._take(Path(wanted.taken), directory, context["env"] | self._config.env)
        return _read(wanted.taken, directory) if wanted.taken else None

    def _take(self, path: Path, directory: str, env: Mapping[str, str]) -> None:
        """Of tasks that start together, all use what the first one has found."""
        with acting_as(self._config.account):
            code = search.find(directory, [{"command": self._config.argv}], env)
        draft = path.with_name(f"{path.name}.{os.getpid()}")
        try:
            with open(draft, "wb", opener=open_private) as file:
                file.write(archive.pack(code))
                file.flush()
                os.fsync(file.fileno())
            with suppress(FileExistsError):
                os.link(draft, path)
        finally:
            draft.unlink(missing_ok=True)


def _read(path: str, directory: str) -> search.Code:
    with Path(path).open("rb") as file:
        return archive.unpack(file, directory)


def _changes(paths: Sequence[str], directory: str) -> str:
    names = ", ".join(path.removeprefix(f"{directory}/") for path in paths[:_NAMED])
    more = f" and {len(paths) - _NAMED:,} more" if len(paths) > _NAMED else ""
    return f"the later changes to {names}{more}"
