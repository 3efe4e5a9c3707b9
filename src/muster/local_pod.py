"""Runs a task on this machine with all that its pod would run: `local_pod.py PLAN COMMAND...`.

That is init containers, sidecars, hooks and probes, in the kubelet's order. It is the task's first
process, and uses only the standard library, since its memory counts as the task's.
"""

from __future__ import annotations

import json
import os
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

Part = Mapping[str, Any]


class _Container:
    def __init__(self, spec: Part, command: Sequence[str], grace: float) -> None:
        self.spec = spec
        self.process: subprocess.Popen[bytes] | None = None
        self.has_started = threading.Event()
        self._command = command
        self._grace = grace
        directory = spec.get("workingDir", "")  # it is the image's, and seldom here
        self._options: dict[str, Any] = {
            "env": os.environ | spec["env"],
            "cwd": directory if directory and Path(directory).is_dir() else None,
        }

    def run(self, when_ready: Callable[[], object] | None = None) -> int:
        try:
            self.process = process = subprocess.Popen(
                self._command, process_group=0, **self._options
            )
        except OSError as error:
            _say(f"cannot run {self._command[0]!r}: {error.strerror}")
            return 127
        _in_background(self._watch, process, when_ready)
        code = process.wait()
        return code if code >= 0 else 128 - code

    def stop(self) -> None:
        if (process := self.process) is None or process.returncode is not None:
            return
        deadline = time.monotonic() + self._grace
        if (hook := self.spec.get("preStop")) and not self._passes(hook, self._grace):
            _say(f"the preStop hook of {self.spec['name']} failed")
        self._signal(process, signal.SIGTERM)
        try:
            process.wait(max(deadline - time.monotonic(), 0))
        except subprocess.TimeoutExpired:
            self._signal(process, signal.SIGKILL)

    def _signal(self, process: subprocess.Popen[bytes], number: int) -> None:
        with suppress(OSError):
            os.killpg(process.pid, number)

    def _watch(
        self, process: subprocess.Popen[bytes], when_ready: Callable[[], object] | None
    ) -> None:
        def fail(what: str) -> None:
            if process.returncode is None:
                _say(f"the {what} of {self.spec['name']} failed")
                self._signal(process, signal.SIGKILL)

        if (hook := self.spec.get("postStart")) and not self._passes(hook, None):
            return fail("postStart hook")
        if (probe := self.spec.get("startupProbe")) and not self._probe(process, probe, until=True):
            return fail("startup probe")
        self.has_started.set()
        if when_ready:
            _in_background(self._await_ready, process, when_ready)
        if probe := self.spec.get("livenessProbe"):
            self._probe(process, probe, until=False)
            fail("liveness probe")
        return None

    def _await_ready(self, process: subprocess.Popen[bytes], then: Callable[[], object]) -> None:
        probe = self.spec.get("readinessProbe")
        if not probe or self._probe(process, {**probe, "failureThreshold": 1 << 60}, until=True):
            then()

    def _probe(self, process: subprocess.Popen[bytes], probe: Part, *, until: bool) -> bool:
        """Repeats it until it has failed too often in a row or, with `until`, until it passes."""
        failures = 0
        time.sleep(int(probe.get("initialDelaySeconds", 0)))
        while process.returncode is None and failures < int(probe.get("failureThreshold", 3)):
            passed = self._passes(probe, int(probe.get("timeoutSeconds", 1)))
            if passed and until:
                return True
            failures = 0 if passed else failures + 1
            time.sleep(int(probe.get("periodSeconds", 10)))
        return False

    def _passes(self, handler: Part, timeout: float | None) -> bool:
        try:
            if "exec" in handler:
                command = [*map(str, handler["exec"]["command"])]
                quiet: dict[str, Any] = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
                subprocess.run(command, timeout=timeout, check=True, **quiet | self._options)
            elif "sleep" in handler:
                time.sleep(min(int(handler["sleep"]["seconds"]), self._grace))
            else:
                return self._answers(handler, timeout)
        except (OSError, subprocess.SubprocessError):
            return False
        return True

    def _answers(self, handler: Part, timeout: float | None) -> bool:
        target = handler.get("httpGet") or handler.get("tcpSocket") or handler["grpc"]
        port = int(self.spec["ports"].get(target["port"], target["port"]))
        with socket.create_connection(("127.0.0.1", port), timeout) as connection:
            if "httpGet" not in handler or target.get("scheme") == "HTTPS":
                return True
            headers = "".join(
                f"{h['name']}: {h['value']}\r\n" for h in target.get("httpHeaders", ())
            )
            path = f"/{target.get('path', '').lstrip('/')}"
            connection.sendall(f"GET {path} HTTP/1.0\r\n{headers}\r\n".encode())
            return connection.makefile("rb").readline(64)[9:10] in (b"2", b"3")


class _Pod:
    def __init__(self, plan: Part, command: Sequence[str]) -> None:
        self._plan = plan
        self._main = _Container(plan["main"], command, plan["grace"])
        self._current: _Container | None = None
        self._sidecars: list[_Container] = []
        self._ending = threading.Event()

    def run(self) -> int:
        signal.signal(signal.SIGTERM, lambda *_: _in_background(self._stop))
        try:
            return self._run_in_order()
        finally:
            self._ending.set()
            for sidecar in reversed(self._sidecars):
                sidecar.stop()

    def _run_in_order(self) -> int:
        for spec in self._plan["inits"]:
            container = _Container(spec, spec["command"], self._plan["grace"])
            if spec["is_sidecar"]:
                self._sidecars.append(container)
                _in_background(self._keep_running, container)
                while not (container.has_started.wait(0.1) or self._ending.is_set()):
                    pass
            elif code := self._run(container):
                _say(f"the init container {spec['name']} exited with code {code}")
                return code
        ready = self._plan["ready_file"]
        return self._run(self._main, Path(ready).touch if ready else None)

    def _run(self, container: _Container, when_ready: Callable[[], object] | None = None) -> int:
        self._current = container
        return 128 + signal.SIGTERM if self._ending.is_set() else container.run(when_ready)

    def _keep_running(self, sidecar: _Container) -> None:
        pause = 1
        while not self._ending.is_set():
            sidecar.run()
            sidecar.has_started.set()
            self._ending.wait(pause := min(2 * pause, 300))

    def _stop(self) -> None:
        self._ending.set()
        if self._current:
            self._current.stop()


def _in_background(work: Callable[..., object], *arguments: object) -> None:
    threading.Thread(target=work, args=arguments, daemon=True).start()


def _say(text: str) -> None:
    print(f"muster: {text}", file=sys.stderr, flush=True)


if __name__ == "__main__":
    sys.exit(_Pod(json.loads(sys.argv[1]), sys.argv[2:]).run())
