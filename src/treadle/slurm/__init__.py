"""Slurm's commands and scripts, as a client of the manager. The manual's page lists what differs."""
