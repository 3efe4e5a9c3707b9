"""Tokens, secrets and the audit log."""
