"""What the Fair scheduler does at a heartbeat, and in its background threads."""
