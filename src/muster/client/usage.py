"""The SDK's calls for what jobs, users and queues have used."""

from __future__ import annotations

from collections.abc import Iterable
from datetime import datetime
from typing import TYPE_CHECKING, Any

from muster.client.calls import Calls, JobRef

if TYPE_CHECKING:  # most commands need none of these, and start sooner without
    from muster.model.views.usage import BestTime, JobUsage, QueueHistory, QueueShare, UsageReport

Moment = datetime | float | None  # a number is seconds since the epoch


class UsageCalls(Calls):
    def usage(
        self,
        since: Moment = None,
        until: Moment = None,
        *,
        by: str | Iterable[str] = ("user", "queue"),
        user: str | None = None,
        queue: str | None = None,
        depth: int | None = None,
    ) -> UsageReport:
        """Resource hours and cost by user, queue or day; by default of the last 30 days."""
        from muster.model.views.usage import UsageReport

        query = _query(since, until, by=by, user=user, queue=queue, depth=depth)
        return self._call("GET", "/usage", UsageReport, query=query)

    def usage_csv(self, since: Moment = None, until: Moment = None, **options: Any) -> str:
        """The same report, with the same options, for a spreadsheet."""
        query = _query(since, until, **options, format="csv")
        return self._connection.request("GET", "/usage", query=query).decode()

    def job_usage(self, job: JobRef) -> JobUsage:
        """What a job has held, and its measured use against its request over time."""
        from muster.model.views.usage import JobUsage

        return self._job_call(job, "GET", "/usage", JobUsage)

    def queue_shares(self) -> list[QueueShare]:
        """The whole installation, which has no name, and then each queue."""
        from muster.model.views.usage import QueueShare

        return self._call("GET", "/queues/shares", list[QueueShare])

    def queue_history(
        self, queue: str = "", since: Moment = None, until: Moment = None, *, step: int = 0
    ) -> QueueHistory:
        """A queue's shares over time; by default of the last 6 hours."""
        from muster.model.views.usage import QueueHistory

        query = _query(since, until, queue=queue, step=step)
        return self._call("GET", "/queues/history", QueueHistory, query=query)

    def best_time(
        self, queue: str | None = None, *, resource: str | None = None, timezone: str = "UTC"
    ) -> BestTime:
        """The load and the wait at each hour of the week, and the hours that are best."""
        from muster.model.views.usage import BestTime

        query = {"queue": queue, "resource": resource, "timezone": timezone}
        return self._call("GET", "/best-time", BestTime, query=query)


def _query(
    since: Moment, until: Moment, by: str | Iterable[str] = (), **rest: object
) -> dict[str, Any]:
    start, end = (at.timestamp() if isinstance(at, datetime) else at for at in (since, until))
    return {"since": start, "until": end, "by": [by] if isinstance(by, str) else list(by), **rest}
