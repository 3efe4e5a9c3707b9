"""Follows all of a cluster's runs, with one query of YARN and a look at those that have begun."""

from __future__ import annotations

import asyncio
import logging
import math
import time
from asyncio import to_thread
from collections.abc import Awaitable, Collection, Iterable
from dataclasses import dataclass, field

from muster.backends.placing.runs import Ending, Run
from muster.backends.placing.tracker import Tracker
from muster.backends.protocol import BackendServices, Listener
from muster.backends.yarn import endings, layout
from muster.backends.yarn.layout import BARRED, GIVEN_BACK, WAITING, WHOLE, WRAP_UP, Exit, How
from muster.backends.yarn.remote import Application, Remote
from muster.backends.yarn.rest import Rejected
from muster.backends.yarn.webhdfs import Status
from muster.model.cluster import ClusterSpec
from muster.model.errors import Busy, Unavailable
from muster.model.state.job import Outcome
from muster.model.units import round_duration

_ASK_EVERY = 1.0
_SUBMISSION = 120.0  # what YARN may take to list an application whose reply was lost
_CUT_OFF = 15.0  # the same after a failover. To give up early is safe, since the run is barred
_KILLING = 3.0  # containers outlive their application by a heartbeat of their node
_RECOVERY = 5.0  # what a master may take to list the containers of an earlier one
_UNREADABLE = 900.0  # HDFS gives up on a DataNode after 630 s
_MAX_READ = 1 << 22
_AT_ONCE = 2  # submissions, and removals: each takes the ResourceManager seconds

logger = logging.getLogger(__name__)


@dataclass(slots=True, eq=False)
class YarnRun(Run):
    files: dict[str, Status] | None = None  # of its directory
    application: Application | None = None
    sending: asyncio.Task[None] | None = None
    missing_at: float | None = None  # since when YARN has not known it
    failing_at: float | None = None  # since when HDFS has refused its files
    told: set[str] = field(default_factory=set)  # to stop

    @property
    def is_being_sent(self) -> bool:
        return self.sending is not None and not self.sending.done()


