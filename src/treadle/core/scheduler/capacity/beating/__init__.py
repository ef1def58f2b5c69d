"""YARN mode: what the Capacity scheduler does when a node beats, with Hadoop's habits of bookkeeping."""
