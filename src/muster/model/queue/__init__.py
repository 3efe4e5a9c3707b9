"""The queue file."""
