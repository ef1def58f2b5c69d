"""Keeps a task to what it was granted, as far as this machine allows."""
