"""The commands that check and convert files."""
