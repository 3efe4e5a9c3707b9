"""The usage ledger, measurements and queue history."""
