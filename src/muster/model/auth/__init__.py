"""Identities, roles and what they permit."""
