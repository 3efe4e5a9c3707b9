"""What the simulator takes: scenarios, workloads and history."""
