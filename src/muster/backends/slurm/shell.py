"""Runs commands on the login node: this machine, or one that `ssh` reaches."""

from __future__ import annotations

import asyncio
import os
import shlex
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from subprocess import DEVNULL, PIPE

from muster.model.cluster import SlurmSettings
from muster.model.errors import Unavailable

_TIMEOUT, _REAP_TIMEOUT = 120.0, 2.0
_MIN_RATE = 100_000  # bytes a second
_BEGIN = b"\n-- muster --\n"  # what comes before it is from a login script
_KEPT = ("HOME", "USER", "LOGNAME", "PATH", "LANG", "SLURM_CONF")  # jobs inherit these
_SSH_OPTIONS = ("BatchMode=yes", "ConnectTimeout=20", "ServerAliveInterval=15")


class Shell:
    def __init__(self, settings: SlurmSettings, sockets: Path | None) -> None:
        """With no directory for `sockets`, it opens no connection that lasts."""
        self._host = settings.ssh
        self._sockets = sockets
        self._ssh: list[str] | None = None

    async def run(self, script: str, *, login: bool = False) -> bytes:
        """What a bash script prints. It goes by standard input, so no other user sees it."""
        text = f"printf '{_BEGIN.decode()}'\n{{\n{script}\n}} </dev/null\n"
        printed = await self.pipe(["bash", *(["-l"] * login), "-s"], text.encode())
        return printed.partition(_BEGIN)[2]

    async def pipe(self, argv: Sequence[str], data: bytes) -> bytes:
        """Raises Unavailable unless the command succeeds."""
        process = await self.start(argv, stdin=PIPE)
        printed, errors = await _communicate(process, data)
        if process.returncode:
            said = " ".join(errors.decode(errors="replace").split())[-300:]
            raise Unavailable(said or f"a command there ended with code {process.returncode}")
        return printed

    async def start(self, argv: Sequence[str], stdin: int = DEVNULL) -> asyncio.subprocess.Process:
        """The words must be of one line, since the account's shell may be csh."""
        env = None
        try:
            if self._host:
                argv = [*await self.ssh(), "--", self._host, shlex.join(argv)]
            else:
                env = {name: os.environ[name] for name in _KEPT if name in os.environ}
            return await asyncio.create_subprocess_exec(
                *argv, stdin=stdin, stdout=PIPE, stderr=PIPE, env=env, cwd="/"
            )
        except OSError as error:
            raise Unavailable(f"cannot run {error.filename}: {error.strerror}") from error

    def guest(self, argv: Sequence[str]) -> tuple[str, ...]:
        """The command for another process, which shares the connection while that lasts."""
        if not (self._host and self._sockets):
            return tuple(argv)
        shared = [f"-oControlPath={self._sockets}/%C"] if any(self._sockets.iterdir()) else []
        options = (f"-o{option}" for option in _SSH_OPTIONS)
        return "ssh", "-T", *options, *shared, "--", self._host, shlex.join(argv)

    async def close(self) -> None:
        if self._ssh and "-oControlMaster=auto" in self._ssh:
            argv = *self._ssh, "-O", "exit", "--", str(self._host)
            await (await asyncio.create_subprocess_exec(*argv, stderr=DEVNULL)).wait()

    async def ssh(self) -> list[str]:
        """A connection that the user shares already, as for a second factor, is used as it is."""
        if self._ssh is None:
            query = "ssh", "-G", "--", str(self._host)
            asked = await asyncio.create_subprocess_exec(*query, stdin=PIPE, stdout=PIPE)
            settings = (await _communicate(asked, b""))[0].splitlines()
            options = [*_SSH_OPTIONS]
            if self._sockets and not any(line.startswith(b"controlpath ") for line in settings):
                path = self._sockets / "%C"
                options += "ControlMaster=auto", f"ControlPath={path}", "ControlPersist=60"
            self._ssh = ["ssh", "-T", *(f"-o{option}" for option in options)]
        return self._ssh


async def _communicate(process: asyncio.subprocess.Process, data: bytes) -> tuple[bytes, bytes]:
    try:
        async with asyncio.timeout(_TIMEOUT + len(data) / _MIN_RATE):
            return await process.communicate(data)
    except TimeoutError:
        raise Unavailable("the login node did not answer in time") from None
    finally:
        with suppress(ProcessLookupError, TimeoutError):
            process.kill()
            # Before the event loop closes. A shared connection that hangs may keep its pipes open.
            await asyncio.wait_for(process.wait(), _REAP_TIMEOUT)
