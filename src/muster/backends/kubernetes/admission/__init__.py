"""Admits objects that wait suspended. Their own controllers make the pods."""
