"""The commands that run and manage jobs."""
