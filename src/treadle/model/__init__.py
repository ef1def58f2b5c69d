"""Plain values that every other package shares."""
