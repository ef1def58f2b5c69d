"""Queue policies, as they run live. Each keeps accounts and orders the asks; none picks a node."""