class YarnTracker(Tracker[YarnRun]):
    run_type = YarnRun
    first_patience = 45.0

    def __init__(self, services: BackendServices, spec: ClusterSpec, emit: Listener) -> None:
        super().__init__(services, spec, emit)
        self.unfinished: Collection[str] = ()  # at the adoption; other jobs' code is left over
        self.shipped: set[str] = set()
        self._unwanted_code: set[str] = set()
        self._asked_at = -math.inf
        self._sending, self._removing = asyncio.Semaphore(_AT_ONCE), asyncio.Semaphore(_AT_ONCE)
        self._removals: dict[str, asyncio.Task[None]] = {}

    def forget_code(self, job: str) -> None:
        if job in self.shipped:
            self.shipped.remove(job)
            self._unwanted_code.add(job)

    async def step(self, remote: Remote) -> bool:
        """True if anything happened. Raises Unavailable."""
        await self._clean(remote)
        runs = [run for run in self.runs.values() if run.live and not run.is_being_sent]
        if runs and time.monotonic() >= self._asked_at + _ASK_EVERY:
            await self._ask(remote, runs)
        return any(await _all(self._try_to_advance(remote, run) for run in runs))

    async def _clean(self, remote: Remote) -> None:
        root = remote.site.root
        if self._may_have_orphans:
            runs, code = [
                await to_thread(remote.hdfs.listing, f"{root}/{d}") for d in ("runs", "code")
            ]
            self._release_orphans(runs)
            self.shipped |= code.keys()
            for job in code.keys() - {*self.unfinished, *(r.job.root for r in self.runs.values())}:
                self.forget_code(job)
        for name in self._released - self._removals.keys():
            self._removals[name] = asyncio.create_task(self._remove(remote, name))
        for job in [*self._unwanted_code]:
            await to_thread(remote.hdfs.remove, f"{root}/code/{job}")
            self._unwanted_code.discard(job)

    async def _remove(self, remote: Remote, name: str) -> None:
        async with self._removing:
            try:
                await to_thread(remote.remove, name)
                self._released.discard(name)
            except (Unavailable, Rejected, OSError) as error:
                logger.warning("cluster %s: cannot remove %s: %s", self.spec.name, name, error)
                await asyncio.sleep(_SUBMISSION / 4)
        del self._removals[name]

    async def _ask(self, remote: Remote, runs: Collection[YarnRun]) -> None:
        """YARN comes before HDFS, so that the files of a run that it calls over are final."""
        live = await to_thread(remote.live_applications, [run.name for run in runs])
        now = self._asked_at = time.monotonic()
        for run in (run for run in runs if run.over_at is None and _is_sent(run)):
            found = live.get(run.name) or await to_thread(remote.application, run.name)
            run.application, run.missing_at = found, None if found else run.missing_at or now
            is_over = found.is_over if found else _is_missing_for_good(run, now)
            run.over_at = now if is_over else None

    async def _try_to_advance(self, remote: Remote, run: YarnRun) -> bool:
        """Files that cannot be read hold up no other run, and their own not for ever."""
        try:
            has_news = await self._advance(remote, run)
        except OSError as error:
            run.failing_at = run.failing_at or time.monotonic()
            if time.monotonic() > run.failing_at + _UNREADABLE:
                self._end_all(run, Ending(Outcome.LOST, f"lost its files: {error.strerror}"))
            return False
        run.failing_at = None
        return has_news

    async def _advance(self, remote: Remote, run: YarnRun) -> bool:
        before, application = run.files, run.application
        is_queued = application and application.state == "ACCEPTED" and not run.has_started
        if before is None or run.stop_at or not is_queued:
            run.files = await to_thread(remote.hdfs.listing, remote.directory(run.name))
        files = run.files or {}
        if WHOLE in files:
            return await self._follow(remote, run, files) or files.keys() != (before or {}).keys()
        if run.has_started:
            self._end_all(run, Ending(Outcome.LOST, "lost its directory in HDFS"))
        elif WAITING in files:
            await self._await_start(remote, run, files)
        elif GIVEN_BACK in files:
            assert self.spec.yarn is not None
            got = f"{len(layout.claims(files))} of its {len(run.tasks)} containers"
            waited = round_duration(self.spec.yarn.gang_timeout)
            self._end_all(run, Ending(Outcome.DEFERRED, f"gave back {got} after {waited}"))
        elif BARRED in files or run.stop_at:
            self._end_all(run, Ending(Outcome.DEFERRED, "was taken back before it began"))
        elif run.launches:
            run.sending = asyncio.create_task(self._send(remote, run))
        return not run.live

    async def _send(self, remote: Remote, run: YarnRun) -> None:
        code = self._services.code.of(run.job) if run.job.spec.wants_code_shipped else None
        async with self._sending:
            if run.stop_at or self.runs.get(run.name) is not run or not self.spec.yarn:
                return
            self.shipped.add(run.job.root)
            self._unwanted_code.discard(run.job.root)
            given = run.name, run.launches, self.spec.yarn, run.secrets, code
            try:
                await to_thread(remote.submit, await to_thread(remote.prepare, *given))
            except (Rejected, OSError) as error:
                self._end_all(run, endings.refused(getattr(error, "strerror", "") or str(error)))
            except Busy:  # YARN has not been asked, so there is no reply to wait for
                run.sending = None
            except Unavailable as error:  # only its directory and YARN can tell what came of it
                self._delay(run, f"waits to be submitted: {error}")
            except Exception as error:
                logger.exception("cluster %s: cannot submit %s", self.spec.name, run.name)
                self._refuse(run, f"could not start: {error}")

    async def _await_start(self, remote: Remote, run: YarnRun, files: Collection[str]) -> None:
        application, got = run.application, len(layout.claims(files))
        leaves = self._should_try_elsewhere(run)
        if (leaves or run.stop_at or run.over_at) and await to_thread(remote.bar, run.name):
            if leaves:
                self._send_elsewhere(run)
            elif run.over_at:
                ending = endings.never_began(application, run.job.losses, had_containers=bool(got))
                self._end_all(run, ending)
        elif application:
            words = f"waits in YARN's queue {application.queue} as {application.id}"
            if application.state == "RUNNING":
                words += f", which has given it {got} of {len(run.tasks)} containers"
            elif why := _why_not_running(application.diagnostics):
                words += f" ({why})"
            self._delay(run, words)

    async def _follow(self, remote: Remote, run: YarnRun, files: dict[str, Status]) -> bool:
        directory, claims, hdfs = remote.directory(run.name), layout.claims(files), remote.hdfs
        is_behind = False
        for task in run.live:
            name = task.attempt.task
            if not task.has_started and (claim := claims.get(name)):
                notice = f"it is {_application_of(claim.container)} in YARN"
                is_first = task is next(iter(run.tasks.values()))
                at = max(s["modificationTime"] for n, s in files.items() if ",at," in n) / 1000
                self._started(task, at, claim.node, notice if is_first else None)
            if task.is_stopping and name not in run.told:
                why = WRAP_UP if task.attempt.wraps_up else "stop"
                await to_thread(hdfs.make_directory, f"{directory}/{name}.stop/{why}")
                run.told.add(name)
            size = files.get(f"{name}.log", {"length": 0})["length"]
            if (left := size - task.log.offset) > 0:
                place = f"{directory}/{name}.log", task.log.offset, min(left, _MAX_READ)
                task.log.take(await to_thread(hdfs.read, *place))
            if task.log.offset < size:
                is_behind = True
            elif status := files.get(f"{name}.exit"):
                end = _decoded(await to_thread(hdfs.read, f"{directory}/{name}.exit", 0, 1 << 16))
                self._end(task, endings.recorded(end), status["modificationTime"] / 1000)
        if not is_behind:
            await self._find_lost(remote, run, files)
        return is_behind

    async def _find_lost(self, remote: Remote, run: YarnRun, files: dict[str, Status]) -> None:
        """A ResourceManager that has restarted may know too few containers. The master decides."""
        claims, now, alive = layout.claims(files), time.monotonic(), set[str]()
        if run.over_at is None:
            is_short = run.application and run.application.containers <= len(run.live)
            suspects = is_short or any(task.left_at for task in run.live)
            known = await to_thread(remote.containers, run.name) if suspects else None
            if known is None:
                return
            alive = known
        for task in run.live:
            claim = claims.get(task.attempt.task)
            task.left_at = None if claim and claim.container in alive else task.left_at or now
            if task.left_at and now > task.left_at + (_KILLING if run.over_at else _RECOVERY):
                ending = endings.killed(task.attempt.task, files, run.application)
                self._end(task, Ending(Outcome.STOPPED) if task.is_stopping else ending)

    def _end_all(self, run: YarnRun, ending: Ending) -> None:
        for task in run.live:
            self._end(task, Ending(Outcome.STOPPED) if task.is_stopping else ending)


