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
from typing import Any

_SOURCES = ("PIP_INDEX_URL", "PIP_EXTRA_INDEX_URL", "PIP_FIND_LINKS", "PIP_CONSTRAINT")
_INCLUDE = re.compile(r"\s*(?:-[rc]\s*|--(?:requirement|constraint)[\s=]+)(\S.*?)\s*(\s#.*)?$")
_LOCAL = re.compile(r"\s*(?:-e\s+|\S+\s*@\s*)?(?:file://)?([./][^\s\[;]*|\S+\.(?:whl|tar\.gz|zip))")
_IDENTIFYING = ("name", "version", "source")  # of a package in uv.lock
_KEEP_UNUSED = 30 * 86400


class BuildError(Exception):
    pass


def _log(text: str) -> None:
    print(f"muster: pip: {text}", file=sys.stderr, flush=True)


def _base_paths() -> list[Path]:
    """Where this Python's packages are. They stay visible, so PyTorch is not installed twice."""
    own = [site.getusersitepackages()] if sys.prefix == sys.base_prefix else []
    return [path for path in map(Path, own + site.getsitepackages()) if path.is_dir()]


def _expanded(requirements: list[str]) -> Iterator[str]:
    """The lines, with a project's files replaced by what they ask for. No file goes to an index."""
    for line in requirements:
        include = _INCLUDE.match(line)
        path = Path(shlex.split(include[1])[0] if include else line)
        if path.name == "pyproject.toml":
            yield from _of_project(path)
        elif path.name == "uv.lock":
            yield from _of_uv_lock(path, alone=len(requirements) == 1)
        elif not (include or _LOCAL.match(line)) and os.path.isfile(line):  # noqa: PTH113
            fix = f"if it lists requirements, write `-r {line}`; for a package, add a version"
            raise BuildError(f"{line} is a file, and not one that Muster knows; {fix}")
        else:
            yield line


def _read_toml(path: Path) -> dict[str, Any]:
    name = "tomllib" if importlib.util.find_spec("tomllib") else "pip._vendor.tomli"
    try:
        return dict(importlib.import_module(name).loads(path.read_text(encoding="utf-8-sig")))
    except (ValueError, ImportError) as error:
        raise BuildError(f"cannot read {path}: {error}") from None


def _of_project(path: Path) -> list[str]:
    """Its dependencies. Where only its build system knows them, the project itself."""
    document = _read_toml(path)
    project, tools = document.get("project"), document.get("tool", {})
    if tools.get("uv", {}).get("sources"):  # pip would take packages of those names from its index
        raise BuildError(f"{path} has `tool.uv.sources`, which pip ignores; give uv.lock")
    if project is not None and "dependencies" not in project.get("dynamic", ()):
        return list(project.get("dependencies", ()))
    if project is None and "build-system" not in document:
        raise BuildError(f"{path} has no [project] table; give a requirements file")
    return [str(path.parent.resolve())]


def _of_uv_lock(path: Path, *, alone: bool) -> list[str]:
    """The locked packages that the project needs here, each from where it was locked."""
    packages = _read_toml(path).get("package", [])
    roots = [each for each in packages if "." in each["source"].values()]
    if not roots:
        raise BuildError(f"{path} has no project at its top; give what `uv export` writes")
    needs: dict[int, set[frozenset[str]]] = {}  # by position: any of these sets of markers
    always: frozenset[str] = frozenset()
    pending = [(each, always) for each in roots[0].get("dependencies", ())]
    seen = set()
    while pending:
        wanted, markers = pending.pop()
        markers |= {wanted["marker"]} if "marker" in wanted else set()
        for position, package in enumerate(packages):
            if all(wanted.get(key, package.get(key)) == package.get(key) for key in _IDENTIFYING):
                extras = tuple(wanted.get("extra", ()))
                if any(
                    (position, extras, m) in seen for m in needs.get(position, ()) if m <= markers
                ):
                    continue
                seen.add((position, extras, markers))
                needs.setdefault(position, set()).add(markers)
                optional = package.get("optional-dependencies", {})
                for group in (
                    package.get("dependencies", ()),
                    *(optional.get(e, ()) for e in extras),
                ):
                    pending += [(each, markers) for each in group]
    lines = []
    # pip checks hashes only if every requirement has some.
    hashes = {position: _hashes(packages[position]) for position in needs}
    checked = alone and all(hashes.values())
    for position, options in sorted(needs.items()):
        either = sorted(" and ".join(f"({marker})" for marker in sorted(each)) for each in options)
        marker = "" if "" in either else " ; " + " or ".join(f"({each})" for each in either)
        marker += hashes[position] if checked else ""
        lines += [
            line + marker * (not line.startswith("-")) for line in _locked(packages[position], path)
        ]
    return lines


def _hashes(package: dict[str, Any]) -> str:
    files = [*package.get("wheels", ()), package.get("sdist", {})]
    return "".join(f" --hash={each['hash']}" for each in files if "hash" in each)


def _locked(package: dict[str, Any], lock: Path) -> list[str]:
    name, source = package["name"], package["source"]
    if index := source.get("registry"):
        pinned = f"{name}=={package['version']}"
        if index.rstrip("/") == "https://pypi.org/simple":
            return [pinned]
        files = [*package.get("wheels", ()), *filter(None, [package.get("sdist")])]
        if not all("url" in each for each in files):
            return [f"--find-links {(lock.parent / index).resolve().as_uri()}", pinned]
        return [f"--extra-index-url {index}", pinned]
    if repository := source.get("git"):
        address, _, commit = repository.partition("#")
        address, _, query = address.partition("?")
        inner = re.search(r"subdirectory=[^&]+", query)
        return [f"{name} @ git+{address}@{commit}" + (f"#{inner[0]}" if inner else "")]
    if "url" in source or "virtual" in source:
        return [f"{name} @ {source['url']}"] if "url" in source else []
    local = source.get("editable") or source.get("directory") or source["path"]
    return [f"{name} @ {(lock.parent / local).resolve().as_uri()}"]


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
        requirements = list(_expanded(job["requirements"]))
        directory = Path(job["cache"], _key(requirements, job["image"]))
        directory.parent.mkdir(parents=True, exist_ok=True)
        _hold(directory)
        _ensure(directory, requirements)
    except (BuildError, OSError, ValueError, LookupError, subprocess.CalledProcessError) as error:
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
