"""Commands that look after a cluster."""
