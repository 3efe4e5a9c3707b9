"""The job file, and the job as the server has resolved it."""
