"""Slurm's commands and scripts, as a client of the manager. The manual's page lists what differs."""

VERSION = "slurm 22.05.8"  # whose behaviour the commands follow; MPI launchers choose their options by it
