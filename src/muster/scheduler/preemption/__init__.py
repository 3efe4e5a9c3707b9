"""Which running tasks are preempted for a pending job."""
