"""Serves jobs and queues that are objects of a Kubernetes cluster."""
