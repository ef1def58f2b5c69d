"""Asks in, containers out: who is next, where, and why the others wait."""
