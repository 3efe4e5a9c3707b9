"""Adds and removes clusters, chooses among them, and asks them for nodes."""
