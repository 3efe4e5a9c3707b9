"""Makes this Python read the submitted copy of each module and script that has changed since.

Paths stay as they were, so `__file__` still leads to the data beside a module. A task's own Python
runs this, from PYTHONPATH. So it imports nothing of Muster's, and keeps to what Python 3.8 has.
"""

from __future__ import annotations

import _io
import builtins
import errno
import io
import os
import sys
from importlib import machinery

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from types import ModuleType
    from typing import Any

_HOOK = os.path.dirname(os.path.abspath(__file__))
_FILES = os.path.join(os.path.dirname(_HOOK), "files")
_LOADERS = (
    (machinery.ExtensionFileLoader, machinery.EXTENSION_SUFFIXES),
    (machinery.SourceFileLoader, machinery.SOURCE_SUFFIXES),
    (machinery.SourcelessFileLoader, machinery.BYTECODE_SUFFIXES),
)

_stats_on_disk = machinery.SourceFileLoader.path_stats

_copies: dict[str, str] = {}  # by the real path of the file that each stands for
_stems: set[str] = set()  # their names up to the first dot, which rules most files out quickly
_gone: set[str] = set()  # those that have been deleted, and the directories above them


class _Open:
    """Not a function, which would become a method in a class that has `open` as an attribute."""

    def __init__(self, original: Callable[..., Any]) -> None:
        self.__wrapped__ = original
        self.__name__ = self.__qualname__ = original.__name__
        self.__module__ = "io"

    def __call__(self, file: Any, *arguments: Any, **options: Any) -> Any:
        if isinstance(file, (str, os.PathLike)):
            file = _redirected(file, arguments[0] if arguments else options.get("mode", "r"))
        try:
            return self.__wrapped__(file, *arguments, **options)
        except OSError as error:
            error.__traceback__ = None  # so that it ends at the user's line
            raise

    def __reduce__(self) -> str:
        return self.__name__


def _redirected(file: Any, mode: str) -> Any:
    directory, name = os.path.split(os.fsdecode(file))
    stem = name.partition(".")[0]
    if stem not in _stems:
        return file
    if ".pyc" in name and os.path.basename(directory) == "__pycache__":  # as pytest keeps its own
        if os.path.realpath(os.path.join(os.path.dirname(directory), f"{stem}.py")) in _copies:
            raise FileNotFoundError(errno.ENOENT, "it is of another version of the source", file)
        return file
    path = os.path.realpath(os.fsdecode(file))
    if path not in _copies or not os.path.exists(_copies[path]):
        return file
    if set(str(mode)) & set("wax+"):  # what the task writes is what all its processes read back
        from contextlib import suppress

        with suppress(OSError):  # as when another of them has just removed it
            os.unlink(_copies.pop(path))
        return file
    return _copies[path]


def _path_stats(loader: machinery.SourceFileLoader, path: str) -> Any:
    """With no time to go by, Python neither reads nor writes the bytecode of the file on disk."""
    if os.path.basename(path).partition(".")[0] in _stems and os.path.realpath(path) in _copies:
        raise OSError
    return _stats_on_disk(loader, path)


class _Finder(machinery.FileFinder):
    """Also finds the modules that have been deleted."""

    def find_spec(self, name: str, target: ModuleType | None = None) -> Any:
        base = os.path.join(self.path, name.rpartition(".")[2])
        for path, package in (os.path.join(base, "__init__.py"), [base]), (f"{base}.py", None):
            if os.path.realpath(path) in _gone:
                spec = _spec(name, machinery.SourceFileLoader(name, path), path, package)
                spec.has_location = True
                return spec
        found = super().find_spec(name, target)
        if found is None and os.path.realpath(base) in _gone:
            return _spec(name, None, None, [base])  # part of a namespace package
        return found


def _spec(name: str, loader: Any, path: str | None, package: list[str] | None) -> Any:
    spec = machinery.ModuleSpec(name, loader, origin=path)
    spec.submodule_search_locations = package
    return spec


class _Script:
    """Python asks whether its script is something to import `__main__` from, like a zip file."""

    def __init__(self, path: str) -> None:
        self._path = path

    def find_spec(self, name: str, target: ModuleType | None = None) -> Any:
        return _spec(name, self, self._path, None) if name == "__main__" else None

    def get_code(self, name: str) -> Any:
        return compile("__loader__.run()", "<muster>", "exec")

    def run(self) -> None:
        del sys.path[0]
        _run_script(self._path)


