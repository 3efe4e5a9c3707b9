"""The commands for operators, and for signing in."""
