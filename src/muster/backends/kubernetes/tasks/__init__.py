"""Runs Muster's own tasks as pods."""
