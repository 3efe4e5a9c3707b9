"""A cluster's nodes, and those that its autoscaler could add."""
