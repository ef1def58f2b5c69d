"""Commands that run, watch and steer jobs."""
