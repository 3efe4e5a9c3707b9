"""The commands that report and simulate."""
