"""The virtual clock, the model of Hadoop's master, and results."""
