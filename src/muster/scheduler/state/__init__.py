"""The object graph that lasts between cycles: jobs, queues, nodes and claims."""
