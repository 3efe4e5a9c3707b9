"""Posts alerts to webhooks. An alert is stored with its event, so none is lost in a crash."""

from __future__ import annotations

import html
import logging
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from urllib.parse import urlsplit

from muster.control.workers.worker import BackgroundWorker
from muster.lifecycle import Changes
from muster.model.auth.egress_policy import EgressPolicy
from muster.model.state.parents import Kind
from muster.store import Store
from muster.store.alerts import Alert

_WORDS = {
    "failed": "failed",
    "hung": "is hung",
    "idle_gpu": "leaves GPUs idle",
    "overdue": "is overdue",
}
_TIMEOUT = 10.0
_AT_ONCE = 8
_MAX_PAUSE = 600.0
_GIVE_UP_AFTER = 86400.0

logger = logging.getLogger(__name__)


class Alerts(BackgroundWorker):
    def __init__(self, store: Store, global_url: str | None, egress: EgressPolicy | None) -> None:
        super().__init__()
        self._store = store
        self._global_url = global_url
        self._egress = egress

    def raised_by(self, changes: Changes) -> Iterator[Alert]:
        events = [event for event in changes.events if event.kind in _WORDS]
        jobs = {job.id: job for job in changes.jobs} if events else {}
        for event in events:
            job = jobs[event.job]
            parent = jobs.get(job.member_of or "")
            if event.kind == "failed" and parent and parent.spec.kind is Kind.ARRAY:
                continue  # the array alerts once, however many of its members fail
            text = f"{job.spec.name} ({job.id}) {_WORDS[event.kind]}: {event.message}"
            body = {
                "event": event.kind,
                "at": datetime.fromtimestamp(event.at, UTC).isoformat(),
                "job": job.id,
                "name": job.spec.name,
                "user": job.submitter.user,
                "queue": job.queue,
                "reason": event.message,
                "text": html.escape(text, quote=False),  # chat services take `<!channel>` as markup
            }
            own = job.spec.alerts
            # What is allowed may have changed, and the user of other people's pods is a claim.
            user = "" if job.external else job.submitter.user
            if own and self._egress and not self._egress.allows(user, own):
                own = None
            for url in dict.fromkeys(filter(None, (own, self._global_url))):
                yield Alert(url, body, raised_at=time.time())

    def work(self) -> float | None:
        due = self._store.alerts.due(time.time(), _AT_ONCE * 4)
        if due:
            with ThreadPoolExecutor(_AT_ONCE) as pool:
                list(pool.map(self._deliver, due.keys(), due.values()))
        following = self._store.alerts.next_due()
        return None if following is None else max(following - time.time(), 0)

    def _deliver(self, number: int, alert: Alert) -> None:
        problem, age = _post(alert), time.time() - alert.raised_at
        if problem is None or age > _GIVE_UP_AFTER:
            self._store.alerts.remove(number)
        else:
            self._store.alerts.postpone(number, time.time() + min(max(age, 1), _MAX_PAUSE))
        if problem is not None:  # the rest of a webhook's address is its secret
            host = urlsplit(alert.url).hostname
            logger.warning("cannot alert %s about job %s: %s", host, alert.body["job"], problem)


def _post(alert: Alert) -> str | None:
    import httpx  # slow to import, and most servers never need it

    direct = urlsplit(alert.url).hostname in ("127.0.0.1", "localhost", "::1")
    try:
        with httpx.stream(
            "POST", alert.url, json=alert.body, timeout=_TIMEOUT, trust_env=not direct
        ) as reply:
            return None if reply.is_success else f"it answered {reply.status_code}"
    except (httpx.HTTPError, httpx.InvalidURL, UnicodeError) as error:
        return type(error).__name__
