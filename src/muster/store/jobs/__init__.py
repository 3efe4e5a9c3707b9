"""Writes, finds and lists jobs."""
