"""Reads files into Muster's model."""
