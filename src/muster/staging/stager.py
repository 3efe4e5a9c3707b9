"""Answers the requests of one task."""

from __future__ import annotations

import shutil
import threading
from pathlib import Path
from typing import TextIO

from muster.staging import directories
from muster.staging.checkpoints import Checkpoints
from muster.staging.plan import Plan
from muster.staging.protocol import Fault, Reply, Request
from muster.staging.storage import Location, StorageError, storage_errors


class Stager:
    def __init__(self, plan: Plan, replies: TextIO) -> None:
        self._plan = plan
        self._replies = replies
        self._lock = threading.Lock()
        self._checkpoints: Checkpoints | None = None

    def answer(self, request: Request) -> None:
        try:
            if request is Request.PREPARE:
                self._prepare()
            elif request is Request.FINISH:
                self._finish()
            else:
                self._save(running=request is Request.SAVE)
        except StorageError as error:
            permanent = request is Request.PREPARE and error.fault is not Fault.TRANSIENT
            self._send(f"{Reply.REFUSED if permanent else Reply.FAILED} {request} {error}")
        else:
            self._send(f"{Reply.DONE} {request}")

    def _prepare(self) -> None:
        for copy in self._plan.outputs:
            with storage_errors(f"write output {copy.name} to {copy.location}"):
                Path(copy.path).mkdir(parents=True, exist_ok=True)
                Location(copy.location).require_writable()
        for copy in self._plan.inputs:
            with storage_errors(f"read input {copy.name} from {copy.location}"):
                directories.fetch_input(copy, self._say)
        if store := self._plan.checkpoints:
            with storage_errors(f"keep checkpoints in {store.location}"):
                self._checkpoints = Checkpoints(store, self._say)
                self._checkpoints.restore()

    def _save(self, *, running: bool) -> None:
        if self._checkpoints and (store := self._plan.checkpoints):
            with storage_errors(f"save checkpoints to {store.location}"):
                self._checkpoints.save(running=running)
            if not running:
                shutil.rmtree(store.path, ignore_errors=True)

    def _finish(self) -> None:
        self._save(running=False)  # first, so that a retry has little to do again
        for copy in self._plan.outputs:
            with storage_errors(f"store output {copy.name} in {copy.location}"):
                directories.store_output(copy, self._say)
            shutil.rmtree(copy.path, ignore_errors=True)

    def _say(self, text: str) -> None:
        self._send(f"{Reply.SAY} {text}")

    def _send(self, line: str) -> None:
        with self._lock:
            print(" ".join(line.splitlines()), file=self._replies, flush=True)
