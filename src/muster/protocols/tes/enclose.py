"""Runs a local task's command with a directory as its root, so that the task has paths of its own.

Arguments: that directory, the task's own paths, `--`, and the command. The rest of this machine is
bind-mounted into it, in a private mount namespace. It keeps tasks' files apart, and is no sandbox.
It runs as a script, and imports nothing of Muster's.
"""

import ctypes
import os
import signal
import sys
from contextlib import suppress
from pathlib import Path

HOST = "/muster/host"  # where the command finds this machine's root
_NEW_MOUNTS, _NEW_USER = 0x20000, 0x10000000
_BIND, _RECURSIVE, _PRIVATE = 0x1000, 0x4000, 0x40000
_TEMPORARY = Path("/tmp")


def _call(function: str, *arguments: object) -> None:
    if getattr(ctypes.CDLL(None, use_errno=True), function)(*arguments):
        raise OSError(ctypes.get_errno(), f"{function}: {os.strerror(ctypes.get_errno())}")


def _mount(source: Path, target: Path, flag: int) -> None:
    _call("mount", bytes(source), bytes(target), None, ctypes.c_ulong(flag | _RECURSIVE), None)


def _unshare_mounts() -> None:
    try:
        _call("unshare", _NEW_MOUNTS)
    except PermissionError:
        user, group = os.getuid(), os.getgid()
        _call("unshare", _NEW_USER | _NEW_MOUNTS)
        Path("/proc/self/setgroups").write_text("deny")
        Path("/proc/self/uid_map").write_text(f"{user} {user} 1")
        Path("/proc/self/gid_map").write_text(f"{group} {group} 1")
    _mount(Path("/"), Path("/"), _PRIVATE)  # or the mounts to come could show outside


def _entries(directory: Path) -> list[Path]:
    if (
        directory == _TEMPORARY
    ):  # as in a container it starts empty, but programs must stay in reach
        programs = [Path(entry) for entry in os.get_exec_path()]
        return [directory / p.parts[2] for p in programs if directory in p.parents and p.exists()]
    try:
        return list(directory.iterdir())
    except OSError:
        return []


def _mirror(root: Path, directory: Path, own: set[Path]) -> None:
    """Show what the machine has in `directory`, beside what the task has there."""
    inside = root / directory.relative_to("/")
    taken = {directory / entry.name: entry for entry in inside.iterdir()}
    for entry in {*_entries(directory)} - own - taken.keys():
        stub = inside / entry.name
        with suppress(FileNotFoundError, PermissionError):
            if entry.is_symlink():
                stub.symlink_to(entry.readlink())
            else:
                stub.mkdir() if entry.is_dir() else stub.touch()
                _mount(entry, stub, _BIND)
    for entry, created in taken.items():
        if entry not in own and created.is_dir():
            _mirror(root, entry, own)


def _enter(root: Path, own: set[Path]) -> None:
    if sys.platform != "linux":
        raise OSError(0, "this is not Linux")
    for directory in (_TEMPORARY, Path(HOST), Path("/muster/work"), *(path.parent for path in own)):
        (root / directory.relative_to("/")).mkdir(parents=True, exist_ok=True)
    _unshare_mounts()
    _mount(Path("/"), root / HOST.lstrip("/"), _BIND)
    _mirror(root, Path("/"), own | {Path("/muster")})
    os.chroot(root)
    os.chdir("/muster/work")


if __name__ == "__main__":
    end = sys.argv.index("--")
    try:
        _enter(Path(sys.argv[1]), set(map(Path, sys.argv[2:end])))
    except OSError as error:
        problem = f"this machine cannot give it paths of its own ({error.strerror})"
        print(f"\nmuster: the task cannot go on: {problem}; allow user namespaces, or use pods")
        sys.exit(74)
    for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored_by_python, signal.SIG_DFL)
    os.execv(sys.argv[end + 1], sys.argv[end + 1 :])
