"""Hadoop's Fair scheduler: the policy, which serves both modes, and YARN mode's placer."""
