"""What the scheduler keeps between cycles: jobs, queues, nodes and claims."""
