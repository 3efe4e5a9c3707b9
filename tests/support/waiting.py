import os
import signal
import time

import psutil

_ENDED = (psutil.STATUS_ZOMBIE, psutil.STATUS_DEAD)


def until(condition, what="the condition", patience=120):
    """Return the first true value of `condition`. `what` may be a function, for a late look."""
    deadline, pause = time.monotonic() + patience, 0.01
    while not (value := condition()):
        assert time.monotonic() < deadline, (
            f"gave up waiting for {what() if callable(what) else what}"
        )
        time.sleep(pause)
        pause = min(pause * 1.3, 0.25)  # looking takes CPU from what is looked for
    return value


def is_gone(pid):
    """Its sockets and locks too: a process shows as a zombie while its other threads hold them."""
    try:
        process = psutil.Process(pid)
        return process.status() in _ENDED and process.num_threads() <= 1
    except psutil.NoSuchProcess:
        return True


def kill(pid):
    """A signal takes effect only when its process next runs, so this waits for that."""
    os.kill(pid, signal.SIGKILL)
    until(lambda: is_gone(pid), f"process {pid} to end")


def written(path):
    """The text of a file, once a task has ended a line in it."""
    until(lambda: path.exists() and path.read_text().endswith("\n"), path.name)
    return path.read_text()
