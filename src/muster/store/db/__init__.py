"""Connections, transactions, backups and the lease, on SQLite and PostgreSQL."""
