"""What jobs ask for, as plain values: resources, node filters, gangs and request classes."""
