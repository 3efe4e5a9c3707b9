"""The proxy's entry point. Its arguments are the home, and the file descriptor of its lock."""

from __future__ import annotations

import os
import resource
import sys
from contextlib import suppress
from pathlib import Path


def _main() -> None:
    if os.fork():  # leave the server no child to reap
        os._exit(0)
    import asyncio

    from muster.home import Home
    from muster.monitoring import log
    from muster.proxy.process import Proxy
    from muster.proxy.shared_files import ProxyFiles

    log.configure(os.environ)
    _, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError, OSError):  # each request in flight takes two
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard_limit, hard_limit))

    async def run() -> None:
        await Proxy(ProxyFiles(Home(Path(sys.argv[1]))), int(sys.argv[2])).run()

    asyncio.run(run())


if __name__ == "__main__":
    _main()
