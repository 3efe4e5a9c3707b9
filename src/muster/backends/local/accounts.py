"""The Unix accounts under which a shared server runs its users' tasks.

The server and its supervisors stay root, so that no task can touch its own record or limits. All
that a user chose, be it a program, a variable or a path, is used only with that user's rights.
"""

from __future__ import annotations

import os
import pwd
import stat
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from muster.model.errors import InvalidInput, Problem, Refused, quoted

_NOBODY = 65534
_FOR_PYTHON = ("PYTHONPATH", "PYTHONHOME", "LD_LIBRARY_PATH", "LANG", "LC_ALL")


@dataclass(frozen=True, slots=True)
class UnixAccount:
    name: str
    uid: int
    gid: int
    groups: list[int]
    home: str

    @property
    def variables(self) -> dict[str, str]:
        return {"USER": self.name, "LOGNAME": self.name, "HOME": self.home}


class UnixAccounts:
    """A user's account is the one with exactly their name."""

    def __init__(self, lowest_uid: int) -> None:
        self._lowest_uid = max(lowest_uid, 1)

    def of(self, user: str) -> UnixAccount:
        try:
            entry = pwd.getpwnam(user)
        except (KeyError, ValueError):
            entry = None
        if entry is None or entry.pw_name != user:  # a directory service may ignore case
            problem = f"the server's machine has no account {quoted(user)}; ask its operator"
        elif entry.pw_uid < self._lowest_uid or entry.pw_uid == _NOBODY:
            problem = f"{user} is an account of the system; submit with a user's token"
        else:
            groups = os.getgrouplist(user, entry.pw_gid)
            return UnixAccount(user, entry.pw_uid, entry.pw_gid, groups, entry.pw_dir)
        raise Refused.at((), f"local tasks run under the submitter's Unix account, and {problem}")


def prepare_work_root(directory: Path, home: Path) -> None:
    """Make the directory for users' files: all can traverse it, and only root can change it."""

    def refuse(message: str) -> InvalidInput:
        return InvalidInput(Problem(message, source="--local"))

    if sys.platform != "linux" or os.geteuid() != 0:
        raise refuse("needs root on Linux, to run each task under its submitter's account")
    if directory.is_relative_to(home.resolve()):
        raise refuse("MUSTER_HOME is closed to users; choose a directory outside it")
    try:
        _make_traversable(directory)
        for each in (directory, *directory.parents):
            status = each.stat()
            sticky = each != directory and status.st_mode & stat.S_ISVTX
            if status.st_uid or (status.st_mode & 0o022 and not sticky):
                raise refuse(f"other accounts can change {each}; choose a directory of root's")
            if not status.st_mode & stat.S_IXOTH:
                raise refuse(f"users cannot enter {each}; choose a directory such as /srv/muster")
    except OSError as error:
        raise refuse(f"cannot create {directory}: {error.strerror}") from None


def _make_traversable(directory: Path) -> None:
    if not directory.is_dir():
        _make_traversable(directory.parent)
        directory.mkdir(exist_ok=True)
        directory.chmod(0o711)


def make_task_dir(directory: Path, account: UnixAccount | None) -> Path:
    """Its parent is the server's, so no user can put a symbolic link in its place."""
    if account is None:
        directory.mkdir(parents=True, exist_ok=True)
    else:
        _make_traversable(directory.parent)
        directory.mkdir(mode=0o700, exist_ok=True)
        os.chown(directory, account.uid, account.gid)
    return directory


def chown_fd(fd: int, account: UnixAccount | None) -> None:
    """Give the account a pipe or a terminal, or it could not open that as /dev/stdout."""
    if account:
        os.fchown(fd, account.uid, -1)


def popen_options(account: UnixAccount | None) -> dict[str, Any]:
    """Arguments for `Popen`. Its `cwd` is no place for a user's path: root would enter that."""
    if account is None:
        return {}
    return {"user": account.uid, "group": account.gid, "extra_groups": account.groups}


def helper_options(account: UnixAccount | None) -> dict[str, Any]:
    """Likewise for Muster's own Python. The account can read its variables, so it gets few."""
    if account is None:
        return {}
    env = {name: os.environ[name] for name in _FOR_PYTHON if name in os.environ}
    return popen_options(account) | {"env": env, "cwd": "/"}


@contextmanager
def acting_as(account: UnixAccount | None) -> Iterator[None]:
    """Use files with the account's rights. Only for a supervisor, which has one thread."""
    if account is None:
        yield
        return
    gid, groups = os.getegid(), os.getgroups()
    try:
        os.setgroups(account.groups)
        os.setegid(account.gid)
        os.seteuid(account.uid)
        yield
    finally:
        os.seteuid(0)
        os.setegid(gid)
        os.setgroups(groups)
