"""The scheduler and its jobs: events in, decisions out, with no I/O, clock or randomness."""
