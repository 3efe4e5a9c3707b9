"""Runs a pure function in a process of its own, so that it never slows a decision."""

from __future__ import annotations

import asyncio
import pickle
import sys
from collections.abc import Callable
from typing import Any


def pack(function: Callable[..., object], *arguments: object) -> bytes:
    """A copy of the call, which can be taken on the control loop and run later."""
    return pickle.dumps((function, arguments))


async def run(call: bytes, time_limit: float) -> Any:
    """Raises TimeoutError, or ChildProcessError once the failure is on standard error."""
    pipe = asyncio.subprocess.PIPE
    child = await asyncio.create_subprocess_exec(
        sys.executable, "-P", "-m", __name__, stdin=pipe, stdout=pipe
    )
    try:
        answer, _ = await asyncio.wait_for(child.communicate(call), time_limit)
    finally:
        if child.returncode is None:
            child.kill()
            await child.wait()
    if child.returncode:
        raise ChildProcessError(f"exit code {child.returncode}")
    return pickle.loads(answer)


if __name__ == "__main__":  # its only input is what the server pickled for it
    function, arguments = pickle.load(sys.stdin.buffer)
    pickle.dump(function(*arguments), sys.stdout.buffer)
