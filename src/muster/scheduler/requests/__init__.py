"""What jobs ask for, as plain values: node filters, gangs and request classes."""
