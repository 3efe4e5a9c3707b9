"""Checks new jobs, and changes to jobs, before the engine gets them."""
