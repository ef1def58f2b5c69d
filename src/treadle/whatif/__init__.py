"""Questions answered by running the scheduler on a virtual clock."""
