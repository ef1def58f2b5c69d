"""The real clock, the store, identity, and the links to agents."""
