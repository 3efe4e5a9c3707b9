"""Keeps a replica in the election: it renews the lease that it has, or waits to claim it."""

from __future__ import annotations

import logging
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field

from sqlalchemy import Connection

from muster.model.errors import Busy, MusterError
from muster.model.ha import ElectionState, Fence, Replica
from muster.store.db import lease

_POLLS_PER_LEASE = 5
_MAX_POLL_INTERVAL = 3.0  # a replica that has not polled for 10 s counts as absent
_MIN_POLL_INTERVAL = 0.05
_TRUSTED_SHARE = 0.8  # of a lease: the rest is for calls under way, and for clocks that drift
_MAX_UNRENEWED_LEASES = 3
_MAX_FAILED_RESUMES = 3

logger = logging.getLogger(__name__)


def _clock() -> float:
    """Unlike the monotonic clock on Linux, it runs on while the machine is suspended."""
    return time.clock_gettime(getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC))


class Election:
    """`on_change` is called on its thread, whenever `state` or `term` has changed."""

    def __init__(
        self, url: str, replica: Replica, duration: float, on_change: Callable[[], object]
    ) -> None:
        self.state = ElectionState()
        self.term: Term | None = None  # while it leads
        self._lease = lease.Lease(url, replica, duration)
        self._replica = replica
        self._duration = duration
        self._on_change = on_change
        self._claims_from = 0.0
        self._nudged = threading.Event()
        self._stopping = False
        self._thread = threading.Thread(target=self._run, name="election", daemon=True)

    def start(self, dead: str) -> None:
        """`dead` is the id of a replica in the same home whose process has ended, or is empty."""
        if dead:  # first, since joining forgets whoever had this address
            self._lease.release_for(dead)
        self._lease.join()
        self._poll()
        self._thread.start()

    def stop(self) -> None:
        """Hand the lease on at once. The term's work must have been stopped."""
        self._stopping = True
        self._nudged.set()
        self._thread.join()
        self.term = None
        with suppress(MusterError):  # then it runs out by itself
            self._lease.release()
            self._lease.leave()
        self._lease.close()

    def resign(self, term: Term) -> None:
        """Let another try: this replica has the lease, but cannot use it."""
        term.resigned = True
        self._nudged.set()

    def nudge(self) -> None:
        """Poll again soon: the leader does not answer."""
        self._nudged.set()

    def guard(self, connection: Connection) -> None:
        term = self.term
        lease.guard(term.number if term and term.begun else None, connection)

    def _run(self) -> None:
        pause = 0.0
        while True:
            time.sleep(_MIN_POLL_INTERVAL)
            self._nudged.wait(pause - _MIN_POLL_INTERVAL)
            self._nudged.clear()
            if self._stopping:
                return
            pause = self._poll()

    def _poll(self) -> float:
        """Returns how long to pause."""
        before, began = (self.state, self.term), _clock()
        pause = min(self._duration / _POLLS_PER_LEASE, _MAX_POLL_INTERVAL)
        try:
            if self.term and self.term.resigned:
                self._lease.release()
                self._give_up(self.term)
                self._claims_from = began + self._duration / 2
            ours = self.term.number if self.term else None
            self.state, left = self._lease.contend(ours, may_claim=began >= self._claims_from)
        except Exception as error:
            self._on_error(error)
        else:
            self._update_term(trusted_until=began + left * _TRUSTED_SHARE)
            pause = min(pause, left) if left > 0 else pause
        if (self.state, self.term) != before:
            self._on_change()
        return pause

    def _update_term(self, trusted_until: float) -> None:
        state, term = self.state, self.term
        if term and (term.number != state.term or state.outdated):
            self._give_up(term)
        if self.term:
            self.term.trusted_until = trusted_until
        elif state.leader == self._replica and not state.outdated:
            self.term = Term(state.term, self._lease, trusted_until)

    def _on_error(self, error: Exception) -> None:
        if self.state.problem is None:
            expected = isinstance(error, MusterError)
            logger.error("cannot take part in the election: %s", error, exc_info=not expected)
        self.state = ElectionState(term=self.state.term, problem=str(error))
        # If the database was away for all, the leader gets the time to renew, and so leads on.
        self._claims_from = _clock() + self._duration / 2
        term = self.term
        if term and _clock() > term.trusted_until + self._duration * _MAX_UNRENEWED_LEASES:
            self._give_up(term)

    def _give_up(self, term: Term) -> None:
        term.trusted_until, self.term = 0, None


@dataclass(slots=True, eq=False)
class Term(Fence):
    """One period as the leader, and its fence."""

    number: int
    lease: lease.Lease
    trusted_until: float
    begun: bool = False  # the control loop of any earlier term has stopped
    resigned: bool = False
    failed_in: set[float] = field(default_factory=set)  # the renewals during which a resume failed

    def check(self) -> None:
        if _clock() >= self.trusted_until:
            raise Busy("this replica cannot tell whether it still leads; try again")

    def settle(self) -> None:
        self.lease.settle(self.number)
        self.begun = True

    def extend(self, seconds: float) -> None:
        began = _clock()
        left = self.lease.extend(self.number, seconds)
        if self.trusted_until:  # or it has been given up
            self.trusted_until = began + left * _TRUSTED_SHARE

    def note_resume(self, *, succeeded: bool) -> None:
        """Failures count once for each renewal, so that an outage of the database ends no term."""
        self.failed_in = set() if succeeded else self.failed_in | {self.trusted_until}
        if len(self.failed_in) >= _MAX_FAILED_RESUMES:
            logger.error("gives up the lease, since it cannot resume from the database")
            self.resigned = True
