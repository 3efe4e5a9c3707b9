"""The directory where a private server keeps its state, and how clients find that server."""

from __future__ import annotations

import fcntl
import json
import os
import re
import stat
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict, dataclass, field, fields
from functools import cache
from pathlib import Path
from typing import Self
from urllib.parse import quote

from muster.model.errors import Conflict, Unavailable
from muster.model.state.job import Attempt

_RECORD_SIZE = 4096
_LOCK_TIMEOUT = 2.0
_NETWORK_TYPES = re.compile(
    r"nfs.*|lustre|gpfs|cifs|smb.*|beegfs|ceph|panfs|afs|9p|pvfs2|wekafs|virtiofs|gfs2|ocfs2"
    r"|fuse\.(sshfs|glusterfs|ceph.*|juicefs|beegfs|daos|quobyte|mfs|rclone|s3fs|gcsfuse)"
)


@dataclass(frozen=True, slots=True)
class ServerRecord:
    """What a server writes about itself in its lock file."""

    pid: int = 0
    url: str = ""  # empty until it serves
    version: str = ""
    resources: str = ""  # the MUSTER_LOCAL_RESOURCES that it started with
    port: int = 0  # handed from server to server, so that the address is stable across restarts
    replica: str = ""  # its id, if it is one
    host: str = field(default_factory=lambda: os.uname().nodename)


class Home:
    def __init__(self, path: Path, work_root: Path | None = None) -> None:
        self.path = path.expanduser().absolute()
        self.common = self.path  # what all hosts share, where each has a directory of its own
        self.work_root = work_root or self.path  # the root of what local tasks write
        self.database = self.path / "muster.db"
        self.jobs = self.path / "jobs"
        self.submit_contexts = self.path / "shells"  # the submit contexts of unfinished local jobs
        self.server_log = self.path / "server.log"
        self.start_lock = self.path / "start.lock"  # held by a client while it starts a server
        self._replicas_mark = self.path / "used-by-replicas"
        self._shared_mark = self.path / "shared"
        self._host = self.path / "host"
        self._token = self.path / "token"
        self._server_lock = self.path / "server.lock"

    @classmethod
    def from_environment(cls) -> Self:
        return cls.of_this_host(Path(os.environ.get("MUSTER_HOME") or "~/.muster"))

    @classmethod
    def of_this_host(cls, path: Path) -> Self:
        """The first host to use a directory on a network disk keeps it. Others get one within it.

        SQLite, locks and process ids each work on one machine only.
        """
        home = cls(path)
        own = cls(home.path / "hosts" / quote(os.uname().nodename, safe=""))
        own.common = home.path
        with suppress(OSError):
            if not home._shared_mark.exists() and (own.path.exists() or home._is_another_hosts()):
                return own
        return home

    def create(self) -> None:
        """Make the directory, or check that no other account could swap the files in it."""
        try:
            for directory in (self.common, self.path):
                directory.mkdir(mode=0o700, parents=True, exist_ok=True)
            status = self.path.stat()
            if _is_on_network(self.path):
                with suppress(FileExistsError):
                    self._host.symlink_to(os.uname().nodename)  # atomic, with its content
        except OSError as error:
            raise Unavailable(
                f"cannot create {self.path}: {error.strerror}; set MUSTER_HOME to another path"
            ) from None
        if status.st_uid != os.geteuid() or status.st_mode & stat.S_IWOTH:
            raise Unavailable(
                f"other accounts can change {self.path}; set MUSTER_HOME to a directory of your own"
            )

    def directory_of(self, attempt: Attempt) -> Path:
        return self.jobs / attempt.job / f"{attempt.task}.{attempt.number}"

    def work_directory_of(self, job: str) -> Path:
        return self.work_root / "jobs" / job

    def check_sharing(self, *, shared: bool) -> None:
        """Mark a shared server's home: a private server would run its jobs as the wrong account."""
        if shared:
            self._shared_mark.touch(0o600)
            if self.work_root != self.path:  # its users have accounts on this machine
                self.path.chmod(0o700)
        elif self._shared_mark.exists():
            raise Conflict(
                f"{self.path} belongs to a shared server; start that with --listen, "
                "and give commands MUSTER_URL or another MUSTER_HOME"
            )

    def token(self) -> str:
        try:
            return self._token.read_text().strip()
        except OSError as error:
            fix = "run `muster server stop` to get a new one; jobs keep running"
            raise Unavailable(f"cannot read {self._token}: {error.strerror}; {fix}") from None

    def ensure_token(self) -> str:
        with open(self.path / "token.lock", "ab", opener=open_private) as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)  # replicas may start at once
            if not self._token.exists() or not self.token():
                write_private(self._token, os.urandom(32).hex().encode())
        self._token.chmod(0o600)
        return self.token()

    def running_server(self) -> ServerRecord | None:
        """The live server. A dead one's port may be someone else's, who must not get the token."""
        record, is_alive = self._last_server()
        return record if is_alive else None

    def is_served_by(self, pid: int) -> bool:
        """Whether that process of this machine has the lock. Only Linux can tell."""
        if not Path("/proc/self/fd").exists():
            return True
        with suppress(OSError):
            lock = self._server_lock.stat()
            for descriptor in Path(f"/proc/{pid}/fd").iterdir():
                with suppress(OSError):
                    if os.path.samestat(descriptor.stat(), lock):
                        return True
        return False

    def dead_server(self) -> ServerRecord | None:
        """The last server here, if its process has certainly ended."""
        record, is_alive = self._last_server()
        return None if is_alive else record

    @property
    def is_for_replicas(self) -> bool:
        return self._replicas_mark.exists()

    def mark_for_replicas(self) -> None:
        self._replicas_mark.touch(0o600)

    def lock(self, *, shared: bool = False) -> HomeLock:
        """Become this directory's one server, until the process ends."""
        if self.is_for_replicas:  # it would take their jobs' files for leftovers
            raise Conflict(
                f"{self.path} belongs to servers that use PostgreSQL; set MUSTER_URL or "
                f"MUSTER_DATABASE, or else delete {self._replicas_mark} once their jobs have ended"
            )
        if self._is_claimed_by_another() and not shared:
            raise Conflict(f"{self._host.readlink()} has just begun to use {self.path}; try again")
        return self._lock(_LOCK_TIMEOUT)

    def lock_as_replica(self) -> ReplicaHomeLock:
        """Become one of the replicas that use this directory."""
        if (record := self.running_server()) and not self.is_for_replicas:
            raise Conflict(
                f"a server (process {record.pid}) uses {self.path} with SQLite; "
                "run `muster server stop`, or set MUSTER_HOME to another directory"
            )
        self.mark_for_replicas()
        return ReplicaHomeLock(lambda: self._lock(0))

    def _is_claimed_by_another(self) -> bool:
        claimed = self._host.is_symlink() and str(self._host.readlink()) != os.uname().nodename
        return claimed and _is_on_network(self.path)

    def _is_another_hosts(self) -> bool:
        """On a local disk, a new host name is a renamed laptop or a new container."""
        if self._is_claimed_by_another():
            return True
        record = self.running_server()
        if record is None or not record.pid or record.host == os.uname().nodename:
            return False
        return not self.is_served_by(record.pid) and record == self.running_server()

    def _last_server(self) -> tuple[ServerRecord | None, bool]:
        """The last server's record, and whether that server still holds the lock."""
        try:
            with self._server_lock.open("rb") as lock:
                try:
                    fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
                except BlockingIOError:
                    return _read_record(lock.fileno()), True
                return _read_record(lock.fileno()), False
        except (FileNotFoundError, NotADirectoryError, PermissionError):
            return None, False

    def _lock(self, timeout: float) -> HomeLock:
        fd = os.open(self._server_lock, os.O_RDWR | os.O_CREAT, 0o600)
        deadline = time.monotonic() + timeout
        while True:
            try:
                fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:  # perhaps only a client is reading it
                if time.monotonic() >= deadline:
                    pid = _read_record(fd).pid
                    os.close(fd)
                    raise Conflict(f"a server (process {pid}) already uses {self.path}") from None
                time.sleep(0.01)
            else:
                return HomeLock(self._server_lock, fd)


