"""Work that must not hold up the control loop. Each worker has a thread, asleep while idle."""
