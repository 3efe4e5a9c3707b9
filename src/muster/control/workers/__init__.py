"""Work that must not hold up the control loop. Each chore has a thread, asleep while idle."""