class HomeLock:
    """The lock that makes a process the server of its home."""

    CHECK_EVERY = 5.0

    def __init__(self, path: Path, fd: int) -> None:
        self._path = path
        self._fd = fd
        self.previous_port = _read_record(fd).port
        self.announce(ServerRecord(os.getpid(), port=self.previous_port))

    def announce(self, record: ServerRecord) -> None:
        # In place and at a fixed size, so that a server can restart on a full disk.
        os.pwrite(self._fd, json.dumps(asdict(record)).ljust(_RECORD_SIZE).encode(), 0)

    def is_held(self) -> bool:
        """False once the home has been deleted, since another server could then take the lock."""
        try:
            return os.path.samestat(os.fstat(self._fd), self._path.stat())
        except FileNotFoundError:
            return False


class ReplicaHomeLock:
    """Whichever replica gets the lock is the one that this account's commands find."""

    CHECK_EVERY = 1.0
    previous_port = 0

    def __init__(self, lock: Callable[[], HomeLock]) -> None:
        self._lock = lock
        self._held: HomeLock | None = None

    def announce(self, record: ServerRecord) -> None:
        self._record = record
        self.is_held()

    def is_held(self) -> bool:
        """False once the directory has been deleted."""
        try:
            if self._held is None:
                self._held = self._lock()
                self._held.announce(self._record)
        except (Conflict, FileNotFoundError) as error:
            return isinstance(error, Conflict)
        return self._held.is_held()


def _read_record(fd: int) -> ServerRecord:
    try:
        written = json.loads(os.pread(fd, _RECORD_SIZE, 0))
        known = (each.name for each in fields(ServerRecord))
        written = {"host": ""} | written
        return ServerRecord(**{name: written[name] for name in known if name in written})
    except (ValueError, TypeError):
        return ServerRecord()


def _is_on_network(path: Path) -> bool:
    """By the type of the nearest mount, which only Linux lists here."""
    with suppress(OSError):
        lines = Path("/proc/self/mounts").read_text(errors="replace").splitlines()
        types = {Path(at.replace("\\040", " ")): kind for _, at, kind, *_ in map(str.split, lines)}
        real = path.resolve()
        nearest = next((types[each] for each in (real, *real.parents) if each in types), "")
        return _NETWORK_TYPES.fullmatch(nearest) is not None
    return False


@cache
def boot_id() -> str:
    """Changes when the machine restarts, after which a recorded process id means nothing."""
    try:
        return Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    except OSError:
        import psutil

        return str(psutil.boot_time())


def open_private(path: str, flags: int) -> int:
    """An `opener` for `open` that creates owner-only files."""
    return os.open(path, flags, 0o600)


def write_private(path: Path, content: bytes) -> None:
    """Write an owner-only file atomically and durably."""
    temporary = path.with_name(f"{path.name}.new")
    try:
        with open(temporary, "wb", opener=open_private) as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)
