"""Why a job waits, and how queues and nodes stand."""
