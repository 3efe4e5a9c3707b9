"""Writes a container's log to a directory so that it can be resumed without a gap or a repeat.

Kubernetes resumes a log at a whole second. So the directory remembers the latest second and where
its output begins, and what has been kept of that second is skipped when it comes again.
"""

from __future__ import annotations

import re
from contextlib import suppress
from pathlib import Path

from muster import log_files
from muster.backends import masking

_STAMP = re.compile(rb"(\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d)(?:\.\d+)?(Z|[+-]\d\d:\d\d) ")
_MAX_STAMP_LENGTH = 36


class LogCursor:
    """Takes one reply of the API server, asked for with `timestamps` and from `since`."""

    def __init__(self, directory: Path, limit: int) -> None:
        directory.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        directory.mkdir(mode=0o700, exist_ok=True)
        self._log = log_files.LogWriter(directory, limit)
        self._mask = masking.mask_of(directory)
        self._directory = directory
        second, begins = log_files.bookmark(directory)
        self._second, self._skip = second.encode(), max(self._log.offset - begins, 0)
        self.has_remark = False
        self._is_resuming = bool(second)
        self._unread = b""
        self._in_line = False
        self._from_task = True

    @property
    def since(self) -> str | None:
        return self._second.decode() or None

    def take(self, chunk: bytes) -> None:
        data, position = self._unread + chunk, 0
        self._unread, kept = b"", bytearray()
        while position < len(data):
            end = data.find(b"\n", position) + 1 or len(data)
            if not self._in_line:
                stamp = _STAMP.match(data, position)
                if stamp is None and data[end - 1] != 0x0A and end - position < _MAX_STAMP_LENGTH:
                    self._unread = data[position:]
                    break
                # Without a stamp it is the kubelet's own remark, such as that the log is gone.
                self._from_task = stamp is not None
                if stamp:
                    position = stamp.end()
                    if (second := stamp[1] + stamp[2]) > self._second:
                        self._log.write(bytes(kept))
                        kept.clear()
                        if self._is_resuming:  # the second at which it left off is gone
                            self.mark_gap("the node had rotated it away")
                        self._begin(second)
                    self._is_resuming = False
                else:
                    self.has_remark = True
            if self._from_task:
                kept += self._unseen(self._mask.feed(data[position:end]))
            position, self._in_line = end, data[end - 1] != 0x0A
        self._log.write(bytes(kept))

    def finish(self) -> None:
        """The log has ended, so what looked like the start of a secret was none."""
        self._log.write(self._unseen(self._mask.flush()))

    def mark_gap(self, why: str) -> None:
        mark = f"\nmuster: some output may be missing here, since {why}\n".encode()
        if log_files.tail(self._directory, len(mark)) != mark:  # an earlier leader may have
            self._log.write(mark)

    def close(self) -> None:
        self._log.close()

    def _unseen(self, output: bytes) -> bytes:
        skipped = min(self._skip, len(output))
        self._skip -= skipped
        return output[skipped:]

    def _begin(self, second: bytes) -> None:
        self._second, self._skip = second, 0
        with suppress(OSError):  # a full disk drops output, as it does locally
            log_files.set_bookmark(self._directory, second.decode(), self._log.offset)
