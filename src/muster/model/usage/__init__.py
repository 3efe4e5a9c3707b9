"""Recorded and measured use of resources."""
