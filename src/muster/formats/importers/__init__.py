"""Converts other systems' jobs and queues."""
