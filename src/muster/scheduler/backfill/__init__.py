"""Reservations for blocked jobs, and the jobs that may run ahead of them."""
