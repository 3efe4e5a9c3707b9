"""Volcano's Job, CronJob, JobFlow, JobTemplate and Queue."""

from muster.formats.importers.volcano.job import read_cron_job, read_flows, read_job
from muster.formats.importers.volcano.queue import read_queues

__all__ = ["read_cron_job", "read_flows", "read_job", "read_queues"]
