"""Submits runs, alike ones as an array, within the site's limits."""

from __future__ import annotations

import re
import secrets
import time
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from pathlib import Path

from muster.backends.code import CodeStore
from muster.backends.slurm import batch
from muster.backends.slurm.remote import Remote, Seen
from muster.backends.slurm.runs import SlurmRun
from muster.model.cluster import SlurmSettings

_OVER_A_LIMIT = re.compile(r"MaxSubmit|GrpSubmit|temporarily unable|Resource temporarily")
_PAUSE = 30.0  # after the site has refused even one more job
_RETRY_AFTER = 5.0


def due_now(runs: Sequence[SlurmRun], free: int, limit: int) -> list[SlurmRun]:
    """A sweep that is over the limit refills half of it at a time, and so is few arrays."""
    refills = len(runs) <= free or 2 * free >= limit
    return [run for run in runs if refills or not run.job.member_of][: max(free, 0)]


class Submitter:
    def __init__(
        self,
        code: CodeStore,
        delay: Callable[[SlurmRun, str], None],
        refuse: Callable[[SlurmRun, str], None],
    ) -> None:
        self._code = code
        self._delay, self._refuse = delay, refuse
        self._not_before = 0.0

    def code_of(self, run: SlurmRun) -> Path | None:
        return self._code.of(run.job) if run.job.spec.wants_code_shipped else None

    async def submit(
        self, remote: Remote, settings: SlurmSettings, runs: Sequence[SlurmRun]
    ) -> bool:
        """Of all runs, those that Slurm does not have. True if any was sent."""
        unsent = [run for run in runs if run.seen and not run.seen.is_sent and run.stop_at is None]
        if not unsent or time.monotonic() < self._not_before:
            return False
        for name in {run.seen.batch[0] for run in unsent if run.seen and run.seen.batch}:
            members = [r for r in unsent if r.seen and r.seen.batch and r.seen.batch[0] == name]
            self._settle(members, *await remote.submit(name, {}))
        room = settings.max_submitted - sum(bool(r.seen and r.seen.batch) for r in runs)
        new = [run for run in unsent if run.launches and run.seen and run.seen.batch is None]
        due = due_now(new, room, settings.max_submitted)
        for run in set(new).difference(due):
            self._delay(run, "waits until Slurm has fewer of its jobs (`max_submitted`)")
        alike: dict[Hashable, list[tuple[SlurmRun, batch.Request]]] = defaultdict(list)
        shipped = set()
        for run in due:
            code = self.code_of(run)
            if code and run.job.root not in shipped:
                await remote.ship(run.job.root, code)
                shipped.add(run.job.root)
            where = settings, remote.site, remote.root
            request = batch.request(run.launches, *where, run.secrets, code is not None)
            alike[request.options if request.directives is None else run].append((run, request))
        for waiting in alike.values():
            await self._send(remote, waiting)
        return bool(alike)

    async def _send(self, remote: Remote, waiting: list[tuple[SlurmRun, batch.Request]]) -> None:
        """A batch that is over one of the site's limits is halved until it is taken."""
        size = max(remote.site.max_array, 1)
        while waiting and time.monotonic() >= self._not_before:
            some, name = waiting[:size], f"{waiting[0][0].job.root}-{secrets.token_hex(3)}"
            runs = [run for run, _ in some]
            for run in runs:
                run.seen = None  # whatever becomes of the reply, only its directory can tell
            verdict, why = await remote.submit(name, {run.name: each for run, each in some})
            if verdict == "refused" and len(some) > 1 and _OVER_A_LIMIT.search(why):
                size = len(some) // 2
                continue
            for index, (run, request) in enumerate(some if verdict == "sent" else ()):
                run.seen = Seen((name, request.index + index))
            self._settle(runs, verdict, why)
            waiting = waiting[size:]

    def _settle(self, runs: Sequence[SlurmRun], verdict: str, why: str) -> None:
        why = why.replace("sbatch: error: ", "")
        for run in runs:
            if verdict == "sent" and run.seen:
                run.seen.is_sent, run.launches = True, ()
            elif verdict == "refused" and not _OVER_A_LIMIT.search(why):
                self._refuse(run, f"was refused by Slurm: {why}")
            else:
                self._delay(run, f"waits to be submitted: {why}")
                pause = _PAUSE if verdict == "refused" else _RETRY_AFTER
                self._not_before = time.monotonic() + pause
