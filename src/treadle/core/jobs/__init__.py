"""Stages, attempts, retries, dependencies and deadlines. Binds each grant to a task."""