def _is_missing_for_good(run: YarnRun, now: float) -> bool:
    """The wait for an earlier leader's submission does not begin again with each new leader."""
    waited = now - (run.missing_at or now)
    if run.sending is None and (sent := (run.files or {}).get(WAITING)):
        return max(waited, time.time() - sent["modificationTime"] / 1000) > _CUT_OFF
    return waited > _SUBMISSION


async def _all(steps: Iterable[Awaitable[bool]]) -> list[bool]:
    """None is left running when one fails."""
    results = await asyncio.gather(*steps, return_exceptions=True)
    for error in (each for each in results if isinstance(each, BaseException)):
        raise error
    return [each is True for each in results]


def _is_sent(run: YarnRun) -> bool:
    return not {WAITING, WHOLE}.isdisjoint(run.files or ())


def _decoded(data: bytes) -> Exit:
    """The task can write there too."""
    try:
        return Exit.decode(data)
    except (ValueError, KeyError, TypeError):
        return Exit(How.LOST, None, "left a record of its end that cannot be read")


def _application_of(container: str) -> str:
    return "_".join(("application", *container.split("_")[-4:-2]))


def _why_not_running(diagnostics: str) -> str:
    """Without its date and its figures, since each change is a line of the job's history."""
    return diagnostics.partition("] ")[2].partition(" Details")[0].rstrip(". ")
