"""Stages, attempts, retries, dependencies and deadlines; binds each grant to a task."""
