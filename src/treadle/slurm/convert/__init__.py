"""Turns slurm.conf and gres.conf into Treadle's settings, and accounts for every key in them."""
