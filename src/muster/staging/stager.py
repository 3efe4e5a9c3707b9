"""Answers the requests of one task."""

from __future__ import annotations

import os
import shutil
import threading
import time
from contextlib import nullcontext, suppress
from functools import partial
from pathlib import Path
from typing import TextIO

from muster.staging import directories
from muster.staging.checkpoints import Checkpoints
from muster.staging.entries import BOOKKEEPING
from muster.staging.ledger import Ledger
from muster.staging.mirror import Mirror
from muster.staging.outputs import Outputs
from muster.staging.plan import Plan
from muster.staging.protocol import Fault, Reply, Request
from muster.staging.storage import Location, StorageError, storage_errors


class Stager:
    def __init__(self, plan: Plan, replies: TextIO, task_file: Path | None = None) -> None:
        """In a pod, `task_file` is one that the task's user has made."""
        self._plan = plan
        self._replies = replies
        self._task_file = task_file
        self._lock = threading.Lock()
        self._ledger: Ledger | None = None
        self._outputs: Outputs | None = None
        self._checkpoints: Checkpoints | None = None
        self._save_at = 0.0

    def answer(self, request: Request) -> None:
        try:
            with storage_errors("keep track of its attempts"):
                if request is Request.PREPARE:
                    self._prepare()
                elif request is Request.SAVE:
                    self._save()
                else:
                    self._end(request)
        except StorageError as error:
            permanent = request is Request.PREPARE and error.fault is not Fault.TRANSIENT
            self._send(f"{Reply.REFUSED if permanent else Reply.FAILED} {request} {error}")
        else:
            self._send(f"{Reply.DONE} {request}")

    def _prepare(self) -> None:
        plan, who = self._plan, self._plan.who
        for_all = self._task_file is not None and self._task_file.stat().st_uid != os.geteuid()
        for copy in plan.outputs:
            with storage_errors(f"write output {copy.name} to {copy.location}"):
                Location(copy.location).require_writable()
        for copy in plan.inputs:
            with storage_errors(f"read input {copy.name} from {copy.location}"):
                directories.fetch_input(copy, self._say)
        if not (plan.outputs or plan.checkpoints):
            return
        store = plan.checkpoints
        with storage_errors(f"keep checkpoints in {store.location}") if store else nullcontext():
            ledger = self._ledger = Ledger(Location(plan.ledger), who, fences=plan.fences)
            outputs = Outputs(plan, ledger, self._say, for_all=for_all)
            notes = ledger.begin(outputs.note)
            if store:
                place = Location(store.location, ledger.require_current)
                mirror = Mirror(place, Path(store.path), who.task, for_all=for_all)
                mirror.lists_always = plan.lead == who.task
                self._checkpoints = Checkpoints(mirror, who.task, who.run, self._say)
                self._checkpoints.restore()
                for earlier in Path(plan.kept).glob("run-*") if plan.kept else ():
                    if not Path(store.path).is_relative_to(earlier):
                        shutil.rmtree(earlier, ignore_errors=True)
        if plan.outputs:
            outputs.restore(notes)
            self._outputs = outputs
        self._save_at = time.monotonic() + plan.save_every

    def _save(self) -> None:
        """Where tasks have no disk in common, the first one's files reach the others sooner."""
        plan, store = self._plan, self._plan.checkpoints
        if not (self._checkpoints and store):
            return
        with storage_errors(f"save checkpoints to {store.location}"):
            follows = plan.lead not in ("", plan.who.task)
            if follows:
                self._checkpoints.pull(plan.lead)
            if not follows or time.monotonic() >= self._save_at:
                self._save_at = time.monotonic() + plan.save_every
                self._keep_outputs(running=True)  # a peer's stager may be the one that saves
                self._checkpoints.save(partial(self._keep_outputs, running=True))

    def _end(self, request: Request) -> None:
        if self._checkpoints and request is Request.ABANDON:
            self._checkpoints.note_kill()
        if self._outputs and request is Request.FINISH:
            try:
                self._outputs.publish()
            except StorageError:
                with suppress(StorageError, OSError):  # so that a retry has little to do again
                    self._leave(succeeded=True)
                raise
            self._outputs = self._ledger = None
        self._leave(succeeded=request is Request.FINISH)
        self._tidy()

    def _leave(self, *, succeeded: bool) -> None:
        if self._checkpoints and (store := self._plan.checkpoints):
            with storage_errors(f"save checkpoints to {store.location}"):
                keep = partial(self._keep_outputs, running=False)
                self._checkpoints.leave(keep, succeeded=succeeded)
        if self._outputs:
            self._outputs.leave()
        elif self._ledger:
            self._ledger.end(None)

    def _keep_outputs(self, *, running: bool) -> None:
        if self._outputs:
            self._outputs.save(running=running)

    def _tidy(self) -> None:
        """Removes the directories of Muster's own that are empty."""
        for location in (*self._plan.mirrors.values(), self._plan.ledger):
            top, found, rest = location.partition(f"/{BOOKKEEPING}/")
            with suppress(OSError):
                for name in (own := Path(BOOKKEEPING, rest), *own.parents[:-1]) if found else ():
                    Location(top).remove(str(name), "directory")

    def _say(self, text: str) -> None:
        self._send(f"{Reply.SAY} {text}")

    def _send(self, line: str) -> None:
        with self._lock:
            print(" ".join(line.splitlines()), file=self._replies, flush=True)
