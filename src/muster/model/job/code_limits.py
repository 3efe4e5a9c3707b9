"""The limits of a snapshot of the directory that a job was submitted from."""

from muster.model.units import MIB

MAX_SNAPSHOT_SIZE = 100 * MIB  # unpacked; it goes to every pod through the API server
DIGEST = "^[0-9a-f]{64}$"  # its SHA-256
