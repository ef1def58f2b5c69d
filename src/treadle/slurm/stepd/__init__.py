"""The step daemon, which starts a step's tasks on one node and talks to `srun` over its standard input and output.

One starts for every step, so it imports nothing else of Treadle's, and only the cheapest of the standard library.
"""
