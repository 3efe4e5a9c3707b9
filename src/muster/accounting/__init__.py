"""Allocations, measured usage and cost. Pure: it takes the time as an argument."""
