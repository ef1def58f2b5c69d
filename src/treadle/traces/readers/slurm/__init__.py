"""Slurm's accounting and its lists of nodes."""
