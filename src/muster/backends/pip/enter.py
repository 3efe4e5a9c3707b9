"""Builds an environment over this Python unless it is cached, and becomes a command in it.

The task's own Python runs this, since packages must suit that one. So it imports nothing of
Muster's, and keeps to what Python 3.8 has.
"""

from __future__ import annotations

import fcntl
import hashlib
import importlib.util
import json
import os
import platform
import re
import shlex
import shutil
import signal
import site
import subprocess
import sys
import time
import venv
from collections.abc import Iterator
from pathlib import Path

_SOURCES = ("PIP_INDEX_URL", "PIP_EXTRA_INDEX_URL", "PIP_FIND_LINKS", "PIP_CONSTRAINT")
_INCLUDE = re.compile(r"\s*(?:-[rc]\s*|--(?:requirement|constraint)[\s=]+)(\S.*?)\s*(\s#.*)?$")
_LOCAL = re.compile(r"\s*(?:-e\s+|\S+\s*@\s*)?(?:file://)?([./][^\s\[;]*|\S+\.(?:whl|tar\.gz|zip))")
_KEEP_UNUSED = 30 * 86400


class BuildError(Exception):
    pass


def _log(text: str) -> None:
    print(f"muster: pip: {text}", file=sys.stderr, flush=True)


def _base_paths() -> list[Path]:
    """Where this Python's packages are. They stay visible, so PyTorch is not installed twice."""
    own = [site.getusersitepackages()] if sys.prefix == sys.base_prefix else []
    return [path for path in map(Path, own + site.getsitepackages()) if path.is_dir()]


def _key_parts(lines: list[str], directory: Path, seen: set[Path]) -> Iterator[str]:
    """The lines, with the contents of the files that they name. Only the cache key needs these."""
    for line in lines:
        yield line
        if include := _INCLUDE.match(line):
            path = (directory / shlex.split(include[1])[0]).resolve()
            if "://" not in include[1] and path not in seen:
                seen.add(path)
                raw = path.read_bytes()  # pip takes UTF-16 too, as PowerShell writes it
                included = raw.decode(json.detect_encoding(raw), "replace").splitlines()
                yield from _key_parts(included, path.parent, seen)
        elif local := _LOCAL.match(line):
            if Path(local[1]).is_file():
                yield hashlib.sha256(Path(local[1]).read_bytes()).hexdigest()
            elif Path(local[1]).is_dir():  # source changes, so it is built once for each job
                yield os.environ["MUSTER_JOB"]


def _key(requirements: list[str], image: str | None) -> str:
    installed = [str(p) for directory in _base_paths() for p in sorted(directory.glob("*-info"))]
    python = [image, sys.version, sys.prefix, platform.machine(), installed]
    sources = [os.environ.get(name) for name in _SOURCES]
    wanted = list(_key_parts(requirements, Path.cwd(), set()))
    return hashlib.sha256(json.dumps([python, sources, wanted]).encode()).hexdigest()[:20]


def _packages(directory: Path) -> Path:
    return next(directory.glob("lib/*/site-packages"))


def _build(directory: Path, requirements: list[str]) -> None:
    shutil.rmtree(directory, ignore_errors=True)  # what a builder that was killed left
    venv.create(directory, symlinks=True, with_pip=importlib.util.find_spec("pip") is None)
    links = (f"import site; site.addsitedir({str(base)!r})\n" for base in _base_paths())
    (_packages(directory) / "muster-base.pth").write_text("".join(links))
    # pip looks for an included file beside the file that includes it, so those go as arguments.
    listed = directory / "requirements.txt"
    listed.write_text("".join(f"{line}\n" for line in requirements if not _INCLUDE.match(line)))
    includes = [word for line in requirements if _INCLUDE.match(line) for word in shlex.split(line)]
    quiet = ["--disable-pip-version-check", "--no-input"]
    command = [f"{directory}/bin/python", "-I", "-m", "pip", "install", *quiet, "-r", str(listed)]
    errors, last = [], ""
    with subprocess.Popen(
        command + includes, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, errors="replace"
    ) as pip:
        for line in filter(None, map(str.rstrip, pip.stdout or ())):
            _log(last := line)
            if re.match(r"\s*(ERROR|error|\w+Error): ", line):
                errors.append(line.strip().replace("ERROR: ", "")[:200])
    if pip.returncode:
        raise BuildError("; ".join(errors[-3:]) or last)


def _ensure(directory: Path, requirements: list[str]) -> None:
    """One task builds. Those that waited for it share its result, even a failure."""
    ready, failure = directory / "ready", directory.with_suffix(".failed")
    if ready.exists():
        return
    earlier = failure.read_text() if failure.exists() else None
    with directory.with_suffix(".lock").open("w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            _log("waiting for the task that is building the environment")
            fcntl.flock(lock, fcntl.LOCK_EX)
        if ready.exists():
            return
        if failure.exists() and (latest := failure.read_text()) != earlier:
            raise BuildError(latest.partition("\n")[0])
        _log(f"building the environment {directory.name}")
        try:
            _build(directory, requirements)
        except BuildError as error:
            failure.write_text(f"{error}\n{time.time()}")
            shutil.rmtree(directory, ignore_errors=True)
            raise
        ready.touch()
        failure.unlink(missing_ok=True)
    _drop_unused(directory.parent)


def _hold(directory: Path) -> None:
    """The command inherits this lock, which keeps its environment from being dropped."""
    fd = os.open(directory.with_suffix(".used"), os.O_RDWR | os.O_CREAT, 0o666)
    fcntl.flock(fd, fcntl.LOCK_SH)
    os.utime(fd)
    os.set_inheritable(fd, True)


def _drop_unused(cache: Path) -> None:
    for used in cache.glob("*.used"):
        if time.time() - used.stat().st_mtime > _KEEP_UNUSED:
            with used.open("r+") as lock:
                try:
                    fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                except BlockingIOError:
                    continue
                (used.with_suffix("") / "ready").unlink(missing_ok=True)
                shutil.rmtree(used.with_suffix(""), ignore_errors=True)


def _variables(directory: Path) -> dict[str, str]:
    def first(name: str, path: Path) -> str:
        return os.pathsep.join(filter(None, [str(path), os.environ.get(name)]))

    return {
        **os.environ,
        "VIRTUAL_ENV": str(directory),
        "PATH": first("PATH", directory / "bin"),
        # Programs of the Python below, such as torchrun, name that Python in their first line.
        "PYTHONPATH": first("PYTHONPATH", _packages(directory)),
    }


def _main(wanted: str, cause_file: str, *command: str) -> int:
    def fail(code: int, problem: str, prefix: str = "") -> int:
        print(f"muster: {problem}", file=sys.stderr)
        Path(cause_file).write_text(prefix + problem, errors="replace")
        return code

    job = json.loads(wanted)
    try:
        directory = Path(job["cache"], _key(job["requirements"], job["image"]))
        directory.parent.mkdir(parents=True, exist_ok=True)
        _hold(directory)
        _ensure(directory, job["requirements"])
    except (BuildError, OSError, ValueError, subprocess.CalledProcessError) as error:
        return fail(1, f"cannot install the `pip` requirements: {error}")
    for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored_by_python, signal.SIG_DFL)
    try:
        os.execvpe(command[0], command, _variables(directory))
    except FileNotFoundError:
        return fail(127, f"command not found: {command[0]!r}", "muster-refused: ")
    except OSError as error:
        return fail(126, f"cannot run {command[0]!r}: {error.strerror}", "muster-refused: ")


if __name__ == "__main__":
    sys.exit(_main(*sys.argv[1:]))
