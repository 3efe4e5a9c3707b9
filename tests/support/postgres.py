"""A real PostgreSQL on loopback, in a folder of its own."""

import itertools
import os
import pwd
import shutil
import signal
import subprocess
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import psycopg
import pytest

from tests.support.ports import reserve_port
from tests.support.waiting import until

PASSWORD = "s3cret-of-the-tests"


class Postgres:
    """Use it in a `with`. Unless it is `durable`, its data survives its crash but no power cut."""

    def __init__(self, *, durable=False, **settings):
        self._programs = _find_programs()
        self._settings = {"fsync": "on" if durable else "off"} | settings
        self._numbers = itertools.count(1)
        self._process = None
        self.account = {}
        if os.geteuid() == 0:  # PostgreSQL refuses to run as root
            nobody = pwd.getpwnam("nobody")
            self.account = {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
        self.port = reserve_port()

    def __enter__(self):
        self.folder = Path(tempfile.mkdtemp(prefix="muster-postgres-"))
        try:
            self._create()
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self.stop()
        shutil.rmtree(self.folder)

    def url(self, database, port=None):
        return f"postgresql://muster:{PASSWORD}@127.0.0.1:{port or self.port}/{database}"

    def new_database(self, options=""):
        """The URL of an empty database."""
        name = f"test{next(self._numbers)}"
        with psycopg.connect(self.url("postgres"), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name} {options}")
        return self.url(name)

    def start(self):
        settings = {
            "port": self.port,
            "listen_addresses": "127.0.0.1",
            "unix_socket_directories": "",
        } | self._settings
        options = [f"--{name}={value}" for name, value in settings.items()]
        with (self.folder / "log").open("a") as log:
            self._process = subprocess.Popen(
                [self._programs / "postgres", "-D", "data", *options],
                cwd=self.folder,
                stderr=log,
                **self.account,
            )
        until(self._answers, "PostgreSQL to start")

    def stop(self):
        """As in a crash: it writes no checkpoint, and has to recover when it starts again."""
        if self._process is not None:
            self._process.send_signal(signal.SIGQUIT)
            self._process.wait()
            self._process = None

    def frozen(self):
        """In the `with`, the connections that it has now stay open, and nothing answers on them."""
        first = psutil.Process(self._process.pid)
        return _paused([first, *first.children()])

    def _create(self):
        (self.folder / "password").write_text(PASSWORD)
        if self.account:
            for path in (self.folder, self.folder / "password"):
                os.chown(path, self.account["user"], self.account["group"])
        options = "--username=muster --pwfile=password --auth=scram-sha-256 --no-sync"
        subprocess.run(
            [self._programs / "initdb", "data", "--encoding=UTF8", "--no-locale", *options.split()],
            cwd=self.folder,
            stdout=subprocess.DEVNULL,
            check=True,
            **self.account,
        )

    def _answers(self):
        assert self._process.poll() is None, (self.folder / "log").read_text()
        with suppress(psycopg.OperationalError), psycopg.connect(self.url("postgres")):
            return True
        return False


@contextmanager
def _paused(processes):
    try:
        _signal(processes, signal.SIGSTOP)
        yield
    finally:
        _signal(processes, signal.SIGCONT)


def _signal(processes, number):
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.send_signal(number)


def _find_programs():
    debian = Path("/usr/lib/postgresql").glob("*/bin/initdb")
    initdb = max(debian, key=lambda path: float(path.parts[-3]), default=shutil.which("initdb"))
    if initdb is None:
        pytest.skip("PostgreSQL is not installed; .ci/install-postgres installs it")
    return Path(initdb).resolve().parent
