"""Notes what a job's first task runs with, and the scalars that it gives TensorBoard."""

from __future__ import annotations

import json
import os
import re
import shutil
import subprocess
import time
from collections.abc import Iterable, Mapping
from contextlib import closing, suppress
from pathlib import Path
from typing import BinaryIO

import psutil

from muster.backends.local import event_files
from muster.backends.local.accounts import acting_as, popen_options
from muster.backends.local.messages import TaskConfig
from muster.home import open_private
from muster.local_code.languages import PYTHON
from muster.log_files import RUNTIME, SCALARS, LogWriter
from muster.model.units import MIB

# For any Python 3. Importing `importlib.metadata` would take three times as long.
_DESCRIBE = """\
import os, sys
print(sys.version.split()[0], sys.executable)
for path in filter(os.path.isdir, reversed(sys.path)):
    for name in os.listdir(path) if os.access(path, os.R_OK) else ():
        if name.endswith((".dist-info", ".egg-info")) and "-" in name[:-10]:
            print(*name[:-10].split("-")[:2])
"""
_MAX_INTERPRETERS = 4  # `uv run`, `conda run` and `pip` each start another
_WRITERS = ("tensorboard", "tensorflow", "tb_nightly")  # how the names of such packages begin
_SCALARS_LIMIT, _READ_AT_ONCE = 64 * MIB, 2 * MIB
_LONGEST_PAUSE = 30.0


class Observer:
    """It reads and runs only with the rights of the task's account, and fails no task."""

    def __init__(self, config: TaskConfig, directory: str, env: Mapping[str, str]) -> None:
        self._config, self._directory, self._env = config, directory, env
        self._began = self._search_at = time.time()
        self._interpreters: list[str] = []
        self._may_write_scalars = config.container is not None
        self._pids: set[str] = set()
        self._offsets: dict[str, int] = {}  # by event file

    def note(self, **runtime: object) -> None:
        path = Path(self._config.folder, RUNTIME)
        with suppress(OSError), open(path, "w", opener=open_private) as file:
            json.dump(runtime, file)

    def look(self, processes: Iterable[psutil.Process]) -> None:
        pythons = []
        for process in () if self._config.container else processes:
            with suppress(psutil.Error):
                argv = process.cmdline()
                if argv and PYTHON.fullmatch(argv[0]) and not {"pip", "ensurepip"} & {*argv[:4]}:
                    pythons.append((process.memory_info().rss, process.pid, argv[0], process))
        self._pids.update(str(pid) for _, pid, _, _ in pythons)
        with suppress(psutil.Error, OSError):
            if pythons:
                _, _, program, process = max(pythons)
                self._describe(program, process.cwd(), process.environ())
        if self._may_write_scalars and (now := time.time()) >= self._search_at:
            self._search_at = now + min((now - self._began) / 4, _LONGEST_PAUSE)
            self._search(process for *_, process in pythons)
        self._copy_scalars(_READ_AT_ONCE)

    def finish(self) -> None:
        if not (self._interpreters or self._config.is_later_member or self._config.container):
            # It was too quick to be seen.
            argv = self._config.argv
            words = argv[2].split()[:1] if argv[:2] == ["/bin/sh", "-c"] else argv[:1]
            for program in filter(PYTHON.fullmatch, words):
                self._describe(program, self._directory, self._env)
        self._search(())
        self._copy_scalars(_SCALARS_LIMIT)

    def _describe(self, program: str, directory: str, env: Mapping[str, str]) -> None:
        program = str(Path(directory, program)) if "/" in program else program
        with acting_as(self._config.account):
            path = shutil.which(program, path=env.get("PATH"))
        if not path or path in self._interpreters or len(self._interpreters) == _MAX_INTERPRETERS:
            return
        self._interpreters.append(path)
        with suppress(OSError, ValueError, subprocess.SubprocessError):
            printed = subprocess.check_output(
                [path, "-c", _DESCRIBE],
                env=env,
                cwd="/",
                stdin=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                timeout=5,
                **popen_options(self._config.account),
            )
            python, *lines = printed[:MIB].decode(errors="replace").splitlines()
            packages = {name.lower(): version for name, version in map(str.split, lines)}
            self._may_write_scalars = any(name.startswith(_WRITERS) for name in packages)
            self.note(python=python, packages=dict(sorted(packages.items())))

    def _search(self, writers: Iterable[psutil.Process]) -> None:
        """Other jobs may write to the same directory, but a file's name has its writer's id."""
        own = ("MUSTER_CHECKPOINT_DIR", "MUSTER_OUTPUT_")
        found = []
        for writer in writers:
            with suppress(psutil.Error):
                found += [f.path for f in writer.open_files() if event_files.NAME.search(f.path)]
        with acting_as(self._config.account):
            roots = (path for name, path in self._config.env.items() if name.startswith(own))
            found += event_files.find(roots, self._began)
            for path in event_files.find([self._directory] * self._may_write_scalars, self._began):
                writer_id = re.search(r"\.([0-9]+)\.[0-9]+(\.v2)?$", path)
                found += [path] if writer_id and writer_id[1] in self._pids else []
            self._offsets = dict.fromkeys(map(os.path.realpath, sorted(found)), 0) | self._offsets

    def _copy_scalars(self, limit: int) -> None:
        """As lines of JSON, which are then read as a log is."""
        lines = []
        for path, offset in self._offsets.items():
            # Keras gives both the same names, in a directory each.
            prefix = "val_" * (Path(path).parent.name == "validation")
            with suppress(OSError), acting_as(self._config.account), _opened(path) as file:
                file.seek(offset)
                for step, tag, value in event_files.scalars(file, offset + limit):
                    name = re.sub(r"[^\w./@-]", "_", prefix + tag)
                    lines.append(json.dumps({"step": step, name: float(f"{value:.7g}")}))
                self._offsets[path] = file.tell()
        if lines:
            with suppress(OSError):
                (directory := Path(self._config.folder, SCALARS)).mkdir(0o700, exist_ok=True)
                with closing(LogWriter(directory, _SCALARS_LIMIT)) as log:
                    log.write("".join(f"{line}\n" for line in lines).encode())


def _opened(path: str) -> BinaryIO:
    """A named pipe must not block the supervisor."""
    return os.fdopen(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb")
