"""Which nodes and GPUs a gang gets."""
