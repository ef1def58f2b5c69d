"""The `capacity` policy, and the placer that decides as Hadoop's Capacity scheduler does."""
