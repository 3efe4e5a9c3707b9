"""Waits for a job in the triggerer."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator
from typing import Any

from airflow.triggers.base import BaseTrigger, TriggerEvent

from muster.airflow.hook import DEFAULT_CONNECTION, MusterHook
from muster.model.errors import Throttled, Unavailable

_CANCEL_TIMEOUT = 20.0  # Airflow gives `on_kill` 30 s


class MusterTrigger(BaseTrigger):
    """Fires once the job has finished. Between two polls it holds no thread."""

    def __init__(
        self,
        job_id: str,
        muster_conn_id: str = DEFAULT_CONNECTION,
        poll_interval: float = 10.0,
        cancel_on_kill: bool = True,
    ) -> None:
        super().__init__()
        self.job_id = job_id
        self.muster_conn_id = muster_conn_id
        self.poll_interval = poll_interval
        self.cancel_on_kill = cancel_on_kill

    def serialize(self) -> tuple[str, dict[str, Any]]:
        fields = ("job_id", "muster_conn_id", "poll_interval", "cancel_on_kill")
        return f"{__name__}.MusterTrigger", {name: getattr(self, name) for name in fields}

    async def run(self) -> AsyncIterator[TriggerEvent]:
        shown = None
        with await MusterHook(self.muster_conn_id).aget_conn(patience=0) as client:
            while True:
                try:
                    job = await asyncio.to_thread(client.status, self.job_id)
                except (Unavailable, Throttled) as error:  # the job runs on
                    message = f"{error}; trying again"
                else:
                    if job.state.finished:
                        break
                    message = ": ".join(filter(None, [f"job {job.id} is {job.state}", job.reason]))
                if message != shown:
                    self.log.info("%s", shown := message)
                await asyncio.sleep(self.poll_interval)
        yield TriggerEvent({"job_id": job.id, "state": job.state.value})

    async def on_kill(self) -> None:
        if self.cancel_on_kill:
            with await MusterHook(self.muster_conn_id).aget_conn(_CANCEL_TIMEOUT) as client:
                await asyncio.to_thread(client.cancel, self.job_id)
