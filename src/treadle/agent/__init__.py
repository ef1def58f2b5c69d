"""Launches, isolates, watches and cleans up containers on one node."""
