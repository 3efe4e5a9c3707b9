"""Deletes finished jobs, with their logs and checkpoints, once they are old enough."""

from __future__ import annotations

import shutil
import time

from muster.archive.blob_store import BlobStore
from muster.control.workers.worker import BackgroundWorker
from muster.home import Home
from muster.store import Store

_AT_ONCE = 500
_MAX_SLEEP = 3600.0


class Retention(BackgroundWorker):
    def __init__(self, store: Store, home: Home, keep_for: float, blobs: BlobStore | None) -> None:
        super().__init__()
        self._store = store
        self._home = home
        self._keep_for = keep_for
        self._blobs = blobs

    def work(self) -> float | None:
        expired = self._store.retention.finished_before(time.time() - self._keep_for, _AT_ONCE)
        for job in expired:  # files first: a crash in between must not leave files without a job
            for directory in {self._home.jobs / job, self._home.work_directory_of(job)}:
                shutil.rmtree(directory, ignore_errors=True)
        if self._blobs:
            for job in self._store.logs.jobs_with_logs(expired):
                self._blobs.remove_job(job)
        self._store.retention.delete(expired)
        return 0 if len(expired) == _AT_ONCE else min(self._keep_for / 10, _MAX_SLEEP)
