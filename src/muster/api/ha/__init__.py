"""Forwards to the leader what a follower cannot answer."""
