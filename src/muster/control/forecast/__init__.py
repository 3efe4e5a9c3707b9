"""Runs forecasts outside the server's process."""
