"""Reads a cluster's recorded jobs and nodes. `load` is the way in, and `readers/` has the formats."""
