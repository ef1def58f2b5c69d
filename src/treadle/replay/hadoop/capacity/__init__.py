"""What the Capacity scheduler does at a heartbeat, with Hadoop's habits of bookkeeping."""
