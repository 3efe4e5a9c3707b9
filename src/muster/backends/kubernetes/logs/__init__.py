"""Copies pods' logs to the server."""
