"""Tells the proxy about links and services."""
