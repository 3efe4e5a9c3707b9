"""The SDK's calls for schedules."""

from __future__ import annotations

from muster.client.calls import JobRef
from muster.client.jobs import JobCalls
from muster.model.views.jobs import JobStatus, ScheduleStatus


class ScheduleCalls(JobCalls):
    def schedules(self) -> list[ScheduleStatus]:
        """Those in force. `submit` makes one of a job that has a `schedule`."""
        return self._call("GET", "/schedules", list[ScheduleStatus])

    def pause_schedule(self, schedule: JobRef) -> JobStatus:
        return self._change_schedule("POST", schedule, "/pause")

    def resume_schedule(self, schedule: JobRef) -> JobStatus:
        return self._change_schedule("POST", schedule, "/resume")

    def remove_schedule(self, schedule: JobRef) -> JobStatus:
        """Make no more runs. Unfinished ones go on; `cancel` stops those too."""
        return self._change_schedule("DELETE", schedule, "")

    def _change_schedule(self, method: str, schedule: JobRef, action: str) -> JobStatus:
        path = f"/schedules/{self.status(schedule).id}{action}"
        return self._call(method, path, JobStatus)
