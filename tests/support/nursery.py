"""Forks real servers from one warm process, so that a test can afford to start hundreds.

Each line of input is the JSON of a command line, its variables and a log file. The answer is a pid.
"""

import importlib
import json
import os
import signal
import sys
from contextlib import suppress

from muster.api import create_app
from muster.cli.main import main
from muster.model.job.spec import JobSpec
from muster.model.queue.spec import QueueConfig

LATE_IMPORTS = (
    "alembic.command",
    "muster.api.ha.leader_forwarding",
    "muster.backends.kubernetes.backend",
    "muster.cli.admin.server",
    "muster.server.leader_elector",
    "muster.server.process",
    "muster.store.db.postgres",
)


def become(arguments, env, log):
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    for stream in (1, 2):
        os.dup2(os.open(log, os.O_WRONLY | os.O_CREAT | os.O_APPEND), stream)
    os.environ.update(env)
    sys.argv[1:] = arguments
    main()
    sys.exit()


if __name__ == "__main__":
    for module in LATE_IMPORTS:
        with suppress(ImportError):
            importlib.import_module(module)
    create_app(None, None, probed=False)
    JobSpec.parse({"command": "true"}).dump()
    QueueConfig.parse({})
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    for line in sys.stdin:
        if pid := os.fork():
            print(pid, flush=True)
        else:
            become(*json.loads(line))
