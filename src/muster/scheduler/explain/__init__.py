"""Why a job waits, and the status of queues and nodes."""
