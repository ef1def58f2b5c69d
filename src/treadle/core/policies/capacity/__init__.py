"""The queues, shares and limits of Hadoop's Capacity scheduler."""
