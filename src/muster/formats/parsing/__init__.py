"""Reads and writes YAML and JSON, with the line of every field."""