def _run_script(path: str) -> None:
    if not (sys.flags.isolated or getattr(sys.flags, "safe_path", False)):
        sys.path.insert(0, os.path.dirname(os.path.realpath(path)))
    path, main = os.path.join(os.getcwd(), path), vars(sys.modules["__main__"])
    loader = machinery.SourceFileLoader("__main__", path)
    main.update(__file__=path, __spec__=None, __package__=None, __cached__=None, __loader__=loader)
    try:
        exec(compile(loader.get_data(path), path, "exec", dont_inherit=True), main)
    except Exception as error:  # reported as Python would, without the frames that led here
        error.__traceback__ = frames = error.__traceback__ and error.__traceback__.tb_next
        sys.excepthook(type(error), error, frames)
        sys.exit(1)


def _path_hook(entry: str) -> Any:
    path = os.path.realpath(entry)
    if path in _copies and sys._getframe().f_back is None:  # or it is `runpy` that asks
        return _Script(entry)
    if path in _gone and path not in _copies:
        return _Finder(entry, *_LOADERS)
    raise ImportError


def _redirect_commands(scripts: list[str]) -> None:
    """Put `run.sh` before each command of `subprocess` and `os.system` that names a script."""
    import re
    import shlex
    import subprocess

    runner = os.path.join(os.path.dirname(_HOOK), "run")
    names = "|".join(map(re.escape, scripts))
    starts = re.compile(rf"(^|[;&|(\n])(?=\s*(\S*sh\s+(-\S+\s+)*\S*|[^\s=]*/)({names})(\s|;|$))")

    def in_shell(text: Any) -> Any:
        quoted = shlex.quote(runner)
        return starts.sub(lambda at: f"{at[0]}{quoted} ", text) if isinstance(text, str) else text

    def start(self: Any, args: Any, *more: Any, **options: Any) -> None:
        words = [args] if isinstance(args, (str, bytes, os.PathLike)) else list(args)
        if options.get("shell"):
            words[:1] = map(in_shell, words[:1])
        elif not options.get("executable"):
            named = (os.path.basename(os.fsdecode(word)) for word in words)
            words = [runner, *words] if set(named) & set(scripts) else words
        popen(self, words, *more, **options)
        self.args = args

    popen, system = subprocess.Popen.__init__, os.system
    type.__setattr__(subprocess.Popen, "__init__", start)
    vars(os)["system"] = lambda command: system(in_shell(command))


def _install() -> None:
    with open(os.path.join(_HOOK, "changed"), "rb") as file:
        job, *changed = os.fsdecode(file.read()).split("\0")
    if os.environ.get("MUSTER_JOB", job) != job:  # that job has submitted this one
        return
    if scripts := [path[1:] for path in changed if path.startswith("!")]:
        _redirect_commands(scripts)
    if not (changed := [path for path in changed if path.startswith("/")]):
        return
    for path in changed:
        real = os.path.realpath(path)
        _copies[real] = _FILES + path
        _stems.update(os.path.basename(each).partition(".")[0] for each in (path, real))
        if not os.path.isfile(real):
            while real not in _gone:
                _gone.add(real)
                real = os.path.dirname(real)
    type.__setattr__(machinery.SourceFileLoader, "path_stats", _path_stats)
    opens, opens_code = _Open(io.open), _Open(io.open_code)
    for module in builtins, io:
        vars(module)["open"] = opens
    for module in io, _io:
        vars(module)["open_code"] = opens_code
    if "tokenize" in sys.modules:  # which reads the source for tracebacks and `inspect`
        vars(sys.modules["tokenize"])["_builtin_open"] = opens
    sys.path_hooks.insert(0, _path_hook)
    sys.path_importer_cache.clear()


def _give_way() -> None:
    """Run the `sitecustomize` that this one hides, if there is one."""
    sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != _HOOK]
    own = sys.modules.pop(__name__)
    try:
        __import__("sitecustomize")
    except ImportError as error:
        if error.name != "sitecustomize":
            raise
    finally:
        sys.modules.setdefault(__name__, own)


def _main() -> None:
    """For a Python that ignores PYTHONPATH. The arguments are a script's, or `-m` and a module."""
    import runpy

    kept = sys.modules["_muster_hook"] = sys.modules["__main__"]
    sys.modules["__main__"] = type(kept)("__main__")
    sys.path[:] = [entry for entry in sys.path if entry != os.path.realpath(_HOOK)]
    del sys.argv[0]
    if sys.argv[0] != "-m":
        _run_script(sys.argv[0])
        return
    if not (sys.flags.isolated or getattr(sys.flags, "safe_path", False)):
        sys.path.insert(0, os.getcwd())
    del sys.argv[0]
    runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)


if __name__ == "sitecustomize":
    _install()
    _give_way()
elif __name__ == "__main__":
    _install()
    _main()
