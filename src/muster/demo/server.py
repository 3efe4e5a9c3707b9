"""Runs the demo's server, and keeps submitting work to it."""

from __future__ import annotations

import asyncio
import os
import threading
import time
import warnings
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from pathlib import Path
from random import Random

from muster.client import Client
from muster.demo import submissions
from muster.demo.backend import DemoBackend
from muster.demo.history import HistoryBuilder
from muster.formats.parsing.document import read_document
from muster.home import Home
from muster.model.errors import MusterError
from muster.server import process, simulated
from muster.server.leader import LeaderConfig
from muster.server.options import Shared
from muster.simulation import read_scenario
from muster.store import Store

_CLUSTER = Path(__file__).with_name("cluster.yaml")
_PRICES = "cpu=0.03,memory=0.004,gpu=0.7,gpu:A100=1.8,gpu:H100=3.2,gpu:H200=4,currency=USD"
_SMALL_JOB_EVERY = 12.0
_TOKEN_LIFETIME = "365d"

Announce = Callable[[str, str], None]  # takes the server's address and the operator's token


def run(home: Home, port: int, days: float, announce: Announce) -> None:
    """Until the process is told to stop. `home` must be new."""
    for name in [name for name in os.environ if name.startswith("MUSTER_")]:
        del os.environ[name]  # such as the user's own database, archive and webhook
    os.environ["MUSTER_PRICES"] = _PRICES
    warnings.filterwarnings("ignore", "The 'alias' attribute")  # as `process.serve` does
    simulated.prepare(home, _CLUSTER, None)
    with closing(Store(home.database)) as store:
        history = HistoryBuilder(store, read_scenario(read_document(_CLUSTER)), days, time.time())
        history.build()
    shared, stopped = Shared("127.0.0.1", home.ensure_token()), threading.Event()
    config = LeaderConfig.read(home, os.environ, shared)
    config = replace(config, machine=lambda _: DemoBackend(home, history.nodes, history.jobs))

    def announce_and_submit(url: str) -> None:
        announce(url, shared.token)
        _submit_forever(url, shared.token, home, stopped)

    def begin(url: str) -> None:
        threading.Thread(target=announce_and_submit, args=(url,), daemon=True).start()

    try:
        asyncio.run(process.run(config, port, begin, None))
    finally:
        stopped.set()


def _submit_forever(url: str, token: str, home: Home, stopped: threading.Event) -> None:
    random, users = Random(), dict[str, Client]()
    with ExitStack() as stack:
        operator = stack.enter_context(Client(url, token, home=home.path))
        since = time.time()
        while not stopped.wait(random.expovariate(1 / _SMALL_JOB_EVERY)):
            now = time.time()
            regular = submissions.regular_jobs(random, since, now)
            for submission in (submissions.small_job(random, now), *regular):
                with suppress(MusterError):  # a visitor may have removed its queue
                    if (user := submission.user) not in users:
                        own = operator.create_token(user=user, expires=_TOKEN_LIFETIME).token
                        users[user] = stack.enter_context(Client(url, own, home=home.path))
                    users[user].submit(submission.job, directory=home.path)
            since = now
