"""Reservations for blocked jobs, backfill around them, and the run-time estimates it needs."""
