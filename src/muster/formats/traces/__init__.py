"""Reads traces, scenarios and history as workloads for the simulator."""
