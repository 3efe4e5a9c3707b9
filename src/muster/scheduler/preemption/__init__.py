"""Which running tasks give way to a pending job."""
