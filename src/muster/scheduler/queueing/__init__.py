"""Which pending request goes next, and what quota is reserved for other queues."""
